"""Both halves keep their promises on a disk that loses whatever was not synced."""

import time
from contextlib import closing

import httpx
import pytest

from outlast.idempotency import Answer, Request, SqliteIdempotencyStore, handle_idempotent
from outlast.idempotency.contract import RecordId
from outlast.outbox import Outbox
from outlast.testing import SimulationFailure, cut_power_everywhere
from tests.support.soak import SOAK

STATES_PER_POINT = 6 * SOAK
NOT_SYNCED = "PRAGMA synchronous = NORMAL"


def client_of(server):
    return httpx.AsyncClient(transport=httpx.MockTransport(server), base_url="http://localhost")


async def use_the_outbox(directory, ack):
    def server(request):
        ack(f"arrived {request.content.decode()}")
        return httpx.Response(201)

    async with Outbox(directory / "outbox.db", client=client_of(server)) as outbox:
        for key in ("kept", "withdrawn"):
            await outbox.write("POST", "/notes", content=key, key=key)
            ack(f"written {key}")
        ack("cancelling withdrawn")
        ack(f"{await outbox.cancel('withdrawn')} withdrawn")
        assert (await outbox.flush()).done
        ack("sent kept")


async def check_the_outbox(directory, acked):
    arrived = []

    def server(request):
        assert request.headers["idempotency-key"] == f'"{request.content.decode()}"'
        arrived.append(request.content.decode())
        return httpx.Response(201)

    options = {"client": client_of(server), "clock": lambda: time.time() + 60}
    async with Outbox(directory / "outbox.db", **options) as outbox:
        if "arrived kept" in acked:
            assert await outbox.cancel("kept") in ("in_flight", "already_sent")
        assert (await outbox.flush()).done
        sent = [item.key for item in await outbox.items("sent")]
    promised = {"kept"} if "cancelling withdrawn" in acked else {"kept", "withdrawn"}
    assert {key for key in promised if f"written {key}" in acked} <= set(sent)
    assert {key for key in sent if f"arrived {key}" not in acked} <= set(arrived)
    assert not ("cancelled withdrawn" in acked and "withdrawn" in arrived)
    assert not ("sent kept" in acked and arrived)


def cut_under_the_outbox():
    return cut_power_everywhere(use_the_outbox, check_the_outbox, states_per_point=STATES_PER_POINT)


def test_the_outbox_loses_no_write_and_no_cancel_and_forgets_no_attempt():
    assert cut_under_the_outbox().acked[-3:] == ("cancelled withdrawn", "arrived kept", "sent kept")


def test_an_outbox_that_did_not_sync_would_be_caught(monkeypatch):
    monkeypatch.setattr("outlast.outbox._file.DURABLE", NOT_SYNCED)
    with pytest.raises(SimulationFailure, match="LOST"):
        cut_under_the_outbox()


def post(store, key):
    async def handler(request):
        await request.run(lambda db: db.execute("INSERT INTO notes VALUES (?)", [key]))
        return Answer(201, body=key.encode())

    request = Request("POST", "/notes", headers=[("Idempotency-Key", key)])
    return handle_idempotent(request, handler, store=store, owner="ann")


def notes_in(db):
    return [text for (text,) in db.execute("SELECT text FROM notes ORDER BY text")]


async def make_the_table(directory):
    with closing(SqliteIdempotencyStore(directory / "app.db")) as store:
        await store.transact(lambda db: db.execute("CREATE TABLE notes (text TEXT)"))


async def serve(directory, ack):
    with closing(SqliteIdempotencyStore(directory / "app.db")) as store:
        for key in "ab":
            assert (await post(store, key)).status == 201
            ack(key)


async def check_the_server(directory, acked):
    later = time.time() + 60  # when every claim is stale
    with closing(SqliteIdempotencyStore(directory / "app.db", clock=lambda: later)) as store:
        records = {key: (await store.read(RecordId("ann", key))).record for key in "ab"}
        answered = [key for key, record in records.items() if record and record.answer]
        assert await store.transact(notes_in) == answered
        assert set(acked) <= set(answered)
        assert [(await post(store, key)).body for key in "ab"] == [b"a", b"b"]
        assert await store.transact(notes_in) == ["a", "b"]


def cut_under_the_server():
    return cut_power_everywhere(
        serve, check_the_server, setup=make_the_table, states_per_point=STATES_PER_POINT
    )


def test_an_effect_and_its_answer_are_both_there_or_both_not():
    assert cut_under_the_server().acked == ("a", "b")


def test_a_server_that_did_not_sync_would_be_caught(monkeypatch):
    monkeypatch.setattr("outlast.idempotency._sqlite.DURABLE", NOT_SYNCED)
    with pytest.raises(SimulationFailure, match="LOST"):
        cut_under_the_server()
