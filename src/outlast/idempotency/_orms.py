"""Lets SQLAlchemy and Django's ORM write in the request's transaction, inside a savepoint."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

from outlast._model.errors import MissingExtraError
from outlast.idempotency._current import current_request
from outlast.idempotency.contract import HandlerError


@contextlib.contextmanager
def sqlalchemy_session(**options: Any) -> Iterator[Any]:
    """A sync `Session(**options)` whose work commits with the answer.

    The end of the block commits the session, and an exception rolls it back. Both act on a
    savepoint, as do the session's own `commit()` and `rollback()`.
    """
    orm = _import("sqlalchemy.orm")
    with _block() as connection, orm.Session(_engine(_vendor(connection)), **options) as session:
        yield session
        session.commit()


@contextlib.contextmanager
def django_atomic(using: str = "default") -> Iterator[None]:
    """Like `transaction.atomic(using)`, but the work commits with the answer. Also a decorator."""
    db = _import("django.db")
    own = db.connections[using]
    with _block() as connection, contextlib.ExitStack() as stack:
        if own.connection is not connection:
            if own.vendor != _vendor(connection):
                raise HandlerError(
                    f'Django\'s database "{using}" is {own.vendor}, and the idempotency store is '
                    f"{_vendor(connection)}. Give the middleware the URL of Django's database."
                )
            stack.enter_context(_standing_in(db, using, connection))
        with _import("django.db.transaction").atomic(using):
            yield


@contextlib.contextmanager
def _block() -> Iterator[Any]:
    request = current_request()
    connection = request.connection()
    request._work.open_blocks += 1
    try:
        yield connection
    finally:
        request._work.open_blocks -= 1


def _vendor(connection: Any) -> str:
    return "sqlite" if isinstance(connection, sqlite3.Connection) else "postgresql"


def _import(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise MissingExtraError(
            f"Cannot import {name} ({error}). Run: pip install {package}"
        ) from None


@cache
def _engine(vendor: str) -> Any:
    """It has no connection of its own. It is kept for the statements that it has compiled."""
    create = partial(
        _import("sqlalchemy").create_engine,
        creator=lambda: _Savepoint(current_request().connection()),
        poolclass=_import("sqlalchemy.pool").NullPool,
    )
    if vendor == "sqlite":
        return create("sqlite://")
    return create("postgresql+psycopg://", use_native_hstore=False)


class _Savepoint:
    """A DB-API connection whose transaction is a savepoint in another's."""

    __slots__ = ("_connection", "_name")  # so that setting `autocommit` fails aloud

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._name = f"outlast_{id(self):x}"
        connection.execute(f"SAVEPOINT {self._name}")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def commit(self) -> None:
        self._connection.execute(f"RELEASE {self._name}")
        self._connection.execute(f"SAVEPOINT {self._name}")

    def rollback(self) -> None:
        self._connection.execute(f"ROLLBACK TO {self._name}")

    def close(self) -> None:
        self.rollback()
        self._connection.execute(f"RELEASE {self._name}")


@contextlib.contextmanager
def _standing_in(db: Any, using: str, connection: Any) -> Iterator[None]:
    """Have this thread's queries go to `connection`, which Django takes to be inside `atomic`."""
    own, stand_in = db.connections[using], db.connections.create_connection(using)
    stand_in.connection, stand_in.in_atomic_block, stand_in.autocommit = connection, True, False
    with contextlib.ExitStack() as stack:
        if stand_in.vendor == "sqlite":
            _import("django.db.backends.sqlite3._functions").register(connection)
        else:
            stack.enter_context(_with_djangos_types(stand_in, connection))
        db.connections[using] = stand_in
        try:
            yield
        finally:
            db.connections[using] = own
    after_commit = current_request()._work.after_commit
    after_commit += [partial(_call_back, db, entry[1]) for entry in stand_in.run_on_commit]


@contextlib.contextmanager
def _with_djangos_types(stand_in: Any, connection: Any) -> Iterator[None]:
    parameters = stand_in.get_connection_params()
    before = connection.adapters, connection.cursor_factory
    connection.execute("SELECT set_config('TimeZone', %s, true)", [stand_in.timezone_name])
    if role := stand_in.settings_dict["OPTIONS"].get("assume_role"):
        connection.execute("SELECT set_config('role', %s, true)", [role])
    connection._adapters = type(connection.adapters)(parameters["context"].adapters)
    connection.cursor_factory = _both(connection.cursor_factory, parameters["cursor_factory"])
    try:
        yield
    finally:
        connection._adapters, connection.cursor_factory = before


@cache
def _both(guarded: type, djangos: type) -> type:
    return type(djangos.__name__, (guarded, djangos), {})


def _call_back(db: Any, callback: Callable[[], object]) -> None:
    try:
        callback()
    finally:
        db.connections.close_all()  # those of a thread that Django does not know
