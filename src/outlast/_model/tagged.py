"""The encoding that needs no annotation: JSON, with tags such as `{"$tuple": [...]}`."""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any, NoReturn, TypeAlias, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from outlast._model.limits import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES_WITH_BLOBS, is_larger
from outlast._model.refusals import Refusal, key_place, require_room, unstorable

Lower: TypeAlias = Callable[[Any], Any]
"""Turns a value of an unknown type into something nearer to plain data, or raises `Refusal`."""

_Moment = TypeVar("_Moment", datetime, time)

# An interpreter may be set to refuse decimal literals of more than 640 digits.
MAX_PLAIN_INT_BITS = 2000


@dataclass(frozen=True)
class Reference:
    """What a `Lower` returns for an object that its caller stores by other means."""

    target: int | str


def tag(value: Any, lower: Lower | None = None) -> Any:
    """`value`, which has passed `check_shape`, as JSON data."""
    kind = type(value)
    if kind is str:
        if is_unicode(value):
            return value
        return {"$str": value.encode("unicode_escape").decode("ascii")}
    if kind is int:
        return value if value.bit_length() <= MAX_PLAIN_INT_BITS else {"$int": hex(value)}
    if value is None or kind is bool:
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if kind is dict:
        return _tag_dict(value, lower)
    if kind is list:
        return _tag_items(value, lower)
    if kind is tuple:
        return {"$tuple": _tag_items(value, lower)}
    if kind is set or kind is frozenset:
        members = sorted((_tag_member(member, lower) for member in value), key=_write)
        # Members that were lowered to dicts cannot go back into a set until they are rebuilt.
        return {f"${kind.__name__}": members} if all(map(_is_hashable, members)) else members
    if kind in _WRITERS:
        name, write = _WRITERS[kind]
        return {name: write(value)}
    if lower is None:
        raise unstorable(value)
    return tag(lower(value), lower)


def dumps(data: Any) -> str:
    """JSON data as compact text within the payload limit."""
    return check_size(_write(data))


def loads(text: str) -> Any:
    """The value that tagged text stands for."""
    if '"$' in text:
        return _TAGGED.decode(text)
    return _PLAIN.decode(text)


def loads_if_tagged(text: str) -> tuple[bool, Any]:
    """Whether `text` holds a tag, and if it does, its value."""
    if '"$' not in text:
        return False, None
    found = False

    def untag(entries: dict[str, Any]) -> Any:
        nonlocal found
        value = _untag(entries)
        found = found or value is not entries
        return value

    value = json.loads(text, object_hook=untag, parse_constant=refuse_constant)
    return found, value


def untag(data: Any, follow: Callable[[Any], Any]) -> Any:
    """The value that JSON data stands for. `follow` finds the target of each `Reference`."""

    def untag_or_follow(entries: dict[str, Any]) -> Any:
        if len(entries) == 1 and "$reference" in entries:
            return follow(entries["$reference"])
        return _untag(entries)

    return json.loads(_write(data), object_hook=untag_or_follow)


def check_size(text: str) -> str:
    """`text`, unless its UTF-8 passes the payload limit."""
    if is_larger(text, MAX_PAYLOAD_BYTES):
        is_plain = text.isascii() or len(text) > MAX_PAYLOAD_BYTES_WITH_BLOBS
        require_room(len(text if is_plain else text.encode("utf-8", "surrogatepass")))
    return text


def is_unicode(text: str) -> bool:
    """Whether `text` is free of lone surrogates, which UTF-8 cannot hold."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def zone_details(zone: tzinfo | None) -> dict[str, str] | None:
    """What a time zone means beyond its offset; `None` if it has rules that cannot be named."""
    if zone is None:
        return {}
    if isinstance(zone, ZoneInfo):
        return {"zone": zone.key} if zone.key else None
    offset = zone.utcoffset(None)
    if offset is None:
        return None
    if type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
        return {"name": zone.tzname(None)}
    return {}


def refuse_constant(name: str) -> NoReturn:
    """Stops the standard parser from taking NaN and Infinity for JSON."""
    raise ValueError(f"{name} is not a JSON value")


def _tag_items(items: list[Any] | tuple[Any, ...], lower: Lower | None) -> list[Any]:
    data: list[Any] = []
    try:
        for item in items:
            data.append(tag(item, lower))
    except Refusal as refusal:
        refusal.inside(f"[{len(data)}]")
        raise
    return data


def _tag_member(member: object, lower: Lower | None) -> Any:
    try:
        return tag(member, lower)
    except Refusal as refusal:
        refusal.inside("{...}")
        raise


def _tag_dict(entries: dict[Any, Any], lower: Lower | None) -> Any:
    data = {}
    plain = True
    for key, item in entries.items():
        plain = plain and type(key) is str and is_unicode(key)
        try:
            data[key] = tag(item, lower)
        except Refusal as refusal:
            refusal.inside(key_place(key))
            raise
    if plain and _tag_of(data) is None:
        return data
    pairs = [[_tag_member(key, lower), item] for key, item in data.items()]
    if not all(_is_hashable(key) for key, _ in pairs):
        raise Refusal("has keys that are not plain data", "Use strings or numbers as keys.")
    return {"$dict": pairs}


def _tag_of(entries: dict[str, Any]) -> str | None:
    if len(entries) != 1:
        return None
    (key,) = entries
    return key if key in _READERS else None


def _is_hashable(data: Any) -> bool:
    if type(data) is not dict:
        return type(data) is not list
    name = _tag_of(data)
    if name == "$tuple":
        return all(map(_is_hashable, data[name]))
    return name not in (None, "$dict", "$set")


def _untag(entries: dict[str, Any]) -> Any:
    name = _tag_of(entries)
    if name is None:
        return entries
    kinds, read = _READERS[name]
    if not isinstance(entries[name], kinds):
        raise ValueError(f"the {name} tag is malformed")
    return read(entries[name])


def _write_moment(moment: datetime | time) -> str | dict[str, Any]:
    details: dict[str, Any] | None = zone_details(moment.tzinfo)
    if details is None:
        raise Refusal(
            f"has a time zone of type {type(moment.tzinfo).__name__}, whose rules have no name",
            "Use zoneinfo.ZoneInfo or datetime.timezone.",
        )
    if moment.fold:
        details["fold"] = 1
    return {"at": moment.isoformat(), **details} if details else moment.isoformat()


def _read_moment(kind: type[_Moment], data: str | dict[str, Any]) -> _Moment:
    if isinstance(data, str):
        return kind.fromisoformat(data)
    moment = kind.fromisoformat(data["at"])
    zone = moment.tzinfo
    if "zone" in data:
        zone = ZoneInfo(data["zone"])
    elif "name" in data:
        zone = timezone(moment.utcoffset() or timedelta(), data["name"])
    return moment.replace(tzinfo=zone, fold=data.get("fold", 0))


def _refuse_reference(target: object) -> NoReturn:
    raise ValueError("a $reference tag has no meaning here")


def _refuse_blob(key: object) -> NoReturn:
    raise ValueError("it is in the blob store, and was not read from there")


_WRITERS: dict[type, tuple[str, Callable[[Any], Any]]] = {
    bytes: ("$bytes", lambda value: b64encode(value).decode("ascii")),
    datetime: ("$datetime", _write_moment),
    date: ("$date", date.isoformat),
    time: ("$time", _write_moment),
    timedelta: ("$timedelta", lambda value: [value.days, value.seconds, value.microseconds]),
    Decimal: ("$decimal", str),
    UUID: ("$uuid", str),
    Reference: ("$reference", lambda value: value.target),
}
_READERS: dict[str, tuple[type | tuple[type, ...], Callable[[Any], Any]]] = {
    "$tuple": (list, tuple),
    "$set": (list, set),
    "$frozenset": (list, frozenset),
    "$dict": (list, dict),
    "$str": (str, lambda data: data.encode("ascii").decode("unicode_escape")),
    "$int": (str, lambda data: int(data, 16)),
    "$float": (str, float),
    "$bytes": (str, lambda data: b64decode(data, validate=True)),
    "$datetime": ((str, dict), lambda data: _read_moment(datetime, data)),
    "$date": (str, date.fromisoformat),
    "$time": ((str, dict), lambda data: _read_moment(time, data)),
    "$timedelta": (list, lambda data: timedelta(*data)),
    "$decimal": (str, Decimal),
    "$uuid": (str, UUID),
    "$reference": (object, _refuse_reference),
    "$blob": (object, _refuse_blob),
}

_write = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode
_PLAIN = json.JSONDecoder(parse_constant=refuse_constant)
_TAGGED = json.JSONDecoder(parse_constant=refuse_constant, object_hook=_untag)
