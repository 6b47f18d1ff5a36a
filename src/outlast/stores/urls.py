"""From a URL to a store."""

import os
import re
from collections.abc import Callable

from outlast._model.errors import InvalidOptionError
from outlast.stores.contract import StateStore
from outlast.stores.sqlite.store import Setup, SqliteStore, check_setup

DEFAULT_PATH = "outlast.db"
_FORMS = (
    "Give a path, sqlite:///relative/path, sqlite:////absolute/path, "
    "postgresql://user@host/database or memory://."
)
# Taken for a path, its password would end up in a message or in the name of a file.
MEANT_FOR_POSTGRES = re.compile(
    r"""(?ix) ^\W*(jdbc:)?postgres(ql)?(\+\w+)?(:|//.*@) | (^|[\s;])(host|dbname|password)=
    | ^[^/\\:]{2,}:[^/\\]*@  # a login with no scheme"""
)


def store_at(
    url: str | os.PathLike[str] | None,
    *,
    setup: Setup,
    clock: Callable[[], float],
    virtual: bool = False,
) -> StateStore:
    """The store, not yet open. No message repeats a URL, since one may hold a password.

    A database server keeps its own time, unless `clock` is `virtual`.
    """
    check_setup(setup)
    if url is None:
        url = os.environ.get("OUTLAST_URL", "").strip() or DEFAULT_PATH
    if not isinstance(url, str | os.PathLike):
        raise InvalidOptionError(f"The database URL is a {type(url).__name__}. {_FORMS}")
    path = os.fspath(url)
    if isinstance(url, str) and (found := re.match(r"(?is)([a-z][a-z0-9+.-]+)://(.*)", url)):
        scheme, rest = found[1].lower(), found[2]
        if scheme == "memory" and not rest:
            return SqliteStore(clock=clock)
        if scheme in ("postgresql", "postgres"):
            from outlast.stores.postgres import PostgresStore

            return PostgresStore(url, setup=setup, clock=clock if virtual else None)
        if scheme not in ("sqlite", "memory"):
            raise InvalidOptionError(f'Outlast has no store for "{scheme}://" URLs. {_FORMS}')
        if scheme == "memory" or not rest.startswith("/") or "?" in rest:
            raise InvalidOptionError(f'The "{scheme}://" URL is malformed. {_FORMS}')
        path = rest[1:]
    elif isinstance(url, str) and MEANT_FOR_POSTGRES.search(url):
        raise InvalidOptionError(f"The PostgreSQL URL is malformed. {_FORMS}")
    if path == ":memory:":
        return SqliteStore(clock=clock)
    if not path or "\0" in path:
        raise InvalidOptionError(f"The database URL names no file. {_FORMS}")
    return SqliteStore(path, setup=setup, clock=clock)
