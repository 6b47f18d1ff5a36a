"""Cuts a traceback down to the user's own frames."""

import os
import re
import sysconfig
import traceback
from pathlib import Path

from outlast import ErrorInfo
from outlast._showing.text import clip, ends_of

_OUTLAST = f"{Path(__file__).parents[1]}{os.sep}"
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_HEADING = "Traceback (most recent call last):\n"
_CAUSED = "The above exception was the direct cause of the following exception:\n"

# Inside an exception group, every line has a margin of bars.
_FRAME = re.compile(
    r'^(?P<margin>[ |]*)File "(?P<path>.*)", line \d+, in .*\n(?:(?P=margin)  .*\n)*', re.MULTILINE
)
_CARETS = re.compile(r"^[ |]*[~^]+\n", re.MULTILINE)
_CLUTTER = re.compile(r"^[ |]*(?:outlast\.\S+\.RecordedTraceback: ?)?\n", re.MULTILINE)
_PRIVATE_MODULE = re.compile(r"^([ |]*)outlast\._model\.errors\.", re.MULTILINE)
# One error, raised in a step and then again where the body awaited that step.
_RAISED_AGAIN = re.compile(
    r"^(?P<margin>[ |]*)" + re.escape(_HEADING) + r"(?P<step>(?:(?P=margin) .*\n)*)"
    r"(?P<error>(?P=margin)\S.*\n(?:.*\n){0,20}?)"
    r"(?P=margin)" + re.escape(_CAUSED) + r"(?P=margin)" + re.escape(_HEADING)
    + r"(?P<body>(?:(?P=margin) .*\n)*)(?P=error)",
    re.MULTILINE,
)  # fmt: skip


def brief_failure(error: ErrorInfo) -> str:
    return _brief(error.traceback or f"{error}\n")


def brief_exception(error: BaseException) -> str:
    return _brief("".join(traceback.format_exception(error)))


def _brief(text: str) -> str:
    paths = {frame["path"] for frame in _FRAME.finditer(text)}
    candidates = {path for path in paths if not _is_machinery(path)}
    # The user's code may itself be an installed package.
    own = {path for path in candidates if not _INSTALLED.search(path)} or candidates
    text = _FRAME.sub(lambda frame: _CARETS.sub("", frame[0]) if frame["path"] in own else "", text)
    text = _PRIVATE_MODULE.sub(r"\1", _CLUTTER.sub("", text))
    text = _RAISED_AGAIN.sub(rf"\g<margin>{_HEADING}\g<body>\g<step>\g<error>", text)
    if not own:
        text = text.removeprefix(_HEADING)
    return "\n".join(ends_of([clip(line, 1000) for line in text.rstrip().split("\n")], 12, 24))


def _is_machinery(path: str) -> bool:
    if path.startswith((_OUTLAST, "<frozen ")):
        return True
    return path.startswith(sysconfig.get_path("stdlib") + os.sep) and not _INSTALLED.search(path)
