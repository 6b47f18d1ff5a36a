"""The table of answers, the pauses, and what is kept of an answer."""

import asyncio
import errno

import httpx
import pytest

from outlast import Backoff
from tests.outbox.support import (
    API,
    DAY,
    in_virtual_time,
    jitter,
    slowly,
    write,
)

STORED, REPLAYED = {"Idempotent-Stored": "true"}, {"Idempotent-Replayed": "true"}
IN_PROGRESS = {"Idempotent-In-Progress": "true", "Retry-After": "2"}


async def after_one_try(world, answer, **options):
    world.server.answer, outbox = answer, world.outbox(**options)
    await write(outbox, "k")
    await outbox.flush()
    return await outbox.get("k")


async def pauses(world, outbox, tries):
    found = []
    for _ in range(tries):
        await outbox.flush()
        found.append((await outbox.get("k")).due_at - world.now())
        await asyncio.sleep(found[-1])
    return found


@pytest.mark.parametrize(
    ("statuses", "headers", "state", "attempts"),
    [
        ((200, 201, 204, 299, 410), {}, "sent", 0),
        ((302, 303), STORED, "sent", 0),
        ((303,), REPLAYED, "sent", 0),
        ((409,), IN_PROGRESS, "waiting", 0),
        ((409,), {"Retry-After": "2"}, "waiting", 0),
        ((301, 304, 307, 401, 403, 408, 425, 429, 500, 503), {}, "waiting", 1),
        ((400, 404, 409, 413, 422), {}, "stuck", 1),
        ((409,), {**REPLAYED, "Retry-After": "2"}, "stuck", 1),
    ],
)
@in_virtual_time
async def test_the_table_of_answers(world, statuses, headers, state, attempts):
    world.server.answer = lambda request: httpx.Response(int(request.content[1:4]), headers=headers)
    outbox = world.outbox()
    await write(outbox, *map(str, statuses))
    await outbox.flush()
    found = [(each.answer.status, each.state, each.attempts) for each in await outbox.items(state)]
    assert found == [(status, state, attempts) for status in statuses]


@in_virtual_time
async def test_a_redirect_is_not_followed_even_by_a_client_that_would(world):
    moved = httpx.Response(307, headers={"Location": "https://elsewhere.test/"})
    item = await after_one_try(world, moved, client=world.server.client(follow_redirects=True))
    assert len(world.server.requests) == 1
    assert "redirect" in item.reason


@in_virtual_time
async def test_pauses_double_until_the_attempts_run_out_and_retry_gives_them_back(world):
    world.server.answer = httpx.Response(500, text="on\nfire \x1b[2J")
    outbox = world.outbox(attempts=5, backoff=Backoff(1, maximum=5))
    await write(outbox, "k")
    assert await pauses(world, outbox, 4) == [1, 2, 4, 5]
    assert (await outbox.flush()).stuck == 1
    reason = (await outbox.get("k")).reason
    assert reason == r"Attempt 5 was the last. The server answered 500: on fire \x1b[2J"
    assert await outbox.retry("k") == "released"
    assert await pauses(world, outbox, 2) == [1, 2]
    assert world.server.keys == ["k"] * 7


@pytest.mark.parametrize(
    ("backoff", "expected"), [("7s", [7, 7, 7]), (Backoff(2, factor=3, maximum=10), [2, 6, 10])]
)
@in_virtual_time
async def test_backoff_means_what_it_does_for_a_step(world, backoff, expected):
    world.server.answer, outbox = 503, world.outbox(backoff=backoff)
    await write(outbox, "k")
    assert await pauses(world, outbox, 3) == expected


@in_virtual_time
async def test_jitter_shortens_a_pause_by_up_to_a_quarter(world):
    item = await after_one_try(world, 500, _chance=jitter(1))
    assert item.due_at - world.now() == 0.75


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "Sun, 17 Mar 2030 17:48:40 GMT"}, 120),
        ({"Retry-After": "Sun Mar 17 17:48:40 2030"}, 120),
        ({"Retry-After": "1 Jan 2001 00:02:00 GMT", "Date": "1 Jan 2001 00:00:00 GMT"}, 120),
        ({"Retry-After": "9" * 5000}, 3600),
        ({"Retry-After": "Fri, 31 Dec 9999 23:59:59 GMT"}, 3600),
        *(({"Retry-After": text}, 1) for text in ("0", "-5", "nan", "", "1 Jan 2001 00:00 GMT")),
    ],
)
@in_virtual_time
async def test_retry_after_is_honoured_within_bounds(world, headers, seconds):
    item = await after_one_try(world, httpx.Response(429, headers=headers))
    assert item.due_at - world.now() == seconds


@in_virtual_time
async def test_a_request_in_progress_is_asked_about_as_often_as_the_server_says(world):
    world.server.answer, outbox = httpx.Response(409, headers=IN_PROGRESS), world.outbox(attempts=1)
    await write(outbox, "k")
    assert await pauses(world, outbox, 4) == [2] * 4


@pytest.mark.parametrize(
    "answer", [httpx.ConnectError(""), httpx.Response(409, headers={"Retry-After": "0"})]
)
@in_virtual_time
async def test_what_costs_no_attempt_backs_off_and_ends_after_a_day(world, answer):
    world.server.answer, outbox = answer, world.outbox(attempts=1)
    await write(outbox, "k")
    assert await pauses(world, outbox, 3) == [1, 2, 4]
    for _ in range(24):
        assert (await outbox.flush()).waiting == 1
        await asyncio.sleep(3600)
    assert (await outbox.flush()).stuck == 1
    assert "Nothing has changed for 1d" in (await outbox.get("k")).reason


@in_virtual_time
async def test_an_answer_ends_the_silence(world):
    outbox = world.outbox()
    await write(outbox, "k")
    for world.server.answer in [*(silence := [httpx.ReadTimeout("")] * 20), 503, *silence]:
        assert (await outbox.flush()).waiting == 1
        await asyncio.sleep(3600)


@in_virtual_time
async def test_silence_is_explained_by_its_cause(world):
    error = httpx.ConnectError("failed")
    error.__cause__ = OSError(errno.ECONNREFUSED, "anything")
    item = await after_one_try(world, error)
    assert item.reason == "No answer: ConnectError (Connection refused)."


@in_virtual_time
async def test_a_request_that_hangs_is_given_up_at_the_timeout(world):
    item = await after_one_try(world, slowly(DAY), timeout="1m")
    assert (item.state, item.reason) == ("waiting", "No answer: TimeoutError.")


@in_virtual_time
async def test_a_status_that_a_hook_raises_is_still_the_answer(world):
    async def check(response):
        response.raise_for_status()

    client = world.server.client(event_hooks={"response": [check]})
    item = await after_one_try(world, 422, client=client)
    assert (item.state, item.answer.status) == ("stuck", 422)


@in_virtual_time
async def test_the_status_of_a_request_for_a_token_is_not_the_answer(world):
    def log_in(_):
        httpx.Response(410, request=httpx.Request("POST", "https://login.test")).raise_for_status()

    item = await after_one_try(world, 201, client=world.server.client(auth=log_in))
    assert (item.state, item.reason) == ("waiting", "No answer: HTTPStatusError.")


@pytest.mark.parametrize(("status", "kept"), [(200, 1024 * 1024), (500, 16 * 1024)])
@in_virtual_time
async def test_an_endless_answer_is_cut(world, status, kept):
    async def endless():
        while True:
            yield bytes(100_000)

    answer = (await after_one_try(world, httpx.Response(status, content=endless()))).answer
    assert (len(answer.content), answer.truncated) == (kept, True)


@in_virtual_time
async def test_a_success_that_breaks_off_is_sent(world):
    async def broken():
        yield b"half"
        raise httpx.ReadError("")

    item = await after_one_try(world, httpx.Response(201, content=broken()))
    assert (item.state, item.answer.text, item.answer.truncated) == ("sent", "half", True)


@in_virtual_time
async def test_the_answer_can_be_read_until_the_item_is_pruned(world):
    await after_one_try(world, httpx.Response(201, json={"id": 7}, headers={"Location": "/7"}))
    outbox = world.outbox()
    await asyncio.sleep(7 * DAY - 1)
    await outbox.flush()
    answer = (await outbox.get("k")).answer
    assert (answer.json(), answer.headers["location"], answer.truncated) == ({"id": 7}, "/7", False)
    await asyncio.sleep(1)
    await outbox.flush()
    assert (await outbox.get("k"), await outbox.content("k")) == (None, None)


@in_virtual_time
async def test_the_answer_to_a_login_is_not_taken_for_the_items(world):
    class LogsInForNextTime(httpx.Auth):
        def auth_flow(self, request):
            if (yield request).status_code == 401:
                yield httpx.Request("POST", f"{API}/login")

    token = httpx.Response(200, json={"token": "hunter2"})
    world.server.answer = lambda request: token if "login" in request.url.path else 401
    outbox = world.outbox(client=world.server.client(auth=LogsInForNextTime()))
    await write(outbox, "k")
    assert (await outbox.flush()).waiting == 1
    assert (await outbox.get("k")).answer is None


@in_virtual_time
async def test_a_cancellation_inside_the_client_is_no_answer(world):
    async def give_up(_):
        raise asyncio.CancelledError

    world.server.answer, outbox = give_up, world.outbox()
    await write(outbox, "k")
    await outbox.flush()
    assert (await outbox.get("k")).reason == "No answer: CancelledError."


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
