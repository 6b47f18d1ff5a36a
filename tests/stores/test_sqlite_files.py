"""Runs, blobs, outboxes and idempotency records all take the same care of a SQLite file."""

import contextlib
import os
import sqlite3

import pytest

from outlast import InvalidOptionError, StoreError
from outlast.blobs import SqliteBlobStore
from outlast.idempotency import SqliteIdempotencyStore
from outlast.outbox import Outbox, SqliteOutboxStore
from outlast.stores import SqliteStore
from tests.support.engines import sql


async def write_runs(path):
    with contextlib.closing(SqliteStore(path)) as store:
        store.open()


async def write_blobs(path):
    async with SqliteBlobStore(path) as store:
        await store.write("key", b"value")


async def write_outbox(path):
    async with Outbox(SqliteOutboxStore(path)) as outbox:
        await outbox.write("POST", "https://api.test/notes")


async def write_records(path):
    with contextlib.closing(SqliteIdempotencyStore(path)) as store:
        await store.transact(lambda db: db.execute("CREATE TABLE IF NOT EXISTS notes (text)"))


VERSIONS = {
    write_runs: "outlast_schema",
    write_blobs: "outlast_blobs_schema",
    write_outbox: "outlast_outbox_schema",
    write_records: "outlast_idempotency_schema",
}


@pytest.fixture(params=VERSIONS)
def write(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "app.db"


async def assert_refused_untouched(write, path, message):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(StoreError, match=message):
        await write(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


async def test_what_is_no_path_is_refused_and_a_password_is_not_repeated(write):
    for given in ("postgresql://me:hunter2@host/db", "", "a\0", b"app.db", 7):
        with pytest.raises(InvalidOptionError, match="Give its path") as refusal:
            await write(given)
        assert "hunter2" not in str(refusal.value)


async def test_a_place_that_cannot_hold_a_database_is_named(write, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, words in [(".", "is a folder"), ("no/db", "does not exist"), ("pipe", "is not an")]:
        with pytest.raises(StoreError, match=words):
            await write(tmp_path / name)


async def test_a_file_of_one_byte_is_not_overwritten(write, path):
    path.write_bytes(b"1")
    await assert_refused_untouched(write, path, "is not an Outlast")


async def test_a_version_that_is_newer_or_unclear_is_refused_before_any_write(write, path):
    await write(path)
    sql(path, "PRAGMA journal_mode = DELETE")  # as a backup may be
    for change, message in [
        ("UPDATE {} SET version = 99", "newer Outlast.*version 99.*Upgrade Outlast"),
        ("INSERT INTO {} VALUES (1)", "is damaged"),
        ("DELETE FROM {}", "is damaged"),
    ]:
        sql(path, change.format(VERSIONS[write]))
        await assert_refused_untouched(write, path, message)


async def test_a_file_that_cannot_keep_a_write_ahead_log_is_refused(write, path, monkeypatch):
    connect = sqlite3.connect

    def without_shared_memory(uri, /, **options):
        return connect(f"{uri}{'&' if '?' in uri else '?'}vfs=unix-none", **options)

    monkeypatch.setattr(sqlite3, "connect", without_shared_memory)
    with pytest.raises(StoreError, match="cannot keep a write-ahead log"):
        await write(path)
