"""A run's record reads as a story, survives a file, and is refused clearly when damaged."""

import contextlib
import json
from pathlib import Path

import pytest

from outlast import Engine, HistoryError, current_step
from outlast._model.detail import blocked_detail, read_detail, waiting_detail
from outlast._model.history import parse_run_history
from tests.support.waiting import until


def charge(total):
    if current_step().attempt == 1:
        raise ConnectionError("reset\x1b[2J\nby peer")
    return total, 'é\t,\t"value":'


async def shop(ctx, total: int):
    ctx.patched("v2")
    await ctx.step(charge, total, attempts=2, backoff=0)
    with contextlib.suppress(TimeoutError):
        await ctx.wait_for_signal("never", timeout=0)
    raise ValueError(await ctx.wait_for_signal("reason", str))


@pytest.fixture
async def history():
    async with Engine("memory://", workflows=[shop]) as engine:
        run = await engine.start(shop, 10, id="r")

        async def asks_for_a_reason():
            return any(wait.name == "reason" for wait in (await engine.get_run("r")).waiting_for)

        await until(asks_for_a_reason)
        await run.signal("reason", 404)
        await run.signal("reason", "lost")
        await engine.wait_for_run("r")
        return await engine.get_history("r")


def test_the_timeline_tells_the_run_in_lines_that_cannot_steer_a_terminal(history):
    lines = [item.text.partition(" until ")[0] for item in history.timeline()]
    assert lines == [
        "started",
        'took the patch "v2"',
        "step 1 charge(total=10)",
        r"step 1 charge failed on attempt 1, to be retried: ConnectionError: reset\x1b[2J by peer",
        r'step 1 charge returned {"$tuple":[10,"é\t,\t\"value\":"]}',
        'wait 2 for the signal "never"',
        "wait 2 never timed out",
        'wait 3 for the signal "reason"',
        'signal "reason" came with 404',
        'rejected the signal "reason": The stored value does not fit str: it is of type int.',
        'signal "reason" came with "lost"',
        "failed: ValueError: lost",
    ]


def test_a_step_shows_its_last_attempt(history):
    (step,) = history.steps()
    assert (step.name, step.status, step.attempts, step.error) == ("charge", "completed", 2, None)
    assert (step.arguments, step.output) == ("total=10", (10, 'é\t,\t"value":'))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_history_comes_back_from_a_file_as_it_was(history, encoding):
    text = history.to_json()
    assert parse_run_history(text.replace("\n", "\r\n").encode(encoding)).to_json() == text


@pytest.mark.parametrize(
    ("damage", "explanation"),
    [
        (lambda it: it.pop("format"), "not an Outlast history"),
        (lambda it: it.update(format_version=2), "from a newer Outlast"),
        (lambda it: it.update(status="odd"), "damaged"),
        (lambda it: it.pop("input"), 'lacks "input"'),
        (lambda it: it["journal"].pop(0), 'one "started" entry'),
        (lambda it: it["journal"].append(7), "position 14 .* not an object"),
        (lambda it: it["journal"][0]["data"].pop("seed"), 'lacks its "seed"'),
        (lambda it: it["journal"][0].update(at=1e300), "malformed field 'at'"),
        (lambda it: it["journal"][2].update(kind="dance"), "unknown kind 'dance'"),
        (lambda it: it["journal"][2].update(n="1"), "malformed field 'n'"),
        (lambda it: it["journal"][2].pop("n"), "wrong fields"),
        (lambda it: it["mail"].append(it["journal"][2]), "not an event"),
    ],
)
def test_damage_to_a_history_is_named(history, damage, explanation):
    damage(document := json.loads(history.to_json()))
    with pytest.raises(HistoryError, match=explanation):
        parse_run_history(json.dumps(document))


def test_a_runs_detail_comes_back_without_the_waits_of_a_newer_version():
    detail = read_detail(waiting_detail([("signal", "go", 0.0), ("unheard of", None, None)]))
    assert list(map(str, detail.waits)) == ['the signal "go" until 1970-01-01 00:00:00 UTC']
    assert read_detail(blocked_detail("why", 5.0)).blocked_reason == "why"


@pytest.mark.parametrize("text", ["{", "[]", '{"waits":[["timer",null,1e300]]}', '{"error":1}'])
def test_a_damaged_detail_reads_as_an_error_and_raises_none(text):
    assert read_detail(text).error.type == "HistoryError"


@pytest.mark.parametrize("kind", [str, Path])
def test_a_path_in_place_of_a_history_is_told_to_read_the_file(kind):
    with pytest.raises(HistoryError, match=r"read_bytes\(\)"):
        parse_run_history(kind("histories/order-42.json"))
