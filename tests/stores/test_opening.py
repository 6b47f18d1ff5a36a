"""Which files and URLs a store opens, which it refuses, and how it migrates."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from outlast import Engine, InvalidOptionError, StoreError
from outlast.outbox import SqliteOutboxStore
from outlast.stores import SqliteStore
from outlast.stores.contract import Batch, Join
from outlast.stores.sqlite import schema
from tests.support import forking
from tests.support.engines import doubling, listening, reaches, sql, write_lock

ADD_A_COLUMN = ("ALTER TABLE outlast_runs ADD COLUMN note TEXT",)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


async def use(url, **options):
    async with Engine(url, workflows=[doubling], **options) as engine:
        assert await engine.run(doubling, 1, id="x") == 2


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


async def assert_refused_untouched(path, message, **options):
    before = contents(path.parent)
    with pytest.raises(StoreError, match=message) as raised:
        await use(path, **options)
    assert path.name in str(raised.value)
    assert contents(path.parent) == before


@pytest.mark.parametrize(
    "content", [b"\n", b"ab", b"id,total\n" * 999, bytes(range(256)) * 64], ids=len
)
async def test_a_file_that_is_not_a_database_is_refused(path, content):
    path.write_bytes(content)
    await assert_refused_untouched(path, "is not an Outlast database")


async def test_a_database_that_was_cut_short_is_called_damaged(path):
    await use(path)
    path.write_bytes(path.read_bytes()[:5000])
    await assert_refused_untouched(path, "is damaged")


async def test_a_newer_schema_is_refused(path):
    await use(path)
    sql(path, "UPDATE outlast_schema SET version = 99")
    await assert_refused_untouched(path, "from a newer Outlast")


@pytest.mark.parametrize("setup", ["if-empty", "never"])
async def test_someone_elses_database_is_left_alone_on_request(path, setup):
    sql(path, "CREATE TABLE runs (distance)")
    await assert_refused_untouched(path, "is not an Outlast database", setup=setup)


async def test_by_default_the_tables_go_beside_an_applications_own(path):
    sql(path, "CREATE TABLE runs AS SELECT 42 AS distance")
    sql(path, "PRAGMA user_version = 7")
    await use(path)
    await use(path, setup="never")
    assert sql(path, "SELECT * FROM runs, pragma_user_version") == [(42, 7)]


@pytest.mark.parametrize("setup", ["always", "if-empty"])
async def test_missing_and_empty_files_become_databases(tmp_path, setup):
    (tmp_path / "empty.db").touch()
    await use(tmp_path / "empty.db", setup=setup)
    await use(tmp_path / "missing.db", setup=setup)


async def test_setup_never_creates_nothing(path):
    await assert_refused_untouched(path, "There is no database", setup="never")
    path.touch()
    await assert_refused_untouched(path, "is not an Outlast database", setup="never")


async def test_a_folder_and_a_missing_folder_are_named(tmp_path):
    with pytest.raises(StoreError, match="is a folder"):
        await use(tmp_path)
    with pytest.raises(StoreError, match="does not exist"):
        await use(tmp_path / "nowhere" / "runs.db")


@pytest.mark.parametrize(
    "form", ["a.db", "./a.db", Path("a.db"), "sqlite:///a.db", "SQLITE:///a.db", "~/a.db"]
)
async def test_each_form_of_url_names_the_same_file(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    await use(form)
    async with Engine(f"sqlite:///{tmp_path / 'a.db'}", setup="never") as engine:
        assert (await engine.get_run("x")).output == 2


@pytest.mark.parametrize(
    ("url", "variable", "files"),
    [
        (None, "", ["outlast.db"]),
        (None, "sqlite:///named.db", ["named.db"]),
        ("given.db", "named.db", ["given.db"]),
        ("memory://", "", []),
        ("sqlite:///:memory:", "", []),
    ],
)
async def test_the_default_and_memory_urls(tmp_path, monkeypatch, url, variable, files):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OUTLAST_URL", variable)
    await use(url)
    assert list(contents(tmp_path)) == files


@pytest.mark.parametrize(
    "url",
    ["", 7, "sqlite://a.db", "sqlite:///", "sqlite:///a?mode=ro", "memory://a", "x-y://u:secret@h"],
)
def test_a_malformed_url_is_refused_without_being_repeated(url):
    with pytest.raises(InvalidOptionError, match="Give a path") as raised:
        Engine(url)
    assert "secret" not in str(raised.value)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")
@pytest.mark.parametrize("name", ["a b.db", "50%20.db", "a?mode=ro", "a#b", "file:a", "it's ü😀"])
async def test_an_odd_file_name_is_taken_as_it_is(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    await use(name)
    assert list(contents(tmp_path)) == [name]


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
async def test_workers_that_reach_a_file_by_a_link_see_each_other_die(path, tmp_path):
    (tmp_path / "link.db").symlink_to(path)
    with contextlib.closing(SqliteStore(tmp_path / "link.db")) as dying:
        dying.open()
        dying.commit(Batch("default", "worker", [Join((("doubling", "1"),), (), 3600)]))
    async with Engine(path, work=False) as client:
        assert not (await client.get_run((await client.start(doubling, 1)).id)).served


async def test_commits_are_synced_to_a_write_ahead_log(path, monkeypatch):
    writers, connect = set(), sqlite3.connect

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(lambda text: "INSERT" in text and writers.add(db))
        return db

    await use(path)  # the setting is not kept in the file, so each opening must make it
    monkeypatch.setattr(sqlite3, "connect", traced)
    # No watching thread: two threads on one traced connection can deadlock on the GIL.
    monkeypatch.setattr(SqliteStore, "watch", lambda *args: lambda: None)
    with contextlib.closing(SqliteStore(path)) as store:
        async with Engine(store, work=False) as engine:
            await engine.start(doubling, 1)
        settings = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
        assert [db.execute(settings).fetchall() for db in writers] == [[("wal", 2)]]


async def test_old_data_opens_whole_after_a_migration(path, monkeypatch):
    await use(path)
    async with Engine(path, workflows=[listening]) as engine:
        await engine.start(listening, id="waiting", tags=["kept"])
        await reaches(engine, "waiting", "suspended")
        await engine.drain()
        await engine.signal("waiting", "go", "from before")

    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ADD_A_COLUMN))
    await assert_refused_untouched(path, "from an older Outlast", setup="never")
    async with Engine(path, workflows=[listening], setup="if-empty") as engine:
        assert (await engine.wait_for_run("waiting")).output == "from before"
        assert (await engine.get_run("x")).output == 2
        assert [run.id for run in await engine.list_runs(tag="kept")] == ["waiting"]
    assert sql(path, "SELECT DISTINCT note FROM outlast_runs") == [(None,)]


async def test_a_migration_that_fails_changes_nothing(path, monkeypatch):
    await use(path)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ADD_A_COLUMN, ("DROP TABLE no",)))
        await assert_refused_untouched(path, "no such table")
    await use(path, setup="never")


async def test_of_several_processes_one_migrates(path):
    await use(path)
    script = f"""if True:
        from outlast.stores import SqliteStore
        from outlast.stores.sqlite import schema
        schema.MIGRATIONS = (*schema.MIGRATIONS, {ADD_A_COLUMN!r})
        input("ready\\n")
        SqliteStore({str(path)!r}).open()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", script]
        processes = [stack.enter_context(forking.Popen(command, **pipes)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        with write_lock(path):  # so that each sees the old version before any can migrate
            for process in processes:
                process.stdin.write(b"\n")
                process.stdin.flush()
            await asyncio.sleep(0.2)
        assert [process.wait() for process in processes] == [0, 0, 0]
    assert sql(path, "SELECT version FROM outlast_schema") == [(len(schema.MIGRATIONS) + 1,)]


async def test_the_name_that_sqlite_gives_to_memory_never_becomes_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(SqliteStore(":memory:")) as store:
        await use(store)
    with pytest.raises(InvalidOptionError, match="MemoryOutboxStore"):
        SqliteOutboxStore(":memory:")
    assert list(tmp_path.iterdir()) == []
