"""Fixtures that give tests PostgreSQL, PgBouncer and Redis.

The shared servers are those at OUTLAST_TEST_POSTGRES_URL and OUTLAST_TEST_REDIS_URL. Where a
variable is unset, the session starts one. Where that is not possible the test is skipped, or fails
if OUTLAST_TEST_REQUIRE_SERVICES is set. A test that stops or flushes a server takes a private one.
"""

import contextlib
import os
import re
import uuid

import psycopg
import pytest

from tests.support.servers import NotInstalledError, PgBouncer, PostgresServer, RedisServer

_SCHEMA = re.compile(r"[?&]schema=(\w+)$")


def with_schema(url, schema):
    return f"{url}{'&' if '?' in url else '?'}schema={schema}"


def split_schema(url):
    """The URL as psycopg takes it, and the schema that Outlast uses there."""
    found = _SCHEMA.search(url)
    return (url[: found.start()], found[1]) if found else (url, "outlast")


def connect(url, **options):
    """A connection that is not the engine's. Bare table names are those of the URL's schema."""
    server_url, schema = split_schema(url)
    return psycopg.connect(server_url, options=f"-c search_path={schema}", **options)


@contextlib.contextmanager
def running(server):
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(server)
        except NotInstalledError as error:
            give_up = (
                pytest.fail if os.environ.get("OUTLAST_TEST_REQUIRE_SERVICES") else pytest.skip
            )
            give_up(f"SERVICE MISSING: {error}")
        yield server


def _shared(variable, server):
    if url := os.environ.get(variable):
        yield url
    else:
        with running(server):
            yield server.url


@pytest.fixture(scope="session")
def postgres_server_url():
    """The shared database itself. Most tests want `postgres_url`."""
    # This server is never crashed, so waiting for its disk would prove nothing.
    yield from _shared("OUTLAST_TEST_POSTGRES_URL", PostgresServer(fsync="off"))


@pytest.fixture(scope="session")
def redis_url():
    """The shared Redis. Keep to a key prefix or a namespace of your own, and never flush it."""
    yield from _shared("OUTLAST_TEST_REDIS_URL", RedisServer())


@pytest.fixture(scope="session")
def postgres_admin(postgres_server_url):
    with psycopg.connect(postgres_server_url, autocommit=True) as connection:
        connection.execute("SET lock_timeout = '20s'")
        yield connection


def _drop(admin, schema):
    while True:
        # The server takes a moment to end the sessions of a client that was closed or killed.
        with contextlib.suppress(psycopg.errors.DeadlockDetected):
            admin.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
            return


@pytest.fixture(scope="session")
def fresh_schema(postgres_server_url, postgres_admin):
    """`with fresh_schema() as url`, for a fixture that outlives a test."""

    @contextlib.contextmanager
    def fresh_schema():
        schema = f"test_{uuid.uuid4().hex}"
        postgres_admin.execute(f"CREATE SCHEMA {schema}")
        try:
            yield with_schema(postgres_server_url, schema)
        finally:
            _drop(postgres_admin, schema)

    return fresh_schema


@pytest.fixture
def postgres_url(fresh_schema):
    """Outlast's URL of a fresh, empty schema. For SQL of your own there, see `connect`."""
    with fresh_schema() as url:
        yield url


@pytest.fixture(scope="session")
def pgbouncer(postgres_server_url):
    with running(PgBouncer(postgres_server_url)) as pooler:
        yield pooler


@pytest.fixture
def pooled_url(pgbouncer, postgres_url):
    """The schema of `postgres_url`, through PgBouncer in transaction mode."""
    return with_schema(pgbouncer.url, split_schema(postgres_url)[1])


@pytest.fixture
def private_postgres():
    """A running server, with `url`, `stop()`, `kill()` and `start()`."""
    with running(PostgresServer()) as server:
        yield server


@pytest.fixture
def private_redis():
    """A running server, with `url`, `stop()`, `kill()` and `start()`."""
    with running(RedisServer()) as server:
        yield server
