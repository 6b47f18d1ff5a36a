"""The transaction that a handler is lent: it can neither end it nor outlive it."""

import asyncio
import contextlib
import sqlite3
import threading

import psycopg
import pytest

from outlast.idempotency import (
    Answer,
    HandlerError,
)
from tests.idempotency.support import (
    Held,
    add_note,
    marks,
    notes,
    post,
)


async def test_sql_runs_off_the_event_loop(store):
    async def handler(request):
        loop, ran = asyncio.get_running_loop(), threading.Event()
        assert await request.run(lambda _: loop.call_soon_threadsafe(ran.set) and ran.wait(20))
        return Answer(201)

    assert marks(await post(store, handler)) == "201 stored"


async def test_the_thread_of_a_cancelled_handler_can_write_nothing_more(store):
    outcome, begun = asyncio.Future(), asyncio.Event()

    def write_for_ever(db, loop):
        try:
            while True:
                add_note(db, "stray")
                loop.call_soon_threadsafe(begun.set)
        except Exception as error:
            loop.call_soon_threadsafe(outcome.set_result, error)

    async def handler(request):
        await asyncio.to_thread(write_for_ever, await request.connect(), asyncio.get_running_loop())

    task = asyncio.create_task(post(store, handler))
    await begun.wait()
    task.cancel()
    await asyncio.wait([task])
    assert isinstance(await outcome, HandlerError | psycopg.Error)
    assert marks(await post(store, wait=0)) == "201 stored"
    assert await notes(store) == ["hi"]


async def test_a_kept_connection_or_cursor_says_that_its_transaction_has_ended(store):
    kept, cursor = await store.transact(lambda db: (db, db.cursor()))
    with pytest.raises(HandlerError, match="transaction ended"):
        cursor.execute("SELECT 1")
    store.close()
    with pytest.raises(HandlerError, match="transaction ended"):
        add_note(kept)


async def test_a_transaction_that_the_database_gave_up_stores_no_answer(store):
    def write(db):
        add_note(db)
        rolling_back = "OR ROLLBACK" if isinstance(db, sqlite3.Connection) else ""
        with contextlib.suppress(sqlite3.Error, psycopg.Error):
            db.execute(f"INSERT {rolling_back} INTO notes SELECT * FROM notes")
        with pytest.raises((HandlerError, psycopg.Error)):
            add_note(db)

    async def handler(request):
        await request.run(write)
        return Answer(201)

    assert marks(await post(store, handler)) == "500"
    assert marks(await post(store, wait=0)) == "201 stored"
    assert await notes(store) == ["hi"]


async def test_a_cursor_made_by_hand_commits_nothing_once_sqlite_has_given_up(sqlite):
    def write(db):
        cursor, insert = sqlite3.Cursor(db), "INSERT OR ROLLBACK INTO notes VALUES (1, 'hi')"
        for _ in range(3):  # it is written, it is rolled back, and it would commit by itself
            with contextlib.suppress(sqlite3.Error):
                cursor.execute(insert)

    async def handler(request):
        await request.run(write)
        return Answer(201)

    assert (marks(await post(sqlite, handler)), await notes(sqlite)) == ("500", [])


async def test_a_deferred_constraint_that_fails_is_answered_500(store):
    def write(db):
        add_note(db)
        db.execute(
            "CREATE TABLE tags (note integer REFERENCES notes DEFERRABLE INITIALLY DEFERRED)"
        )
        db.execute("INSERT INTO tags VALUES (404)")

    async def handler(request):
        await request.run(write)
        return Answer(201)

    assert marks(await post(store, handler)) == "500"
    assert marks(await post(store, wait=0)) == "201 stored"
    assert await notes(store) == ["hi"]


async def test_a_rollback_through_libpq_itself_is_noticed(postgres):
    async def handler(request):
        await request.run(lambda db: db.pgconn.exec_(b"ROLLBACK"))
        await request.run(add_note)
        return Answer(201)

    assert marks(await post(postgres, handler)) == "500"
    assert await notes(postgres) == []


async def test_no_kind_of_cursor_can_end_the_transaction(postgres):
    def try_to_end(db):
        add_note(db)
        for cursor in (db.cursor(), psycopg.Cursor(db), psycopg.ClientCursor(db)):
            for way in (
                lambda cursor: cursor.execute("SELECT 1; COMMIT"),
                lambda cursor: cursor.executemany(psycopg.sql.SQL("END"), [()]),
                lambda cursor: list(cursor.stream(b"ROLLBACK")),
                lambda cursor: cursor.copy("COMMIT").__enter__(),
            ):
                with pytest.raises(HandlerError, match="answer to commit"):
                    way(cursor)
            assert cursor.execute("SELECT 'commit'").fetchone() == ("commit",)

    async def handler(request):
        await request.run(try_to_end)
        return Answer(400)

    await post(postgres, handler)
    assert await notes(postgres) == []


async def test_threads_that_wait_for_their_connection_have_a_limit(memory, monkeypatch):
    async def handler(request):
        await asyncio.to_thread(request.connection)
        return Answer(201)

    monkeypatch.setattr("outlast.idempotency._waiting.MOST_WAITING_THREADS", 1)
    holder = Held(writes_first=True)
    held = await holder.start(memory)
    crowd = [asyncio.create_task(post(memory, handler, None)) for _ in range(2)]
    await asyncio.wait(crowd, return_when=asyncio.FIRST_COMPLETED)
    holder.go.set()
    assert sorted(map(marks, await asyncio.gather(held, *crowd))) == ["201", "201 stored", "503"]
