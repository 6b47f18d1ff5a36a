"""The bounds on what Outlast stores, and the rules for names and shown text."""

import hashlib
import re
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from uuid import UUID

from outlast._model.errors import InvalidOptionError

MAX_PAYLOAD_BYTES = 16 * 1024 * 1024
MAX_PAYLOAD_BYTES_WITH_BLOBS = 256 * 1024 * 1024
MAX_NESTING = 100
MAX_NAME_CHARS = 255
_MAX_KEY_CHARS = 128

_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_NOT_FOR_A_TERMINAL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def check_name(value: object, what: str) -> str:
    """`value` as a plain str, if it can serve as an id, a name or a tag."""
    if type(value) is str and 0 < len(value) <= MAX_NAME_CHARS and value.isprintable():
        return value
    if not isinstance(value, str):
        reads_well = isinstance(value, int | float | UUID | date | Decimal | PurePath)
        remedy = "Convert it with str()" if reads_well else f"Give the {what} itself, as text"
        raise InvalidOptionError(
            f"Invalid {what}: it must be a str, not {type(value).__name__}. {remedy}."
        )
    # A member of a str enum counts by its value, whatever its own __str__ says.
    name = str.__str__(value)
    if not name:
        raise InvalidOptionError(f"Invalid {what}: it is empty. Give at least one character.")
    if len(name) > MAX_NAME_CHARS:
        raise InvalidOptionError(
            f"Invalid {what} {name[:40]!r}...: it has {len(name):,} characters. "
            f"Shorten it to at most {MAX_NAME_CHARS}."
        )
    if found := _NOT_IN_A_NAME.search(name):
        raise InvalidOptionError(
            f"Invalid {what} {name!r}: it holds {found.group()!r}. "
            "Remove control characters and lone surrogates."
        )
    return name


def check_count(value: object, what: str, most: int = 1_000_000) -> None:
    if type(value) is not int or not 1 <= value <= most:
        raise InvalidOptionError(
            f"{what} is {value!r:.40}. Give a whole number from 1 to {most:,}."
        )


def is_larger(text: str, size_bytes: int) -> bool:
    """As UTF-8."""
    if len(text) > size_bytes or len(text) * 4 <= size_bytes or text.isascii():
        return len(text) > size_bytes
    return len(text.encode(errors="surrogatepass")) > size_bytes


def key_text(key: object, what: str) -> str:
    """A singleton or fairness key as a name, the same in every process."""
    if isinstance(key, Enum):
        key = key.value
    if isinstance(key, tuple):
        text = repr(tuple(key_text(each, what) for each in key))
    elif key is None or isinstance(key, str | int | UUID | date | Decimal):
        text = str(key)
    else:
        raise InvalidOptionError(
            f"{what} is a {type(key).__name__}. Give a str, an int, a UUID, or a tuple of them."
        )
    if 0 < len(text) <= _MAX_KEY_CHARS and text.isprintable():
        return text
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def printable(text: str) -> str:
    """`text` with whatever could steer or break a terminal escaped. Newlines and tabs stay."""
    return _NOT_FOR_A_TERMINAL.sub(lambda found: ascii(found.group())[1:-1], text)
