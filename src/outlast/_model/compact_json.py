"""Compact JSON, in ASCII."""

import json.encoder
from collections.abc import Callable
from typing import Any


def _make_encoder() -> Callable[[Any], str]:
    """`JSONEncoder.encode` builds its C encoder anew for each value, which doubles its cost."""
    standard = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False)
    try:
        chunks_of = vars(json.encoder)["c_make_encoder"](
            markers=None,
            default=standard.default,
            encoder=json.encoder.encode_basestring_ascii,
            indent=None,
            key_separator=":",
            item_separator=",",
            sort_keys=False,
            skipkeys=False,
            allow_nan=False,
        )
    except (KeyError, TypeError):  # this Python has no such encoder
        return standard.encode
    return lambda value: "".join(chunks_of(value, 0))


to_json = _make_encoder()
