"""Reads stacks, to tell where the user's code stands."""

import asyncio
import gc
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from outlast._workflow.sites import format_site

_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, "<frozen ")  # noqa: PTH120


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    installed = "site-packages" in path or "dist-packages" in path
    return not (installed or path.startswith(_LIBRARIES) or package_of(frame) == "outlast")


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """A thread's frames, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def stacks() -> dict[int, list[FrameType]]:
    """Each thread's frames, innermost first."""
    # Python 3.11 may collect garbage while it makes a frame's object. That lets the frame's thread
    # return from it, and the process crashes.
    pauses_collector = sys.version_info < (3, 12) and gc.isenabled()
    if pauses_collector:
        gc.disable()
    try:
        return {thread: list(callers(top)) for thread, top in sys._current_frames().items()}
    finally:
        if pauses_collector:
            gc.enable()


def awaiters(task: asyncio.Task[Any]) -> list[FrameType]:
    """A suspended task's frames, innermost first."""
    frames = []
    coroutine: Any = task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    return frames[::-1]


def at_site(frames: Iterable[FrameType]) -> str:
    """` at shop.py:14` for the innermost line of the user's, or nothing."""
    frame = next(filter(is_users, frames), None)
    return "" if frame is None else f" at {format_site((frame.f_code.co_filename, frame.f_lineno))}"
