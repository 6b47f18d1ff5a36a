"""`assert_never_lost_never_twice` on a user's server: what it finds, and what it says."""

import asyncio
import sys
from datetime import timedelta

import httpx
import pytest
from fastapi import FastAPI

from outlast import InvalidOptionError, MissingExtraError
from outlast.idempotency import IdempotencyMiddleware, current_request
from outlast.testing import SimulationFailure, assert_never_lost_never_twice
from tests.support import forking


def post(label):
    return {"method": "POST", "url": "/notes", "content": label}


def check(handler, made, **options):
    """For a handler whose effects are in the list `made`, outside its transaction."""
    own = {"request": post, "effects": lambda _: made, "setup": lambda _: made.clear()}
    return assert_never_lost_never_twice(handler, **{**own, **options})


def appending(made, effect=lambda label: label, status=201):
    def handler(request):
        made.append(effect(request.content.decode()))
        return httpx.Response(status)

    return handler


def failure_of(*args, **options):
    with pytest.raises(SimulationFailure) as raised:
        check(*args, **options)
    return str(raised.value)


def test_an_effect_outside_the_transaction_is_found_and_shrunk_to_one_write():
    made = []
    story = failure_of(appending(made), made)
    assert story.startswith("note-1 exists 2 times.\nWhat happened:\n")
    replay = story.rpartition("replay=")[2].strip('"')
    assert replay.split()[:2] == ["write", "note-1"]
    assert ";" not in replay
    assert failure_of(appending(made), made, replay=replay) == story


async def test_a_seed_repeats_its_histories_also_inside_an_async_test():
    first, again, other = (assert_never_lost_never_twice(histories=4, seed=n) for n in (1, 1, 2))
    assert first == again != other


def test_a_killed_sender_leaves_its_claim_and_its_request_arrives_all_the_same():
    steps = "write a slow; flush 1; wait 1s; kill 1; flush 2; wait 1s; cancel a"
    events = assert_never_lost_never_twice(replay=steps).events
    assert (events["killed_with_claim"], events["cancel in_flight"]) == (1, 1)
    assert (events["answered 201 stored"], events["answered 201 replayed"]) == (1, 1)


def test_the_claim_of_a_dead_server_has_to_go_stale():
    events = assert_never_lost_never_twice(replay="write a server_dies").events
    assert events["answered 409 in-progress"] > 1


def test_an_effect_that_is_missing_or_was_never_asked_for_is_found():
    made = []
    assert failure_of(appending([]), made).startswith("note-1 is lost.")
    assert failure_of(appending(made, str.upper), made).startswith("'NOTE-1' exists, and was never")


def test_a_wrong_time_is_found_on_either_side():
    made = []

    def stamped(shift_s):
        def effect(label):
            return label, current_request().written_at + timedelta(seconds=shift_s * (label == "a"))

        return appending(made, effect)

    for clock, which in [("-1h", "writing"), ("+1h", "arrival")]:
        replay = f"clock {clock}; write a slow"
        check(stamped(0), made, replay=replay)
        story = failure_of(stamped(2), made, replay=replay)
        assert story.startswith(f"a is stored +2.000 s from its time of {which}.")


def test_a_server_that_refuses_or_raises_is_explained():
    assert "still stuck after the network has healed. The server answered 404" in failure_of(
        appending([], status=404), []
    )
    assert "last exception: ZeroDivisionError" in failure_of(lambda _: 1 / 0, [])


def test_a_fake_that_is_not_emptied_is_explained():
    made = []
    assert "Empty its fakes in setup" in failure_of(appending(made), made, setup=None)


def test_a_handler_on_a_thread_is_refused():
    api = FastAPI()
    api.post("/notes")(lambda: None)
    with pytest.raises(InvalidOptionError, match="async def"):
        check(api, [])


def with_middleware():
    api = FastAPI()
    api.add_middleware(IdempotencyMiddleware, url="memory://", owner=str)
    return api


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"handler": None}, "Give it first"),
        ({"handler": with_middleware()}, "Give the app without it"),
        ({"effects": None}, "effects is None"),
        ({"effects": lambda _: [7]}, "effects gave 7"),
        ({"setup": asyncio.sleep}, "plain function"),
        ({"request": lambda label: label}, "request gave 'note-1'"),
        ({"request": lambda label: {"path": "/"}}, "arguments of Outbox.write"),
        ({"histories": 0}, "histories is 0"),
        ({"replay": "jump 1"}, "There are: write, cancel"),
        ({"replay": "flush 4"}, 'like "flush 1"'),
        ({"replay": "cancel a"}, "no earlier write"),
        ({"replay": "write a; write a"}, "repeats a label"),
        ({"replay": "day;" * 25}, "24 days"),
    ],
)
def test_mistakes_are_explained(options, phrase):
    with pytest.raises(InvalidOptionError, match=phrase):
        check(**{"handler": appending([]), "made": [], **options})


def test_the_variable_sets_the_number_of_histories(monkeypatch):
    monkeypatch.setenv("OUTLAST_HISTORIES", "3")
    assert assert_never_lost_never_twice().histories == 3
    monkeypatch.setenv("OUTLAST_HISTORIES", "3k")
    with pytest.raises(InvalidOptionError, match="OUTLAST_HISTORIES is '3k'"):
        assert_never_lost_never_twice()


def test_without_hypothesis_a_history_can_still_be_replayed(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    assert assert_never_lost_never_twice(replay="write a").histories == 1
    with pytest.raises(MissingExtraError, match=r"outlast\[testing\]"):
        assert_never_lost_never_twice()


def test_without_httpx_the_kit_imports_and_the_network_says_what_to_install():
    program = (
        "import sys; sys.modules.update(httpx=None, hypothesis=None)\n"
        "from outlast.testing import *\n"
        "SimulatedNetwork(print)"
    )
    assert forking.run([sys.executable, "-c", program]).stderr.endswith('"outlast[http]"\n')
