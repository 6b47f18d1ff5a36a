"""Places in the user's code, for messages."""

import asyncio
import os
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any, TypeAlias

Site: TypeAlias = tuple[str, int]

_LIBRARIES = (str(Path(asyncio.__file__).parent) + os.sep, str(Path(__file__).parents[1]) + os.sep)
# With frozen and generated code, whose file names are in angle brackets.
_INSTALLED = (
    "<",
    *(sysconfig.get_path(each) + os.sep for each in ("stdlib", "purelib", "platlib")),
)


def _is_users(code: CodeType) -> bool:
    return not code.co_filename.startswith(_LIBRARIES)


def calling_site() -> Site | None:
    """The line of user code that led here."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_name != "run_ready":
        if _is_users(frame.f_code):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def raising_site(traceback: TracebackType | None, workflow_file: str) -> Site | None:
    """The innermost line of user code in a traceback, outside the libraries that it called."""
    site = None
    while traceback is not None:
        code = traceback.tb_frame.f_code
        file = code.co_filename
        if file == workflow_file or (_is_users(code) and not file.startswith(_INSTALLED)):
            site = file, traceback.tb_lineno
        traceback = traceback.tb_next
    return site


def awaiting_site(coroutine: Any) -> Site | None:
    """The innermost line of user code at which a coroutine is suspended."""
    site = None
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        if _is_users(frame.f_code):
            site = frame.f_code.co_filename, frame.f_lineno
        coroutine = coroutine.cr_await
    return site


def format_site(site: Site) -> str:
    return f"{Path(site[0]).name}:{site[1]}"
