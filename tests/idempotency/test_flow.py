"""`handle_idempotent`: the table of cases, the limits, and the headers."""

import asyncio
import json
import threading
from datetime import UTC, datetime

import pytest

from outlast import InvalidOptionError
from outlast.idempotency import (
    Answer,
    HandlerError,
    Request,
    current_request,
)
from tests.idempotency.support import (
    Held,
    add_note,
    answering,
    marks,
    notes,
    post,
)


async def test_a_copy_gets_the_stored_answer_whether_its_key_is_quoted_or_bare(memory):
    first, copy = await post(memory, key="a\\b"), await post(memory, key=' "a\\\\b";v=1')
    assert (marks(first), marks(copy), copy.body) == ("201 stored", "201 replayed", b"made")
    assert await notes(memory) == ["hi"]


@pytest.mark.parametrize(
    "change", [{"body": b"x"}, {"path": "/other"}, {"query": "a=1"}, {"method": "PUT"}]
)
async def test_one_key_with_another_body_or_route_is_refused(memory, change):
    await post(memory)
    refusal = await post(memory, request=change)
    assert marks(refusal) == "422"
    assert ("content-type", "application/problem+json") in refusal.headers
    assert json.loads(refusal.body)["status"] == 422
    assert await notes(memory) == ["hi"]


async def test_every_refusal_is_a_problem_in_json(memory):
    held = Held(writes_first=False)
    first = await held.start(memory, key="held")
    cases = {400: {"key": ""}, 401: {"owner": None}, 409: {"key": "held", "wait": 0}}
    cases |= {413: {"request": {"body": b"12"}, "max_body_bytes": 1}, 500: {"max_answer_bytes": 1}}
    for status, options in cases.items():
        refusal = await post(memory, **options)
        assert ("content-type", "application/problem+json") in refusal.headers
        assert refusal.status == json.loads(refusal.body)["status"] == status
    held.go.set()
    await first


async def test_one_key_of_another_user_is_separate(memory):
    assert [marks(await post(memory, owner=each)) for each in ("ann", 7)] == ["201 stored"] * 2


async def test_malformed_keys_and_owners_are_refused(memory):
    for key in ("", '""', '"open', "a b", "a,b", '"a","b"', "\xe9", '"a\\n"', "a\n", "k" * 256):
        assert marks(await post(memory, key=key)) == "400", key
    assert marks(await post(memory, headers=[("idempotency-key", "second")])) == "400"
    assert marks(await post(memory, key=None, required=True)) == "400"
    for owner, status in [("", "400"), ("o" * 256, "400"), ("a\0", "400"), (None, "401")]:
        assert marks(await post(memory, owner=owner)) == status
    with pytest.raises(InvalidOptionError, match="The owner is a object"):
        await post(memory, owner=object())
    assert await notes(memory) == []
    assert marks(await post(memory, key="k" * 255, owner="o" * 255)) == "201 stored"


async def test_without_a_key_or_with_a_safe_method_the_handler_runs_each_time(memory):
    for _ in range(2):
        assert marks(await post(memory, key=None)) == "201"
        assert marks(await post(memory, key="a b", request={"method": "GET"})) == "201"
    await post(memory, answering(Answer(400)), key=None)
    assert len(await notes(memory)) == 4


async def test_a_key_is_free_again_after_its_retention(memory, clock):
    await post(memory, retention="1 day")
    clock.advance(86_399)
    assert marks(await post(memory)) == "201 replayed"
    clock.advance(1)
    assert marks(await post(memory, request={"body": b"new"})) == "201 stored"


async def test_an_error_or_an_exception_rolls_back_and_frees_the_key(memory):
    async def crash(request):
        await request.run(add_note)
        raise ZeroDivisionError

    passed_on = Answer(409, [("Idempotent-In-Progress", "true")])
    assert marks(await post(memory, answering(passed_on))) == "409"
    with pytest.raises(ZeroDivisionError):
        await post(memory, crash)
    assert await notes(memory) == []
    assert marks(await post(memory, wait=0)) == "201 stored"


async def test_an_error_that_the_user_stores_commits_and_is_replayed(memory):
    declined = answering(Answer(402))
    assert marks(await post(memory, declined, store_if=lambda code: code < 500)) == "402 stored"
    assert marks(await post(memory)) == "402 replayed"
    assert await notes(memory) == ["hi"]


async def test_a_copy_in_progress_gets_409_unless_the_answer_comes_while_it_waits(memory):
    held = Held(writes_first=True)
    first = await held.start(memory)
    early = await post(memory, wait="10ms")
    assert (marks(early), dict(early.headers)["retry-after"]) == ("409 in-progress", "1")
    patient = asyncio.create_task(post(memory, wait=60))
    await asyncio.sleep(0)
    held.go.set()
    assert (marks(await first), marks(await patient)) == ("201 stored", "201 replayed")


@pytest.mark.parametrize("shift_s", [601, -601])
async def test_a_stale_claim_is_taken_over_and_its_holder_told_to_ask_again(memory, clock, shift_s):
    held = Held(writes_first=False)
    old = await held.start(memory, lease=600)
    clock.set(clock.now() + shift_s)
    assert marks(await post(memory, request={"body": b"x"})) == "422"
    assert marks(await post(memory)) == "201 stored"
    held.go.set()
    assert marks(await old) == "409 in-progress"
    assert await notes(memory) == ["hi"]


async def test_an_old_holder_neither_completes_nor_frees_its_successors_claim(memory, clock):
    old, new = Held(writes_first=False), Held(writes_first=False)
    first = await old.start(memory, lease=600)
    clock.advance(601)
    second = await new.start(memory)
    old.go.set()
    assert marks(await first) == "409 in-progress"
    new.go.set()
    assert marks(await second) == "201 stored"
    assert await notes(memory) == ["held"]


async def test_a_cancelled_request_rolls_back_and_frees_its_key(store):
    task = await Held(writes_first=True).start(store)
    task.cancel()
    await asyncio.wait([task])
    assert marks(await post(store, wait=0)) == "201 stored"
    assert await notes(store) == ["hi"]


async def test_cancelled_at_any_point_a_request_has_one_effect_after_its_retry(memory):
    for turns in range(12):
        task = asyncio.create_task(post(memory, key=str(turns)))
        for _ in range(turns):
            await asyncio.sleep(0)
        while task.cancel():  # again and again, as anyio does
            await asyncio.sleep(0)
        assert (await post(memory, key=str(turns), wait=20)).status == 201
    assert not task.cancelled(), "the last round should have outlasted the request"
    assert len(await notes(memory)) == 12


async def test_a_deleted_thing_answers_410(memory):
    async def create(request):
        request.created("notes/1")
        with pytest.raises(HandlerError, match="already created"):
            request.created("notes/2")
        return Answer(201)

    def delete(status):
        async def handler(request):
            request.deleted("notes/1")
            return Answer(status)

        return post(memory, handler, key=None)

    await post(memory, create)
    await delete(403)
    assert marks(await post(memory)) == "201 replayed"
    await delete(204)
    assert marks(await post(memory)) == "410"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("2023-11-15T00:13:19.5+02:00", 1_699_999_999.5),
        ("2016-12-31t23:59:60z", 1_483_228_799),
        *[
            (unusable, 1_700_000_000)
            for unusable in (
                *("2023-11-14T22:13:21Z", "2020-01-01T00:00:00", "yesterday", ""),
                *("2020-13-01T00:00:00Z", "0001-01-01T00:00:00+14:00"),
            )
        ],
    ],
)
async def test_written_at_reaches_the_handler_clamped_to_arrival(memory, header, seconds):
    async def handler(_):
        return Answer(200, body=current_request().written_at.isoformat().encode())

    for key in ("k", None):
        answer = await post(memory, handler, key, headers=[("Written-At", header)])
        assert answer.body.decode() == datetime.fromtimestamp(seconds, UTC).isoformat()


async def test_cookies_and_hop_by_hop_headers_are_sent_once_and_not_stored(memory):
    kept = [("Link", "a"), ("Link", "b")]
    once = [("Set-Cookie", "s=1"), ("Connection", "X-Hop"), ("x-hop", "1"), ("Keep-Alive", "5")]
    first = await post(memory, answering(Answer(303, kept + once)))
    assert list(first.headers) == [*kept, *once, ("idempotent-stored", "true")]
    assert list((await post(memory)).headers) == [*kept, ("idempotent-replayed", "true")]


async def test_bodies_and_answers_may_reach_their_limits_but_not_pass_them(memory):
    assert marks(await post(memory, request={"body": b"12345"}, max_body_bytes=4)) == "413"
    assert marks(await post(memory, max_answer_bytes=3)) == "500"
    assert await notes(memory) == []
    full = post(memory, request={"body": b"1234"}, max_body_bytes=4, max_answer_bytes=4, wait=0)
    assert marks(await full) == "201 stored"


async def test_on_the_memory_store_the_flow_starts_no_thread(memory, monkeypatch):
    monkeypatch.delattr(threading.Thread, "start")
    answers = await asyncio.gather(*(post(memory) for _ in range(3)))
    monkeypatch.undo()
    assert list(map(marks, answers)) == ["201 stored", "201 replayed", "201 replayed"]


def test_no_repr_shows_what_may_hold_a_credential():
    parts = {"headers": [("cookie", "hunter2")], "body": b"hunter2"}
    shown = repr([Request("POST", "/login", "token=hunter2", **parts), Answer(201, **parts)])
    assert shown == "[Request(method='POST', path='/login'), Answer(status=201)]"


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_that_moves_the_request_is_stored_only_with_work(memory, status):
    async def only_redirect(_):
        return Answer(status)

    idle = await post(memory, only_redirect, store_if=lambda _: True)
    assert marks(idle) == (f"{status} stored" if status in (302, 303) else str(status))
    assert marks(await post(memory, answering(Answer(status)), "other")) == f"{status} stored"


async def test_store_if_cannot_undo_the_work_of_an_answer_that_reports_success(memory):
    for key, status in [("a", 201), ("b", 303), (None, 200)]:
        await post(memory, answering(Answer(status)), key, store_if=lambda code: code == 402)
    assert await notes(memory) == ["hi"] * 3
