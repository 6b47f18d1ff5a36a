"""Each release's outbox, idempotency records, blobs, history and saved test steps still serve."""

import contextlib
import json
import sys

import httpx
import pytest

from outlast.blobs import SqliteBlobStore
from outlast.idempotency import PostgresIdempotencyStore, SqliteIdempotencyStore
from outlast.outbox import Outbox, State
from outlast.testing import MutableClock, Resumable, assert_replayable, parse_run_history
from tests.releases import contents, shop


async def test_the_outbox_sends_what_was_left_in_it(release):
    clock, received = MutableClock(shop.MADE_AT), {}

    def server(request):
        key = json.loads(request.headers["idempotency-key"])
        assert (key not in received, request.content) == (True, key.encode())
        received[key] = request
        return httpx.Response(200)

    network = httpx.MockTransport(server)
    async with (
        httpx.AsyncClient(base_url="https://api.example", transport=network) as client,
        Outbox(release / "outbox.db", client=client, clock=clock.now) as outbox,
    ):
        assert {state: [item.key for item in await outbox.items(state)] for state in State} == {
            "waiting": ["paused", "behind", "waiting"],
            "sending": ["sending"],
            "sent": ["sent"],
            "stuck": ["old", "refused"],
        }
        again = await outbox.write("POST", "/sent", content=b"sent", key="sent")
        assert (again.answer.status, again.answer.json()) == (201, {"path": "/sent"})
        assert (await outbox.get("paused")).attempts == 1
        assert await outbox.cancel("paused") == "in_flight"
        assert await outbox.retry("old") == "needs_approval"
        assert await outbox.approve("old") == await outbox.retry("refused") == "released"
        clock.advance("1h")
        assert (await outbox.flush()).done

    assert set(received) == {"old", "refused", "paused", "behind", "sending", "waiting"}
    assert [key for key in received if key in ("paused", "behind")] == ["paused", "behind"]
    last = received["waiting"]
    assert (last.url, last.headers["x-shop"]) == ("https://api.example/waiting?q=%C3%A9", "7")
    assert last.headers["written-at"].startswith("2020-01-01T00:30:00")


async def test_copies_of_old_requests_get_what_was_stored(backend, release, request):
    clock, handled = MutableClock(shop.MADE_AT + 3600), []
    if backend == "sqlite":
        store = SqliteIdempotencyStore(release / "requests.db", clock=clock.now)
    else:
        store = PostgresIdempotencyStore(request.getfixturevalue("restored_url"), clock=clock.now)

    async def handler(request):
        handled.append(request.key)
        return await shop.create_note(request)

    with contextlib.closing(store):
        answer = await shop.post(store, "stored", handler)
        assert (answer.status, answer.body) == (201, b"\x00\xff\r\n")
        assert ("location", "/notes/stored") in answer.headers
        assert (await shop.post(store, "stored", handler, b"another")).status == 422
        assert (await shop.post(store, "gone", handler)).status == 410
        assert (await shop.post(store, "claimed", handler)).status == 201
    assert handled == ["claimed"]


async def test_a_blob_in_sqlite_is_read(release):
    async with SqliteBlobStore(release / "blobs.db") as blobs:
        assert await blobs.read("large") == shop.LARGE.encode()


async def test_an_exported_history_replays(original):
    history = parse_run_history((original / "history.json").read_bytes())
    steps = [(step.name, step.status) for step in history.steps()]
    assert steps == [("act", "completed"), ("ship", "failed"), ("take_back", "completed")]
    await assert_replayable(shop.saga, history)


@pytest.mark.parametrize("resume", [True, False])
def test_a_saved_step_is_skipped_or_rolled_back(release, resume, capsys):
    (release / ".outlast").mkdir()
    (release / "resume").rename(release / ".outlast" / "resume")
    with Resumable("long", resume=resume, root=release) as resumable:
        assert shop.long_test(resumable) == shop.ORDER

    # To another Python, the step's code has changed.
    made_by = json.loads((release / contents.MANIFEST).read_bytes())["python"]
    skips = resume and tuple(made_by) == sys.version_info[:2]
    assert capsys.readouterr().out == ("" if skips else "deleted 42 9.50\ncreated 42\n")
