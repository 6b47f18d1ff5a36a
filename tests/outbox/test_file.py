"""The SQLite file: durability, sharing, and files that are not what they should be."""

import asyncio
import errno
import json
import logging
import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import fields

import httpx
import pytest

from outlast import StoreError
from outlast.outbox import (
    Item,
    Outbox,
    SqliteOutboxStore,
    SyncOutbox,
)
from tests.outbox.support import (
    API,
    Server,
    sql,
    watch_connections,
    write,
)
from tests.support.waiting import PATIENCE_S, until

WRITER = f"""
import atexit, os, sys
from outlast.outbox import SyncOutbox
outbox = SyncOutbox(sys.argv[1])
for n in range(19):
    outbox.write("POST", "{API}/notes", key=f"process {{n}}")
if (child := os.fork()) == 0:
    try:
        outbox.report()
    except Exception as error:
        print(error, flush=True)
    os._exit(0)
os.waitpid(child, 0)
atexit.register(outbox.write, "POST", "{API}/notes", key="as the interpreter exits")
"""


async def test_a_write_is_synced_and_so_is_the_folder(world, file, monkeypatch):
    connections, synced = watch_connections(monkeypatch), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    async with Outbox(file, client=world.server.client()) as outbox:
        await write(outbox, "k")
        assert connections[0].execute("PRAGMA synchronous").fetchall() == [(2,)]
        assert synced == [file.parent.stat().st_ino]
        assert sql(file, "SELECT key FROM outlast_outbox") == [("k",)]


async def test_writes_wait_for_a_lock_without_blocking_the_loop_and_share_a_commit(
    world, file, monkeypatch
):
    statements = []
    watch_connections(monkeypatch, lambda db: db.set_trace_callback(statements.append))
    async with Outbox(file, client=world.server.client()) as outbox:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            statements.clear()
            writes = asyncio.gather(*(write(outbox, str(n)) for n in range(20)))
            await until(lambda: statements.count("BEGIN IMMEDIATE") > 2)
            assert not writes.done()
        await writes
        assert statements.count("COMMIT") <= 2
        assert (await outbox.report()).waiting == 20


async def test_closing_does_not_wait_for_ever_for_a_lock(world, file, monkeypatch):
    monkeypatch.setattr("outlast.outbox._sqlite._CLOSING_PATIENCE_S", 0.01)
    outbox = Outbox(file, client=world.server.client())
    await outbox.open()
    with closing(sqlite3.connect(file, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        writing = asyncio.create_task(write(outbox, "k"))
        await asyncio.sleep(0)
        await outbox.close()
        with pytest.raises(StoreError, match="closed"):
            await writing


def test_threads_and_processes_share_a_new_file_and_each_item_is_sent_once(file):
    server, all_sent = Server(), threading.Event()

    def open_outbox():
        return SyncOutbox(file, client=server.client(httpx.Client), poll="20ms", lease="10m")

    def write_and_flush(name):
        with open_outbox() as own:
            for n in range(10):
                (own if n % 2 else shared).write("POST", "/notes", key=f"{name} {n}")
                own.flush()

    def on_report(report):
        if report.done and len(server.requests) >= 51:
            all_sent.set()

    command = [sys.executable, "-W", "ignore", "-c", WRITER, file]
    with ThreadPoolExecutor(4) as threads, subprocess.Popen(command, stdout=-1) as process:
        with open_outbox() as shared:
            running = threads.submit(shared.run, on_report)
            list(threads.map(write_and_flush, "abc"))
            assert b"Make a new outbox" in process.communicate()[0]
            assert shared.get("as the interpreter exits")
            shared.write("POST", "/notes", key="last")
            assert all_sent.wait(PATIENCE_S)
        running.result()
    assert len(server.keys) == len(set(server.keys)) == 51


async def test_run_notices_what_another_connection_writes(world, file):
    async with Outbox(file, client=world.server.client(), poll="10ms") as outbox:
        reports = []
        running = asyncio.create_task(outbox.run(reports.append))
        await until(lambda: reports)
        async with Outbox(file) as other:
            await other.write("POST", f"{API}/notes")
        await until(lambda: reports[-1].sent)
    assert (await running).done


@pytest.mark.parametrize("form", ["sqlite:///outbox.db", "SQLITE:///{}"])
async def test_a_url_names_the_file_that_it_would_for_an_engine(file, monkeypatch, form):
    monkeypatch.chdir(file.parent)
    async with Outbox(form.format(file)) as outbox:
        await outbox.write("POST", API, key="k")
    assert sql(file, "SELECT key FROM outlast_outbox") == [("k",)]


async def test_closing_an_outbox_leaves_its_store_to_the_others_that_share_it(world, file):
    store = SqliteOutboxStore(file)
    async with Outbox(store, client=world.server.client()) as outbox:
        async with Outbox(store) as other:
            await other.write("POST", API)
        assert (await outbox.flush()).sent == 1


async def test_every_field_of_an_item_is_stored_and_under_the_name_that_it_has_always_had(file):
    async with Outbox(file) as outbox:
        await outbox.write("POST", API)
    [(stored,)] = sql(file, "SELECT item FROM outlast_outbox")
    assert json.loads(stored).keys() == {
        *("key", "method", "url", "relative", "headers", "order_key", "digest", "written_at"),
        *("state", "touched", "token", "changed_at", "due_at", "aged_from", "approve_after_s"),
        *("tries", "attempts", "cause", "cause_since", "reason"),
    }
    assert {each.name for each in fields(Item)} == {*json.loads(stored), "position", "answer"}


async def test_a_folder_that_its_file_system_cannot_sync_is_no_obstacle(file, monkeypatch):
    def refuse(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    async with Outbox(file) as outbox:
        assert (await outbox.write("POST", API)).position == 1


async def test_a_file_that_is_deleted_while_open_takes_no_write(world, file):
    async with Outbox(file, client=world.server.client()) as outbox:
        for each in file.parent.iterdir():
            each.unlink()
        with pytest.raises(StoreError, match="deleted or replaced"):
            await write(outbox, "k")
        await write(outbox, "k")
    assert sql(file, "SELECT key FROM outlast_outbox") == [("k",)]


@pytest.mark.parametrize("content", [b"x", b"Dear diary, " * 100])
async def test_another_kind_of_file_is_refused_and_left_alone(file, content):
    file.write_bytes(content)
    with pytest.raises(StoreError, match="is not an"):
        await Outbox(file).open()
    assert [each.read_bytes() for each in file.parent.iterdir()] == [content]


async def test_a_newer_file_is_refused(file):
    async with Outbox(file):
        sql(file, "UPDATE outlast_outbox_schema SET version = 2")
    with pytest.raises(StoreError, match="Upgrade Outlast"):
        await Outbox(file).open()


async def test_the_loss_of_the_file_is_logged_whoever_is_told(file, caplog):
    async with Outbox(file) as outbox:
        file.unlink()
        with pytest.raises(StoreError):
            await outbox.report()
    assert [each.levelno for each in caplog.records] == [logging.ERROR]
