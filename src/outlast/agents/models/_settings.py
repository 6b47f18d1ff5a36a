"""Checks what `OpenAIModel` is given. No message quotes a value, since any may be a key."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from outlast._model.errors import InvalidOptionError
from outlast.agents.models._requests import RESERVED_FIELDS

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HOLDS_A_KEY = re.compile(r"auth|key|token|secret|cookie|password", re.I)


def check_base_url(url: object) -> str:
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() else None
        is_valid = (
            parts and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        )
    except ValueError:
        is_valid = False
    if not is_valid or not isinstance(url, str) or " " in url:
        raise InvalidOptionError(
            'Invalid base_url: it is no HTTP address. Give one like "http://localhost:8080/v1".'
        )
    if re.search(r"^[^/]*//[^/]*@|[?#]", url):
        raise InvalidOptionError(
            "Invalid base_url: it has a user, a query or a fragment, which would show in logs. "
            "Give a key as api_key, or in headers."
        )
    return url


def check_header_value(value: object, what: str) -> str:
    """Without the newline or byte order mark that a key brings from its file."""
    if not isinstance(value, str):
        raise InvalidOptionError(f"Invalid {what}: it must be a str, not {type(value).__name__}.")
    value = value.lstrip("\ufeff").strip()
    if not (value.isascii() and value.isprintable()):
        raise InvalidOptionError(
            f"Invalid {what}: it holds a character that is not printable ASCII. Copy it again."
        )
    return value


def check_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping) or not all(
        isinstance(name, str) and _HEADER_NAME.fullmatch(name) for name in headers
    ):
        raise InvalidOptionError('Invalid headers. Give names and values, as in {"X-Team": "a"}.')
    # The openai package tells its own headers from these by their exact spelling.
    return {
        name.title(): check_header_value(value, f'header "{name}"')
        for name, value in headers.items()
    }


def keys_in(headers: Mapping[str, str]) -> list[str]:
    """Without a scheme such as "Bearer"."""
    return [value.split(" ", 1)[-1] for name, value in headers.items() if _HOLDS_A_KEY.search(name)]


def check_options(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise InvalidOptionError('Invalid options. Give a dict, as in {"temperature": 0}.')
    for field in RESERVED_FIELDS:
        if field in options:
            raise InvalidOptionError(f'Invalid options: "{field}" cannot be set. Leave it out.')
    try:
        text = json.dumps(dict(options), allow_nan=False, ensure_ascii=False)
        return dict(json.loads(text.encode()))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidOptionError(f"Invalid options: they are not JSON ({error}).") from None
