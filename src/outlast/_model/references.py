"""References: what the database holds in place of a payload that is in the blob store.

The codec escapes a value of this shape as it does any other tag, so none is mistaken for one.
"""

import re

from outlast._model.errors import StoreError
from outlast._model.journal import VALUE_MARK

_OPENING, _CLOSING = '{"$blob":"', '"}'
_IN_A_LINE = VALUE_MARK + _OPENING
_KEY_IN_A_LINE = re.compile(re.escape(_IN_A_LINE) + r'([^"\\]{1,200})"\}\}')


class BlobSweptError(StoreError):
    """A write names a blob that has been given up, so it is refused."""


def key_for(sha256: str, token: str) -> str:
    """No key is used twice, so a slow deletion cannot hit a later blob of the same content."""
    return f"{sha256}-{token}"


def hash_in(key: str) -> str:
    return key.partition("-")[0]


def reference_to(key: str) -> str:
    return f"{_OPENING}{key}{_CLOSING}"


def key_in(payload: str | None) -> str | None:
    """None for a payload that is there itself."""
    if payload is None or not payload.startswith(_OPENING):
        return None
    key = payload[len(_OPENING) : len(_OPENING) + 200].partition('"')[0]
    return key if payload == reference_to(key) else None


def keys_of(*payloads: str | None) -> list[str]:
    return [key for key in map(key_in, payloads) if key is not None]


def keys_in_lines(text: str) -> list[str]:
    """Of a page of a journal, or of a letter."""
    return _KEY_IN_A_LINE.findall(text) if _IN_A_LINE in text else []
