"""The flow on real databases: crowds, locks, outages, and a killed server."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys
import time

import pytest
from psycopg.rows import dict_row

from outlast import StoreError
from outlast.idempotency import (
    Answer,
    IdempotencyMiddleware,
    PostgresIdempotencyStore,
    SqliteIdempotencyStore,
)
from outlast.idempotency.contract import RecordId
from tests.idempotency.support import (
    Held,
    add_note,
    create_notes,
    cut_postgres_connections,
    marks,
    notes,
    own_schema,
    post,
    renewal,
)
from tests.support.postgres import Relay
from tests.support.services import connect, split_schema
from tests.support.waiting import PATIENCE_S, until


@pytest.fixture
def own_connection(store, request):
    if isinstance(store, SqliteIdempotencyStore):
        db = sqlite3.connect(store.path)
    else:
        db = connect(request.getfixturevalue("postgres_url"))
    with contextlib.closing(db):
        yield db


async def test_sixty_copies_on_a_pool_of_ten_make_one_row(postgres):
    answers = await asyncio.gather(*(post(postgres, wait=60) for _ in range(60)))
    assert sorted(map(marks, answers)) == ["201 replayed"] * 59 + ["201 stored"]
    assert await notes(postgres) == ["hi"]


@pytest.mark.parametrize("early", [True, False], ids=["its session is ended", "its token is old"])
async def test_twenty_takeovers_have_one_winner_and_the_old_commit_fails(postgres, clock, early):
    held = Held(writes_first=early)
    old = await held.start(postgres, lease=600)
    clock.advance(601)
    answers = await asyncio.gather(*(post(postgres, wait=60) for _ in range(20)))
    held.go.set()
    assert sorted(map(marks, answers)) == ["201 replayed"] * 19 + ["201 stored"]
    assert marks(await old) == "409 in-progress"
    assert await notes(postgres) == ["hi"]


async def test_claims_are_renewed_while_a_handler_has_the_only_transaction(store, clock, request):
    if isinstance(store, PostgresIdempotencyStore):
        url = own_schema(request.getfixturevalue("postgres_url"))
        store = PostgresIdempotencyStore(url, max_transactions=1, clock=clock.now)
        request.addfinalizer(store.close)
    waiter, holder = Held(writes_first=False), Held(writes_first=True)
    tasks = [
        await waiter.start(store, key="w", lease="40ms"),
        await holder.start(store, lease=0.04),
    ]
    waiter.go.set()
    for key in "kw":
        await renewal(store, clock, key)
        assert marks(await post(store, key=key, wait=0)) == "409 in-progress"
    holder.go.set()
    assert [marks(await task) for task in tasks] == ["201 stored"] * 2


async def test_a_renewal_does_not_fail_a_serializable_handler(postgres, clock):
    async def handler(request):
        await request.run(lambda db: db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"))
        await request.run(add_note)
        await renewal(postgres, clock)
        return Answer(201)

    assert marks(await post(postgres, handler, lease="40ms")) == "201 stored"


async def test_a_tombstone_can_share_a_transaction_of_ones_own(store, own_connection):
    async def create(request):
        request.created("50% of 'it'")
        return Answer(201)

    await post(store, create)
    is_sqlite = isinstance(own_connection, sqlite3.Connection)
    own_connection.row_factory = (lambda _, row: {"row": row}) if is_sqlite else dict_row
    for end, expected in [
        (own_connection.rollback, "201 replayed"),
        (own_connection.commit, "410"),
    ]:
        store.mark_deleted(own_connection, "50% of 'it'")
        end()
        assert marks(await post(store)) == expected


async def test_tables_from_a_newer_outlast_are_refused(store, own_connection, request, caplog):
    own_connection.execute("UPDATE outlast_idempotency_schema SET version = 2")
    own_connection.commit()
    url = getattr(store, "path", None) or request.getfixturevalue("postgres_url")
    with contextlib.closing(IdempotencyMiddleware(None, url=url, owner=str)) as app:
        assert marks(await post(app.store)) == "503"
    assert "Upgrade Outlast" in caplog.text
    with pytest.raises(StoreError, match="Upgrade Outlast"):
        store.mark_deleted(own_connection, "notes/7")


async def test_a_locked_file_is_waited_for_and_then_answered_503(sqlite):
    with (
        contextlib.closing(sqlite3.connect(sqlite.path)) as db,
        contextlib.closing(SqliteIdempotencyStore(sqlite.path, timeout="10ms")) as hasty,
    ):
        db.execute("BEGIN IMMEDIATE")
        patient = asyncio.create_task(post(sqlite))
        assert [marks(await post(hasty, key=key)) for key in ("k", None)] == ["503", "503"]
        db.rollback()
        assert marks(await patient) == "201 stored"


async def test_a_handler_may_write_to_the_file_on_a_connection_of_its_own(sqlite):
    async def handler(_):
        with contextlib.closing(sqlite3.connect(sqlite.path, timeout=0)) as db, db:
            add_note(db)
        return Answer(500)

    await post(sqlite, handler)
    assert await notes(sqlite) == ["hi"], "such a write does not share the rollback"


@pytest.mark.parametrize(
    ("words", "cut", "answers"),
    [
        ("E'completed'", "cut after", ["201 stored", "201 replayed"]),
        ("E'completed'", "cut before", ["503", "201 stored"]),
        ("E'claimed'", "cut after", ["503", "201 stored"]),
    ],
)
async def test_a_commit_with_an_unknown_outcome_has_one_effect(
    postgres, postgres_url, words, cut, answers
):
    def plain_sql(db):
        db.execute(f"INSERT INTO {split_schema(postgres_url)[1]}.notes (text) VALUES ('hi')")

    async def handler(request):
        await request.run(plain_sql)
        return Answer(201)

    with (
        Relay(postgres_url) as relay,
        contextlib.closing(PostgresIdempotencyStore(relay.url)) as far,
    ):
        relay.once(words, cut)
        assert [marks(await post(far, handler, wait=0)) for _ in answers] == answers
    assert await notes(postgres) == ["hi"]


async def test_a_connection_cut_under_a_handler_is_answered_503(postgres, postgres_url):
    held = Held(writes_first=True)
    task = await held.start(postgres)
    cut_postgres_connections(postgres_url)
    held.go.set()
    assert (marks(await task), marks(await post(postgres, wait=0))) == ("503", "201 stored")
    assert await notes(postgres) == ["hi"]


async def test_postgres_keeps_the_time_and_works_through_a_pooler(pooled_url, monkeypatch):
    async def handler(request):
        await request.run(lambda db: db.execute("SELECT 1"))
        return Answer(201, body=str(request.written_at.year).encode())

    monkeypatch.setattr(time, "time", lambda: 0.0)
    with contextlib.closing(PostgresIdempotencyStore(pooled_url)) as store:
        assert int((await post(store, handler)).body) > 2020
        assert marks(await post(store)) == "201 replayed"


DYING_SERVER = """
import asyncio, os, signal, sys
from outlast.idempotency import IdempotencyMiddleware, Request, handle_idempotent

async def die(request):
    await request.run(lambda db: db.execute("INSERT INTO notes (text) VALUES ('lost')"))
    os.kill(os.getpid(), signal.SIGKILL)

store = IdempotencyMiddleware(None, url=sys.argv[1], owner=str).store
request = Request("POST", "/notes", headers=[("idempotency-key", "k")])
asyncio.run(handle_idempotent(request, die, store=store, owner="ann", lease="300ms"))
"""


async def test_a_server_killed_between_claim_and_answer_leaves_one_effect(url_of_each_store):
    url = url_of_each_store
    url = own_schema(url) if url.startswith("postgres") else url
    with contextlib.closing(IdempotencyMiddleware(None, url=url, owner=str).store) as store:
        await store.transact(create_notes)
        assert subprocess.run([sys.executable, "-c", DYING_SERVER, url]).returncode == -9
        assert (await store.read(RecordId("ann", "k"))).record.state == "claimed"
        assert marks(await post(store, wait=PATIENCE_S)) == "201 stored"
        assert await notes(store) == ["hi"]


async def test_a_store_that_was_open_at_a_fork_says_so_and_does_not_hang(store, caplog):
    with pytest.MonkeyPatch.context() as in_child:
        in_child.setattr(os, "getpid", lambda: -1)
        assert marks(await post(store, key=None)) == "503"
    assert "close() before the fork" in caplog.text


async def test_a_takeover_frees_the_rows_that_a_paused_holder_has_locked(postgres, clock):
    def writing(id, before_answering):
        def insert(db):
            db.execute(f"SET LOCAL lock_timeout = '5s'; INSERT INTO notes VALUES ({id}, 'hi')")

        async def handler(request):
            await request.run(insert)
            await before_answering()
            return Answer(201)

        return handler

    all_there = asyncio.Barrier(3)
    old, bystander = (
        asyncio.create_task(post(postgres, writing(id, all_there.wait), key, lease=600))
        for id, key in [(1, "k"), (2, "other")]
    )
    await until(lambda: all_there.n_waiting == 2)
    clock.advance(601)
    try:
        assert marks(await post(postgres, writing(1, lambda: asyncio.sleep(0)))) == "201 stored"
    finally:
        await all_there.wait()
    assert (marks(await old), marks(await bystander)) == ("409 in-progress", "201 stored")
    assert await notes(postgres) == ["hi", "hi"]


async def test_a_claim_that_is_being_renewed_is_not_purged(store, clock):
    held = Held(writes_first=False)
    slow = await held.start(store, lease="40ms", retention=1)
    await renewal(store, clock)
    await post(store, key="another")
    assert await store.purge() == 0
    held.go.set()
    assert marks(await slow) == "201 stored"


async def test_a_rivals_first_use_of_the_renewals_fails_no_commit(tmp_path):
    path = tmp_path / "app.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        create_notes(db)
    with (
        contextlib.closing(SqliteIdempotencyStore(path, timeout="20ms")) as store,
        contextlib.closing(sqlite3.connect(f"{path}-renewals", timeout=0)) as rival,
    ):

        async def handler(request):
            await request.run(add_note)
            rival.execute("BEGIN EXCLUSIVE")  # as another process does that sets the file up
            return Answer(201)

        assert marks(await post(store, handler)) == "201 stored"


async def test_damaged_renewals_are_named_and_not_blamed_on_the_database(sqlite, caplog):
    sqlite.close()
    sqlite.path.with_name("app.db-renewals").write_text("not a database" * 50)
    assert marks(await post(sqlite)) == "503"
    assert "-renewals" in caplog.text
    assert "delete" in caplog.text


async def test_a_request_without_a_key_is_not_told_that_resending_is_safe(postgres, postgres_url):
    async def handler(request):
        await request.connect()
        return Answer(201)

    with (
        Relay(postgres_url) as relay,
        contextlib.closing(PostgresIdempotencyStore(relay.url)) as far,
    ):
        relay.once("COMMIT", "cut after")
        answer = await post(far, handler, key=None)
    assert (answer.status, dict(answer.headers).get("retry-after")) == (500, None)
    assert b"safe" not in answer.body
