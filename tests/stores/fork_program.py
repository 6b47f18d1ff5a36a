"""Programs that fork while a database is open. Each asserts what it expects."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys
import threading
import traceback

from outlast import Engine, EngineClosedError, StoreError, SyncEngine, workflow
from outlast.blobs import SqliteBlobStore
from outlast.idempotency import SqliteIdempotencyStore
from outlast.idempotency.contract import HandlerError, Record, RecordId
from outlast.stores.contract import Batch, Start


@workflow
async def job(ctx):
    return 1


def fork(work):
    """Gives a function that waits for the child, which must have succeeded."""
    if (pid := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def join():
        assert os.waitpid(pid, 0)[1] == 0, "the child failed"

    return join


@contextlib.contextmanager
def refused(kind, phrase):
    try:
        yield
    except kind as error:
        message = str(error)
    else:
        message = "nothing was raised"
    assert phrase in message, message


def rows(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return sorted(value for (value,) in db.execute(statement))


def outlive_the_parent(make, write, close):
    has_opened, has_closed = os.pipe(), os.pipe()

    def child():
        write(own := make(), "child")
        os.write(has_opened[1], b".")
        os.read(has_closed[0], 1)
        write(own, "child alone")

    write(parent := make(), "before")
    join = fork(child)
    os.close(has_opened[1])
    os.read(has_opened[0], 1)
    write(parent, "after")
    close(parent)
    os.write(has_closed[1], b".")
    join()
    return ["after", "before", "child", "child alone"]


def engine_outlives_its_parent(path):
    written = outlive_the_parent(
        lambda: SyncEngine(path, workflows=[job]),
        lambda engine, key: engine.run(job, id=key),
        SyncEngine.close,
    )
    assert rows(path, "SELECT id FROM outlast_runs") == written


def blobs_outlive_their_parent(path):
    written = outlive_the_parent(
        lambda: SqliteBlobStore(path),
        lambda store, key: asyncio.run(store.write(key, key.encode())),
        lambda store: asyncio.run(store.close()),
    )
    assert rows(path, "SELECT CAST(data AS TEXT) FROM outlast_blobs") == written


def idempotency_outlives_its_parent(path):
    async def write(store, key):
        transaction = await store.begin()
        await transaction.run(lambda db: db.execute("CREATE TABLE IF NOT EXISTS t (key)"))
        await transaction.run(lambda db: db.execute("INSERT INTO t VALUES (?)", [key]))
        await transaction.commit()
        record = Record("claimed", "fingerprint", key, 0, 30, expires_at=2e10)
        await store.update(RecordId("owner", key), lambda *_: record)

    written = outlive_the_parent(
        lambda: SqliteIdempotencyStore(path),
        lambda store, key: asyncio.run(write(store, key)),
        SqliteIdempotencyStore.close,
    )
    assert rows(path, "SELECT key FROM t") == written
    assert rows(path, "SELECT key FROM outlast_idempotency") == written


def busy_parent(path):
    @workflow
    async def transacting(ctx):
        await ctx.transaction(count)

    def count(db):
        return db.execute("SELECT count(*) FROM outlast_runs").fetchone()[0]

    def keep_busy():
        while not stop.is_set():
            parent.run(transacting, id=f"parent {len(done)}")
            done.append(f"parent {len(done)}")

    def child():
        SyncEngine(path, work=False).start("other", id=f"child {os.getpid()}")

    stop, done = threading.Event(), []
    with SyncEngine(path, workflows=[transacting]) as parent:
        (busy := threading.Thread(target=keep_busy, daemon=True)).start()
        for _ in range(5):
            fork(child)()
        stop.set()
        busy.join()
    assert len(rows(path, "SELECT id FROM outlast_runs")) == len(done) + 5


def refuse_to_open(path):
    with refused(StoreError, "open in the parent at the fork"):
        SyncEngine(path, work=False).open()


def long_transaction(path):
    began, go_on = threading.Event(), threading.Event()

    def slow(db):
        db.execute("CREATE TABLE t AS SELECT 'kept' AS x")
        began.set()
        go_on.wait()

    @workflow
    async def transacting(ctx):
        await ctx.transaction(slow)

    with SyncEngine(path, workflows=[transacting]) as parent:
        run = parent.start(transacting)
        began.wait()
        try:
            fork(lambda: refuse_to_open(path))()
        finally:
            go_on.set()
        run.result()
    assert rows(path, "SELECT x FROM t") == ["kept"]


def transaction_that_forks(path):
    def use_the_parents(db):
        with refused(sqlite3.ProgrammingError, "forked child"):
            db.execute("INSERT INTO t VALUES ('lost')")
        refuse_to_open(path)

    def forking(db):
        db.execute("CREATE TABLE t AS SELECT 'kept' AS x")
        subprocess.run(["true"], preexec_fn=os.getpid, check=True)
        fork(lambda: use_the_parents(db))()

    @workflow
    async def transacting(ctx):
        await ctx.transaction(forking)

    with SyncEngine(path, workflows=[transacting]) as parent:
        parent.run(transacting)
    assert rows(path, "SELECT x FROM t") == ["kept"]


def handler_that_forks(path):
    def use_the_parents(db):
        with refused(HandlerError, "forked child"):
            db.execute("INSERT INTO t VALUES ('lost')")
        store.close()
        with refused(StoreError, "open in the parent at the fork"):
            asyncio.run(store.begin())

    async def handle():
        transaction = await store.begin()
        await transaction.run(lambda db: db.execute("CREATE TABLE t AS SELECT 'kept' AS x"))
        await transaction.run(lambda db: fork(lambda: use_the_parents(db))())
        await transaction.commit()

    store = SqliteIdempotencyStore(path)
    asyncio.run(handle())
    store.close()
    assert rows(path, "SELECT x FROM t") == ["kept"]


def users_own_connection(path):
    with SyncEngine(path, work=False), contextlib.closing(sqlite3.connect(path)) as own:
        own.execute("SELECT * FROM outlast_runs").fetchall()
        fork(lambda: refuse_to_open(path))()


def inherited_engine(url):
    async def child(engine):
        with refused(EngineClosedError, "before the process forked"):
            await engine.start(job)
        with refused(StoreError, "before the process forked"):
            start = Start(run_id="never", workflow="job", version="1", input="null")
            engine.store.commit(Batch("default", "child", [start]))
        await engine.close()
        async with Engine(engine.store, workflows=[job]) as own:
            await own.run(job, id="child")
        engine.store.close()

    async def parent():
        async with Engine(url, workflows=[job]) as engine:
            await engine.run(job, id="before")
            await asyncio.to_thread(lambda: fork(lambda: asyncio.run(child(engine)))())
            await engine.run(job, id="after")
            assert {run.id for run in await engine.list_runs()} == {"before", "child", "after"}

    asyncio.run(parent())


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
