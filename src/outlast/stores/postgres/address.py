"""Where a store lives, read from a URL. No message or `repr` holds the password."""

import contextlib
import hashlib
import os
import re
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import printable
from outlast.stores.passwords import has_stray_password

DEFAULT_SCHEMA = "outlast"

_URL = re.compile(r"(?is)postgres(?:ql)?://((?:[^@/]*@)?)([^?]*)(?:\?(.*))?")
# With no / before it, libpq takes a query up to its first @ for the login.
_QUERY_AS_LOGIN = re.compile(r"(?is)\?(.*&)?(ssl)?password=")
_SCHEMA_NAME = re.compile(r"(?!pg_)[A-Za-z_][A-Za-z0-9_-]{0,62}")
_MALFORMED = (
    "The PostgreSQL URL is malformed, or has a parameter that libpq does not know. Give "
    "postgresql://user:password@host:5432/database, and write @, / and % in a password as "
    "%40, %2F and %25."
)
# Without these, a host that vanishes is waited for as long as the kernel likes.
_UNLESS_GIVEN = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "fallback_application_name": "outlast",
}
_CONNECT_TIMEOUT_S = "5"


class Address:
    def __init__(self, url: str, schema: str | None) -> None:
        parts = _URL.fullmatch(url) if isinstance(url, str) and "\0" not in url else None
        # A stray @ means that a piece of the password would be taken for a name, and be shown.
        if parts is None or "@" in parts[2] or _QUERY_AS_LOGIN.search(parts[1]):
            raise InvalidOptionError(_MALFORMED)
        query = [pair for pair in (parts[3] or "").split("&") if pair]
        named = [pair for pair in query if pair.startswith("schema=")]
        self.schema = _one_schema(schema, [unquote(pair.partition("=")[2]) for pair in named])
        rest = "&".join(pair for pair in query if pair not in named)
        given = _parameters(f"postgresql://{parts[1]}{parts[2]}{'?' if rest else ''}{rest}")
        if given is None or not re.fullmatch(r"[0-9,]*", given.get("port", "")):
            raise InvalidOptionError(_MALFORMED)
        if has_stray_password(given):
            raise InvalidOptionError(_MALFORMED)
        if "PGCONNECT_TIMEOUT" not in os.environ:
            given.setdefault("connect_timeout", _CONNECT_TIMEOUT_S)
        self.parameters = {**_UNLESS_GIVEN, **given, "client_encoding": "UTF8"}
        self.where = f"PostgreSQL at {printable(parts[2])}" if parts[2] else "PostgreSQL"
        self.channel = f"outlast_{self.lock_key('channel') % 2**64:x}"

    def lock_key(self, *names: str) -> int:
        """For an advisory lock. All schemas of a database, and its applications, share those."""
        return int.from_bytes(digest(self.schema, *names, size=8), signed=True)


def digest(*names: str, size: int) -> bytes:
    text = "\n".join(names).encode(errors="surrogatepass")
    return hashlib.blake2b(text, digest_size=size).digest()


def _parameters(url: str) -> dict[str, str] | None:
    with contextlib.suppress(psycopg.Error, ValueError):  # whose message quotes the URL
        return {name: str(value) for name, value in conninfo_to_dict(url).items()}
    return None


def _one_schema(option: str | None, in_url: list[str]) -> str:
    names = in_url if option is None else [option, *in_url]
    if not all(isinstance(name, str) and _SCHEMA_NAME.fullmatch(name) for name in names):
        raise InvalidOptionError(
            "Invalid schema name. Give up to 63 ASCII letters, digits, _ and -, beginning with a "
            "letter or _, and not with pg_."
        )
    if len(set(names)) > 1:
        raise InvalidOptionError(f"The schema is given as {' and as '.join(names)}. Choose one.")
    return names[0] if names else DEFAULT_SCHEMA
