"""The blob stores in databases: beside an engine, under locks, and when things fail."""

import asyncio
import contextlib
import gc
import sqlite3
import threading

import pytest

from outlast import CommitUnknownError, Engine, StoreError, StoreUnavailableError, workflow
from outlast.blobs import PostgresBlobStore, SqliteBlobStore
from tests.support.postgres import Relay, held_at, wait_until_blocked
from tests.support.services import connect, split_schema, with_schema
from tests.support.waiting import until

MIB = 2**20


def store_at(url):
    if url.startswith("sqlite"):
        return SqliteBlobStore(url.removeprefix("sqlite:///"))
    return PostgresBlobStore(url)


def outsider(url):
    if url.startswith("sqlite"):
        return contextlib.closing(sqlite3.connect(store_at(url).path, isolation_level=None))
    return connect(url, autocommit=True)


async def threads_end():
    await until(lambda: all(each.name != "outlast-blobs" for each in threading.enumerate()))


@pytest.mark.parametrize("blobs_first", [True, False])
async def test_blobs_live_in_the_database_of_an_engine(url_of_each_store, blobs_first):
    async def save(key: str) -> None:
        await store.write(key, key.encode())

    @workflow
    async def saving(ctx, key: str) -> None:
        await ctx.step(save, key)

    async with store_at(url_of_each_store) as store:
        if blobs_first:
            await save("first")
        async with Engine(url_of_each_store, workflows=[saving]) as engine:
            runs = [await engine.start(saving, key) for key in "abc"]
            for run in runs:
                await run.result()
        assert [await store.read(key) for key in "abc"] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("UPDATE outlast_blobs_schema SET version = 2", r"format version 2.*Upgrade Outlast"),
        ("DELETE FROM outlast_blobs_schema", "is damaged"),
    ],
    ids=["newer", "missing"],
)
async def test_an_unknown_format_is_refused(url_of_each_store, change, words):
    async with store_at(url_of_each_store) as store, store_at(url_of_each_store) as later:
        await store.write("key", b"old")
        with outsider(url_of_each_store) as db:
            db.execute(change)
            for each in (store, later):
                for call in (each.read("key"), each.write("key", b"new"), each.delete("key")):
                    with pytest.raises(StoreError, match=words):
                        await call
            assert db.execute("SELECT data FROM outlast_blobs").fetchall() == [(b"old",)]


async def test_sqlite_reads_go_on_and_a_write_can_be_given_up_while_another_locks(sqlite_url):
    async with store_at(sqlite_url) as store:
        await store.write("key", b"old")
        with outsider(sqlite_url) as db:
            db.execute("BEGIN IMMEDIATE")
            stale = asyncio.create_task(store.write("key", b"stale"))
            assert [await store.read("key") for _ in range(3)] == [b"old"] * 3
            stale.cancel()
            await asyncio.wait([stale])
        await threads_end()
        assert await store.read("key") == b"old"


async def test_sqlite_commits_a_change_that_seems_to_change_nothing(sqlite_url):
    """What it finds may be a dead process's commit, which was never synced."""
    async with store_at(sqlite_url) as store:
        await store.write("key", b"same")
        with outsider(sqlite_url) as db:
            for change in (store.write("key", b"same"), store.delete("absent")):
                earlier = db.execute("PRAGMA data_version").fetchall()
                await change
                assert db.execute("PRAGMA data_version").fetchall() != earlier


async def test_sqlite_lets_go_of_its_file_when_closed_or_dropped(tmp_path):
    log = tmp_path / "db-wal"
    async with SqliteBlobStore(tmp_path / "db") as store:
        await store.write("key", b"value")
        assert log.exists()
    assert not log.exists()
    await store.read("key")
    assert log.exists()
    await threads_end()
    gc.disable()  # counting references must do
    try:
        del store
        await until(lambda: not log.exists())
    finally:
        gc.enable()


@pytest.mark.parametrize("content", [b"x", b"not a database, " * 100], ids=["a byte", "text"])
async def test_sqlite_leaves_another_kind_of_file_alone(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    paths = {"file": "not an Outlast database", ".": "is a folder", "no/db": "does not exist"}
    for path, words in paths.items():
        async with SqliteBlobStore(tmp_path / path) as store:
            for call in (store.read("key"), store.write("key", b""), store.delete("key")):
                with pytest.raises(StoreError, match=words):
                    await call
    assert (tmp_path / "file").read_bytes() == content


async def test_postgres_stores_and_an_engine_race_to_create_the_schema(
    postgres_url, postgres_admin
):
    async def write(key):
        async with PostgresBlobStore(postgres_url) as store:
            await store.write(key, key.encode())

    async def open_engine():
        async with Engine(postgres_url):
            pass

    schema = split_schema(postgres_url)[1]
    postgres_admin.execute(f"DROP SCHEMA {schema}")
    async with PostgresBlobStore(postgres_url) as store:
        assert await store.read("a") is None
        await store.delete("a")
        assert postgres_admin.execute("SELECT to_regnamespace(%s)", [schema]).fetchone() == (None,)
        await asyncio.gather(*map(write, "abc"), open_engine())
        assert [await store.read(key) for key in "abc"] == [b"a", b"b", b"c"]


async def test_postgres_rolls_back_a_write_that_was_given_up(postgres_url):
    async with PostgresBlobStore(postgres_url) as store:
        await store.write("other", b"value")
        with held_at(postgres_url, "INSERT", "outlast_blobs") as gate:
            stale = asyncio.create_task(store.write("key", b"stale"))
            writer = await asyncio.to_thread(wait_until_blocked, postgres_url, gate)
            stale.cancel()
            await asyncio.wait([stale])
            # No delete can see the row yet, so it takes the key's lock to keep this one behind.
            delete = asyncio.create_task(store.delete("key"))
            await asyncio.to_thread(wait_until_blocked, postgres_url, writer, delete)
            delete.cancel()
        await threads_end()
        assert await store.read("key") is None


async def test_postgres_keeps_a_large_value_in_parts_and_misses_none(postgres_url):
    async with PostgresBlobStore(postgres_url) as store:
        for size in (2 * MIB + 1, MIB - 1, MIB):
            value = (bytes(range(251)) * 9000)[:size]
            await store.write("key", value)
            assert await store.read("key") == value
        with outsider(postgres_url) as db:
            db.execute("DELETE FROM outlast_blobs WHERE part = 1")
        with pytest.raises(StoreError, match="lost a part"):
            await store.read("key")


async def test_postgres_reads_all_parts_from_one_value(postgres_url):
    def overwrite_before_the_second_part(request):
        if b",E'1')" in request:
            with outsider(postgres_url) as db:
                overwritten.append(db.execute("UPDATE outlast_blobs SET data = 'new'").rowcount)

    overwritten, value = [], bytes(MIB) + b"old"
    with Relay(postgres_url) as relay:
        async with PostgresBlobStore(postgres_url) as store:
            await store.write("key", value)
        relay.on_request = overwrite_before_the_second_part
        async with PostgresBlobStore(relay.url) as store:
            assert await store.read("key") == value
    assert overwritten == [2]


async def test_postgres_outages_are_told_apart_and_pass(postgres_url):
    with Relay(postgres_url) as relay:
        async with PostgresBlobStore(relay.url) as store:
            await store.write("key", b"old")
            relay.once("pg_advisory_xact_lock", "cut before")
            with pytest.raises(StoreUnavailableError):
                await store.write("key", b"lost")
            assert await store.read("key") == b"old"

            relay.once("COMMIT\0", "cut after")
            with pytest.raises(CommitUnknownError):
                await store.write("key", b"in doubt")
            relay.admits = False
            with pytest.raises(StoreUnavailableError, match="Cannot connect"):
                await store.read("key")

            relay.admits = True
            await store.write("key", b"new")
            assert await store.read("key") == b"new"


async def test_postgres_works_through_a_pooler(pooled_url):
    async with PostgresBlobStore(pooled_url) as store:
        await asyncio.gather(*(store.write(key, key.encode()) for key in "abc"))
        await store.delete("b")
        assert [await store.read(key) for key in "abc"] == [b"a", None, b"c"]


async def test_postgres_names_a_wrong_database_and_no_password(postgres_server_url):
    joint = "&" if "?" in postgres_server_url else "?"
    url = with_schema(f"{postgres_server_url}{joint}dbname=no_such&sslpassword=secret", "mine")
    async with PostgresBlobStore(url) as store:
        with pytest.raises(StoreError, match="does not exist") as failure:
            await store.read("key")
    assert failure.type is StoreError
    assert "secret" not in f"{failure.value} {store!r}"
