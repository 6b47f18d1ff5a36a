"""Compares the arguments that a step is given now with those that a run recorded."""

import json
from collections.abc import Iterator
from typing import Any, TypeAlias

from outlast._model.limits import printable
from outlast._model.sketching import (
    DIGEST,
    ITEMS,
    LEFT_OUT,
    LENGTH,
    MARK,
    MORE,
    Sketcher,
    is_plain,
)

_Difference: TypeAlias = tuple[str, str, str]

_MAX_SHOWN_CHARS = 100


def fingerprint(named: dict[str, object]) -> dict[str, Any]:
    """A readable, bounded sketch of a step's arguments, as JSON data. This never raises."""
    sketch: dict[str, Any] = {}
    sketcher = None
    for name, value in named.items():
        if is_plain(value):
            sketch[name] = value
        else:
            sketcher = sketcher or Sketcher()
            sketcher.place(sketch, name, value)
    if sketcher is not None:
        sketcher.finish()
    return sketch


def first_difference(recorded: dict[str, Any], now: dict[str, Any]) -> _Difference | None:
    """The path where two sketches first disagree, and what each has there."""
    for name, before in recorded.items():
        if name in now and (difference := _compare(name, before, now[name])):
            return difference
    return None


def summarise(sketch: dict[str, Any]) -> str:
    """A short line such as `order.total=10, qty=2`."""
    line = ""
    for name, part in sketch.items():
        for path, leaf in _flatten(name, part):
            entry = f"{_clean(path)}={_show(leaf)}"
            if line and len(line) + len(entry) > _MAX_SHOWN_CHARS:
                return f"{line}, ..."
            line = f"{line}, {entry}" if line else entry
    return line


def _compare(path: str, before: Any, after: Any) -> _Difference | None:
    kinds = _kind(before), _kind(after)
    if "left out" in kinds:
        return None
    if kinds == ("mapping", "mapping"):
        return _compare_mappings(path, before, after)
    if kinds == ("list", "list"):
        return _compare_lists(path, before, after)
    if kinds[0] == kinds[1] and before == after:
        return None
    return _clean(path), _show(before), _show(after)


def _compare_mappings(path: str, before: Any, after: Any) -> _Difference | None:
    shared = [key for key in before if key in after and key != MORE]
    if before and after and not shared and MORE not in before and MORE not in after:
        return _clean(path), _show(before), _show(after)
    for key in shared:
        if difference := _compare(path + _step_to(key), before[key], after[key]):
            return difference
    return None


def _compare_lists(path: str, before: Any, after: Any) -> _Difference | None:
    old_length, old_items, old_digest = _list_parts(before)
    new_length, new_items, new_digest = _list_parts(after)
    if old_length == new_length:
        for index, (old, new) in enumerate(zip(old_items, new_items, strict=False)):
            if difference := _compare(f"{path}[{index}]", old, new):
                return difference
        if old_digest is None or new_digest is None or old_digest == new_digest:
            return None
    shown = _show(before), _show(after)
    if shown[0] == shown[1]:
        shown = f"{old_length} items", f"{new_length} items"
    return _clean(path), *shown


def _kind(part: object) -> str:
    if isinstance(part, dict):
        if MARK in part:
            return "left out" if part[MARK] == LEFT_OUT else "marked"
        return "list" if LENGTH in part else "mapping"
    if isinstance(part, list):
        return "list"
    return "bool" if isinstance(part, bool) else "scalar"


def _list_parts(part: Any) -> tuple[int, list[Any], str | None]:
    if isinstance(part, list):
        return len(part), part, None
    return part[LENGTH], part[ITEMS], part.get(DIGEST)


def _flatten(path: str, part: Any) -> Iterator[tuple[str, Any]]:
    if _kind(part) == "mapping" and part and MORE not in part:
        for key, item in part.items():
            yield from _flatten(path + _step_to(key), item)
    else:
        yield path, part


def _step_to(key: str) -> str:
    if key.startswith(MARK):
        return key[1:]
    return f".{key}" if key.isidentifier() else f"[{_render(key)}]"


def _show(part: object) -> str:
    text = _clean(_render(part))
    return text if len(text) <= _MAX_SHOWN_CHARS else text[: _MAX_SHOWN_CHARS - 3] + "..."


def _render(part: Any) -> str:
    if isinstance(part, str):
        return json.dumps(part, ensure_ascii=False)
    if isinstance(part, list):
        return f"[{', '.join(map(_render, part))}]"
    if not isinstance(part, dict):
        return repr(part)
    if MARK in part:
        return str(part[MARK])
    if LENGTH in part:
        digest = f", #{part[DIGEST]}" if DIGEST in part else ""
        return f"<{part[LENGTH]} items{digest}>"
    entries = [
        LEFT_OUT
        if key == MORE
        else f"{key[2:-1] if key.startswith(MARK) else _render(key)}: {_render(item)}"
        for key, item in part.items()
    ]
    return f"{{{', '.join(entries)}}}"


def _clean(text: str) -> str:
    return printable(text).replace("\n", "\\n")
