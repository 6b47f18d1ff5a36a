"""Seeded calls get the same decisions from each backend as from a plain model."""

import random
from dataclasses import replace

import pytest

from outlast import Limit
from outlast.admission.contract import Ticket
from outlast.testing.conformance._admission_scene import together
from tests.admission.model import ModelAdmission
from tests.support.soak import seeds


def comparable(decision):
    wake = sorted(decision.wake, key=lambda ticket: ticket.id)
    return replace(decision, wake=wake, holders=set(decision.holders))


def some_limit(chance, span):
    cap, count = chance.choice([None, 1, 2, 5]), chance.choice([None, 1, 3, 12])
    return Limit(concurrency=cap if count else cap or 3, rate=count and f"{count}/{span}")


@pytest.mark.parametrize("seed", seeds(6))
async def test_decisions_are_those_of_the_model(new_scene, new_backend, seed):
    chance, scene, model = random.Random(seed), new_scene(new_backend), ModelAdmission()
    workers = [scene.worker() for _ in range(3)]
    span = chance.choice(["300ms", "2s", "20s"])
    woken, grants = [], 0

    def some_call():
        ticket_id, kind = str(chance.randrange(25)), chance.random()
        if kind < 0.2 and woken:
            return "acquire", woken.pop(chance.randrange(len(woken)))
        if kind < 0.5:
            return "acquire", Ticket(
                id=ticket_id,
                run_id=f"run {ticket_id}",
                priority=chance.choice([0, 0, 0, 1, -1]),
                fairness_key=chance.choice("aabcde"),
                since=scene.clock.now() - chance.choice([0, 0, 1]),
            )
        if kind < 0.85:
            return "release", ticket_id
        return "review", [each.id for each in workers if chance.random() < 0.2]

    for step in range(250):
        if step % 40 == 0:
            scene.limit = some_limit(chance, span)
        scene.clock.advance(chance.choice([0, 0, 0.000_001, 0.1, 0.1, 1, 5]))
        worker = chance.choice(workers)
        calls = [some_call() for _ in range(chance.choice([1, 1, 1, 8]))]
        # A review looks before it writes, so calls made with it may overtake it.
        calls = [call for call in calls[:-1] if call[0] != "review"] + calls[-1:]
        where = (worker, scene.name, scene.limit)
        found = await together([getattr(worker.admission, c)(*where, arg) for c, arg in calls])
        wanted = [await getattr(model, c)(*where, arg) for c, arg in calls]
        for one, other in zip(found, wanted, strict=True):
            assert comparable(one) == comparable(other), f"seed {seed}, step {step}"
            woken = [*woken, *one.wake][-5:]
            grants += one.granted
    assert grants > 10
