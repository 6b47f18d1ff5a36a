"""Ways in which a write was once lost, repeated, held up or given away."""

import asyncio
import gc
import io
import logging
import signal
import sqlite3
import sys
import threading
from contextlib import closing

import httpx
import pytest

from outlast import InvalidInputError, InvalidOptionError, StoreError, StoreFullError
from outlast._model.errors import CommitUnknownError
from outlast.outbox import KeyConflictError, MemoryOutboxStore, Outbox, SyncOutbox
from tests.outbox.support import (
    API,
    DAY,
    World,
    cancel,
    in_virtual_time,
    running,
    slowly,
    sql,
    watch_connections,
    write,
)
from tests.support import forking
from tests.support.waiting import PATIENCE_S, until

SECRET = "hunter2/hunter2 hunter2"

# Never lost

OUTLIVES_ITS_PARENT = f"""
import os, sys
from outlast.outbox import SyncOutbox

def write(outbox, key):
    outbox.write("POST", "{API}/notes", key=key)

has_opened, has_closed = os.pipe(), os.pipe()
write(parent := SyncOutbox(sys.argv[1]), "before")
if (pid := os.fork()) == 0:
    write(child := SyncOutbox(sys.argv[1]), "child")
    os.write(has_opened[1], b".")
    os.read(has_closed[0], 1)
    write(child, "child alone")
    os._exit(0)
os.close(has_opened[1])
os.read(has_opened[0], 1)
write(parent, "after")
parent.close()
os.write(has_closed[1], b".")
os.waitpid(pid, 0)
"""


def test_a_forked_childs_writes_outlast_its_parents_closing(file):
    command = [sys.executable, "-c", OUTLIVES_ITS_PARENT, file]
    assert forking.run(command, timeout=PATIENCE_S).returncode == 0
    with SyncOutbox(file) as outbox:
        assert [item.key for item in outbox.items()] == ["before", "child", "after", "child alone"]


FORKS_WHILE_A_WRITE_WAITS = f"""
import logging, os, sqlite3, sys, threading
from outlast.outbox import SyncOutbox
from outlast.stores.sqlite import connection

connection._COMPLAIN_EVERY_S, waits = 0.001, threading.Event()
logging.getLogger("outlast").addFilter(lambda _: waits.set())
with SyncOutbox(sys.argv[1]) as outbox:
    (other := sqlite3.connect(sys.argv[1], isolation_level=None)).execute("BEGIN IMMEDIATE")
    (writing := threading.Thread(target=outbox.write, args=("POST", "{API}/notes"))).start()
    waits.wait()
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    other.close()
    writing.join()
    print(outbox.report().waiting)
"""


def test_a_fork_neither_fails_a_waiting_write_nor_waits_for_it(file):
    command = [sys.executable, "-c", FORKS_WHILE_A_WRITE_WAITS, file]
    assert forking.run(command, timeout=PATIENCE_S).stdout == "1\n"


@in_virtual_time
async def test_the_answer_to_a_login_is_not_taken_for_the_items(world):
    class LogsInForNextTime(httpx.Auth):
        def auth_flow(self, request):
            if (yield request).status_code == 401:
                yield httpx.Request("POST", f"{API}/login")

    token = httpx.Response(200, json={"token": SECRET})
    world.server.answer = lambda request: token if "login" in request.url.path else 401
    outbox = world.outbox(client=world.server.client(auth=LogsInForNextTime()))
    await write(outbox, "k")
    assert (await outbox.flush()).waiting == 1
    assert (await outbox.get("k")).answer is None


async def test_the_loss_of_the_file_is_logged_whoever_is_told(file, caplog):
    async with Outbox(file) as outbox:
        file.unlink()
        with pytest.raises(StoreError):
            await outbox.report()
    assert [each.levelno for each in caplog.records] == [logging.ERROR]


# Never twice


@pytest.mark.parametrize("status", [503, 400])
@in_virtual_time
async def test_a_clock_set_back_does_not_make_a_tried_item_younger(world, status):
    world.server.answer, outbox = status, world.outbox()
    await write(outbox, "k")
    for days in (0, 24):
        await asyncio.sleep(days * DAY)
        await outbox.retry("k")
        await outbox.flush()
    world.offset -= 24 * DAY
    for days in (0, 7):
        await asyncio.sleep(days * DAY)
        await outbox.retry("k")
        await outbox.flush()
    assert len(world.server.requests) == 3
    assert (await outbox.get("k")).needs_approval


@in_virtual_time
async def test_a_senders_shorter_approve_after_binds_later_senders(world):
    world.server.answer = 503
    await write(world.outbox(), "k")
    await world.outbox(approve_after="12h").flush()
    await asyncio.sleep(2 * DAY)
    assert (await world.outbox().flush()).stuck == 1
    assert world.server.keys == ["k"]


@pytest.mark.parametrize(("answer", "state"), [(httpx.ReadError(""), "stuck"), (201, "sent")])
@in_virtual_time
async def test_a_request_whose_key_the_client_replaces_is_not_repeated(world, answer, state):
    async def new_key(request):
        request.headers["Idempotency-Key"] = f"fresh {len(world.server.requests)}"

    world.server.answer = answer
    outbox = world.outbox(client=world.server.client(event_hooks={"request": [new_key]}))
    await write(outbox, "note-1")
    await outbox.flush()
    await outbox.flush(force=True)
    assert ((await outbox.get("note-1")).state, len(world.server.requests)) == (state, 1)


@in_virtual_time
async def test_a_client_may_unquote_the_key(world):
    async def unquote(request):
        request.headers["Idempotency-Key"] = request.headers["Idempotency-Key"].strip('"')

    world.server.answer = 503
    outbox = world.outbox(client=world.server.client(event_hooks={"request": [unquote]}))
    await write(outbox, "note-1")
    assert (await outbox.flush()).waiting == 1


# Cancellation and failing disks


def slow_down(store):
    """Each update takes a while before it is committed, and again after."""
    update = store.update

    async def slow(*arguments):
        await asyncio.sleep(0.1)
        outcome = await update(*arguments)
        await asyncio.sleep(0.1)
        return outcome

    store.update = slow


@pytest.mark.parametrize("call", ["flush", "run"])
@pytest.mark.parametrize(
    ("cancelled_at", "state", "requests"),
    [(0.05, "waiting", 1), (0.15, "waiting", 1), (0.7, "waiting", 2), (1.25, "sent", 1)],
    ids=["before the claim", "as the claim commits", "in the request", "after the answer"],
)
@in_virtual_time
async def test_a_cancelled_sender_leaves_no_claim(world, call, cancelled_at, state, requests):
    world.server.answer, outbox = slowly(1), world.outbox()
    await write(outbox, "k")
    slow_down(world.store)
    sending = asyncio.create_task(getattr(outbox, call)())
    await asyncio.sleep(cancelled_at)
    await cancel(sending)
    item = await outbox.get("k")
    assert (sending.cancelled(), item.state, item.touched) == (True, state, cancelled_at > 0.1)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert (await outbox.flush()).done
    assert len(world.server.requests) == requests


@in_virtual_time
async def test_a_cancelled_sender_does_not_wait_long_for_its_store(world):
    world.server.answer, outbox = slowly(10), world.outbox()
    await write(outbox, "k")
    flushing = asyncio.create_task(outbox.flush())
    await asyncio.sleep(1)
    world.store.update, cancelled_at = lambda *_: asyncio.sleep(DAY), world.now()
    await cancel(flushing)
    assert world.now() - cancelled_at == 1


@in_virtual_time
async def test_a_cancellation_inside_the_client_is_no_answer(world):
    async def give_up(_):
        raise asyncio.CancelledError

    world.server.answer, outbox = give_up, world.outbox()
    await write(outbox, "k")
    await outbox.flush()
    assert (await outbox.get("k")).reason == "No answer: CancelledError."


@in_virtual_time
async def test_a_claim_whose_commit_is_in_doubt_is_given_back(world):
    outbox, update = world.outbox(), world.store.update
    await write(outbox, "k")

    async def in_doubt(*arguments):
        del world.store.update
        await update(*arguments)
        raise CommitUnknownError("The disk failed.")

    world.store.update = in_doubt
    with pytest.raises(CommitUnknownError):
        await outbox.flush()
    assert (await outbox.flush()).done


@in_virtual_time
async def test_an_answer_that_the_store_missed_is_recorded_later_and_not_asked_for_again(world):
    async def refuse(*_):
        raise StoreError("The disk is away.")

    def accept(_):
        world.store.update = refuse
        return 201

    world.server.answer, outbox = accept, world.outbox()
    await write(outbox, "k")
    async with running(outbox) as reports:
        await asyncio.sleep(20.5)
        assert not reports[-1].done
        del world.store.update
        await asyncio.sleep(2)
    assert (reports[-1].sent, reports[-1].done, world.server.keys) == (1, True, ["k"])


@pytest.fixture
def small_disk(monkeypatch):
    watch_connections(monkeypatch, lambda db: db.execute("PRAGMA max_page_count = 40"))


@in_virtual_time
async def test_an_item_is_sent_though_its_answer_does_not_fit_on_the_disk(small_disk):
    world = World()
    world.server.answer, outbox = httpx.Response(201, content=bytes(500_000)), world.outbox()
    await write(outbox, "k")
    assert (await outbox.flush()).done
    answer = (await outbox.get("k")).answer
    assert (answer.status, answer.content, answer.truncated) == (201, b"", True)


async def test_a_write_that_does_not_fit_fails_no_other_in_its_commit(small_disk, file):
    async with Outbox(file) as outbox:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            writes = [outbox.write("PUT", API, content=bytes(n)) for n in (1, 2, 500_000, 3)]
            outcomes = asyncio.gather(*writes, return_exceptions=True)
            await asyncio.sleep(0)
        failed = [isinstance(each, StoreFullError) for each in await outcomes]
        assert (failed, (await outbox.report()).waiting) == ([False, False, True, False], 3)


@pytest.mark.parametrize(
    "damage", ["outlast_outbox SET item = '{'", "outlast_outbox_contents SET content = 'x'"]
)
async def test_a_damaged_item_is_stuck_and_can_be_listed_and_discarded(world, file, damage):
    async with Outbox(file, client=world.server.client(), concurrency=1) as outbox:
        await write(outbox, "damaged", "behind", order_key="line")
        await write(outbox, "apart")
        sql(file, f"UPDATE {damage} WHERE position = 1")
        assert (await outbox.flush()).stuck == 1
        damaged, _ = await outbox.items()
        assert "damaged" in damaged.reason
        assert len(sql(file, "SELECT 1 FROM outlast_outbox WHERE item = '{'")) == ("{" in damage)
        assert await outbox.discard("damaged") == "discarded_may_exist"
        assert (await outbox.flush()).done
    assert world.server.keys == ["apart", "behind"]


# Time and cost


@pytest.mark.parametrize("leaps", ["between tries", "in a try"])
@in_virtual_time
async def test_a_weekend_asleep_is_not_a_day_of_silence(world, leaps):
    def no_network(_):
        world.offset += 3 * DAY * (leaps == "in a try")
        return httpx.ConnectError("")

    world.server.answer, outbox = no_network, world.outbox()
    await write(outbox, "k")
    for _ in range(2):
        assert (await outbox.flush(force=True)).waiting == 1
        world.offset += 3 * DAY * (leaps == "between tries")


@in_virtual_time
async def test_a_look_for_due_items_stays_cheap_after_a_forced_flush(cost):
    world = World()
    world.server.answer, outbox = 503, world.outbox(backoff="5m")
    await write(outbox, *map(str, range(200)))
    await outbox.flush(force=True)
    cost.clear()
    await outbox.flush()
    assert len(world.server.requests) == 200
    assert cost["instructions"] < 400


# The blocking outbox


def test_a_signals_handler_may_close_an_outbox_that_is_closing():
    class SignalsAsItCloses(MemoryOutboxStore):
        async def close(self):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            handled.wait(PATIENCE_S)

    outbox, handled = SyncOutbox(SignalsAsItCloses()), threading.Event()
    before = signal.signal(signal.SIGUSR1, lambda *_: (outbox.close(), handled.set()))
    try:
        outbox.open()
        outbox.close()
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert handled.is_set()


async def test_a_blocking_outbox_that_is_dropped_unclosed_leaves_no_thread(file):
    before = set(threading.enumerate())
    SyncOutbox(file).write("POST", API)
    gc.collect(1)
    await until(lambda: set(threading.enumerate()) <= before, "its threads to end")


# What is written


@pytest.mark.parametrize(
    "credential",
    [
        *({"headers": {name: SECRET}} for name in ("Private-Token", "X-Amz-Security-Token")),
        *({"headers": {name: SECRET}} for name in ("X-Client-Secret", "X-CSRFToken")),
        *({"params": {name: SECRET}} for name in ("token", "refresh_token", "user_password")),
    ],
)
@in_virtual_time
async def test_credentials_under_their_other_usual_names_are_refused(world, credential):
    outbox = world.outbox()
    with pytest.raises(InvalidOptionError, match="credential"):
        await outbox.write("POST", "/notes", **credential)
    await outbox.write("POST", "/notes", params={"page_token": "1"}, headers={"Sync-Token": "1"})


async def test_the_clients_params_are_sent_as_it_would_and_never_stored(world, file):
    world.server.answer = lambda request: httpx.Response(201, text=str(request.url))
    client = world.server.client(params={"key": SECRET, "version": "2030-01-01-preview", "n": 0})
    await client.post("/notes", params={"n": 1, "q": "a b"})
    async with Outbox(file, client=client) as outbox:
        await outbox.write("POST", "/notes", params={"n": 1, "q": "a b"}, key="k")
        await outbox.write("POST", "/notes?n=1&q=a+b")
        await outbox.flush()
        assert "key=***&version=2030-01-01-preview" in (await outbox.get("k")).answer.text
    direct, *queued = (request.url for request in world.server.requests)
    assert queued == [direct] * 2
    assert b"hunter2" not in file.read_bytes()


@in_virtual_time
async def test_files_are_read_at_writing_and_make_the_same_request_each_time(world):
    def upload(content):
        files = {"photo": ("a.png", io.BytesIO(content), "image/png")}
        return outbox.write("POST", "/photos", data={"title": "A"}, files=files, key="k")

    outbox = world.outbox()
    assert await upload(b"\x89PNG") == await upload(b"\x89PNG")
    with pytest.raises(KeyConflictError):
        await upload(b"other")
    await outbox.flush()
    [sent] = world.server.requests
    files = {"photo": ("a.png", b"\x89PNG", "image/png")}
    headers = {"Content-Type": sent.headers["content-type"]}
    direct = httpx.Request("POST", API, data={"title": "A"}, files=files, headers=headers)
    assert sent.content == direct.read()
    await outbox.write(
        "POST", "/", data={"title": "A"}, files=files, headers=headers, key="d", attempted=True
    )
    assert await outbox.content("d") == direct.content


@in_virtual_time
async def test_an_endless_file_is_refused_at_the_limit(world):
    class Endless(io.RawIOBase):
        def read(self, _):
            return bytes(1024 * 1024)

    with pytest.raises(InvalidInputError, match="16,777,216"):
        await world.outbox().write("POST", "/photos", files={"photo": Endless()})
