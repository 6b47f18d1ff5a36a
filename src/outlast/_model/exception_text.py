"""The message and the traceback of an exception as bounded text, however it misbehaves."""

import os
import traceback
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from outlast._model.exception_state import arguments_of
from outlast._model.refusals import TooLarge, ignoring_blobs
from outlast._model.shape import check_shape

MAX_MESSAGE_CHARS = 64_000
MAX_TRACEBACK_CHARS = 64_000

_PACKAGE_PREFIX = f"{Path(__file__).parent.parent}{os.sep}"


def message_of(exception: BaseException) -> str:
    """`str(exception)`, cut in the middle if it is huge."""
    if _is_too_large_to_show(exception):
        return "<the message is too large to show>"
    try:
        return clip(str.__str__(str(exception)), MAX_MESSAGE_CHARS)
    except BaseException:  # as the traceback module does: __str__ may raise anything
        return "<str() of the exception failed>"


def traceback_of(exception: BaseException) -> str:
    """The traceback with its causes, from the first frame that is not Outlast's own."""
    frames: TracebackType | None = vars(BaseException)["__traceback__"].__get__(exception)
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE_PREFIX):
        frames = frames.tb_next
    parts = None
    if not _is_too_large_to_show(exception):
        with suppress(Exception):
            parts = traceback.format_exception(type(exception), exception, frames)
    if parts is None:
        parts = ["Traceback (most recent call last):\n"]
        with suppress(Exception):
            parts += traceback.format_tb(frames)
        parts.append(f"{type(exception).__name__}: {message_of(exception)}\n")
    # Each part first, so that one huge message does not crowd out the frames around it.
    text = "".join(clip(part, MAX_TRACEBACK_CHARS // 3) for part in parts)
    return clip(text, MAX_TRACEBACK_CHARS)


def clip(text: str, max_chars: int) -> str:
    """`text` with as much of its middle left out as it takes."""
    if len(text) <= max_chars:
        return text
    kept = (max_chars - 50) // 2
    return f"{text[:kept]} ... ({len(text) - 2 * kept:,} characters left out) ... {text[-kept:]}"


def _is_too_large_to_show(exception: BaseException) -> bool:
    # The repr of a few shared lists can be longer than memory.
    try:
        with ignoring_blobs():
            check_shape([part for part in arguments_of(exception) if not isinstance(part, str)])
    except Exception as error:
        return isinstance(error, TooLarge)
    return False
