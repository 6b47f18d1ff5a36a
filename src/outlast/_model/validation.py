"""Puts pydantic's validation errors into words, with no URLs and none of the input."""

import re
from typing import TYPE_CHECKING, Any

from outlast._model.limits import printable
from outlast._model.refusals import Refusal, place_of

if TYPE_CHECKING:
    from pydantic import ValidationError

_MAX_LISTED = 10


def name_of(annotation: Any) -> str:
    """An annotation as its author would write it."""
    if annotation is type(None):
        return "None"
    if isinstance(annotation, type):
        return annotation.__name__
    text = re.sub(r"(?:(?:\w+|<locals>)\.)+(?=[A-Za-z_])", "", repr(annotation)[:1000])
    return text if len(text) <= 120 else text[:117] + "..."


def as_refusal(error: "ValidationError", annotation: Any) -> Refusal:
    """The first problem, for a value that was about to be stored."""
    place, problem = _problems(error)[0]
    return Refusal(f"does not fit {name_of(annotation)} ({problem})", place=place)


def in_one_line(error: "ValidationError") -> str:
    """The first problem, and how many follow it."""
    place, problem = _problems(error)[0]
    others = error.error_count() - 1
    line = f"{place.removeprefix('.')}: {problem}" if place else problem
    return f"{line} (and {others} more)" if others else line


def field_by_field(error: "ValidationError") -> str:
    """One indented line for each problem."""
    lines = [
        f"  {place.removeprefix('.')}: {problem}" if place else f"  {problem}"
        for place, problem in _problems(error)
    ]
    if error.error_count() > _MAX_LISTED:
        lines.append(f"  and {error.error_count() - _MAX_LISTED} more")
    return "\n".join(lines)


def _problems(error: "ValidationError") -> list[tuple[str, str]]:
    details = error.errors(include_url=False, include_input=False, include_context=False)
    return [
        (printable(place_of(detail["loc"])), printable(" ".join(detail["msg"][:300].split())))
        for detail in details[:_MAX_LISTED]
    ]
