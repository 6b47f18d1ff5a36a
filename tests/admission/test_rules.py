"""What the shared rules cost and keep, and how they meet clocks, threads and damage."""

import asyncio
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from outlast import Limit, StoreError
from outlast.admission import DatabaseAdmission, MemoryAdmission
from outlast.admission.contract import OFFER_S, Ticket
from outlast.admission.rules import Gate
from outlast.admission.sorted_notes import SortedNotes
from outlast.testing.conformance._admission_scene import together, woken


class CountedNotes(SortedNotes):
    touched = 0

    def get(self, topic, keys):
        self.touched += len(keys)
        return super().get(topic, keys)

    def scan(self, topic, start, stop, limit):
        found = super().scan(topic, start, stop, limit)
        self.touched += 1 + len(found)
        return found

    def set(self, key, body):
        self.touched += 1
        super().set(key, body)


class Bench:
    def __init__(self, limit):
        self.notes, self.limit, self.now = CountedNotes(), limit, 1_000.0

    @property
    def gate(self):
        return Gate(self.notes, self.now, "name", self.limit, "worker")

    def acquire(self, number, key=""):
        ticket = Ticket(id=str(number), run_id="run", fairness_key=str(key), since=self.now)
        return self.gate.acquire(ticket)

    def pass_through(self, number, key=""):
        assert self.acquire(number, key).granted
        self.gate.release(str(number))

    def cost(self, call):
        self.notes.touched = 0
        call()
        return self.notes.touched


@pytest.mark.parametrize("keys", [1, 1_000_000])
def test_a_call_touches_as_many_notes_in_a_long_line_as_in_a_short_one(keys):
    def costs(waiters):
        bench = Bench(Limit(concurrency=1, rate="1000000/day"))
        for number in range(waiters):
            bench.acquire(number, number % keys)
        calls = [
            lambda: bench.acquire(waiters, waiters % keys),
            lambda: bench.gate.release("5"),
            lambda: bench.gate.release("0"),
            lambda: bench.acquire(1, 1 % keys),
            lambda: bench.gate.review(()),
        ]
        return [bench.cost(call) for call in calls]

    assert costs(3_000) == costs(10)
    assert costs(10)[-1] == 1


def test_a_full_window_costs_the_same_whatever_its_size():
    def costs(count):
        bench = Bench(Limit(rate=f"{count}/day"))
        for number in range(count):
            bench.pass_through(number)
        return bench.cost(lambda: bench.acquire("late")), bench.cost(lambda: bench.gate.review(()))

    assert costs(2_000) == costs(2)
    assert costs(2)[-1] == 1


def test_one_call_wakes_a_bounded_number_and_says_that_there_are_more():
    bench = Bench(Limit(concurrency=1))
    for number in range(351):
        bench.acquire(number)
    bench.limit = Limit(concurrency=1_000)
    offered = [bench.gate.review(()) for _ in range(4)]
    assert [len(each.wake) for each in offered] == [100, 100, 100, 50]
    assert [each.next_at for each in offered] == [bench.now] * 3 + [None]
    bench.now += OFFER_S
    lapsed = [bench.gate.review(()) for _ in range(4)]
    assert [len(each.wake) for each in lapsed] == [100, 100, 100, 50]
    assert [each.lapses_at for each in lapsed] == [bench.now] * 3 + [None]


def test_a_gone_worker_is_named_until_all_of_its_places_are_free():
    bench = Bench(Limit(concurrency=2_000))
    for number in range(1_001):
        bench.acquire(number)
    assert bench.gate.review(["worker"]).holders == {"worker"}
    assert bench.gate.review(["worker"]).holders == set()


def test_idle_keys_are_forgotten_from_the_oldest_on():
    bench = Bench(Limit(concurrency=1))
    for number in range(3_000):
        bench.pass_through(number, key=number)
    assert len(bench.notes.bodies) < 2 * 1_040
    bench.acquire("holder")
    bench.acquire("remembered", key=2_010)
    bench.acquire("forgotten", key=1_900)
    bench.acquire("new", key="new")
    assert woken(bench.gate.release("holder")) == ["forgotten"]
    assert woken(bench.gate.release("forgotten")) == ["new"]


def test_old_grants_are_forgotten_and_the_window_stays_exact():
    bench, chance, grants = Bench(Limit(rate="150/100s")), random.Random(1), []
    for number in range(3_000):
        bench.now += chance.choice([0, 0, 1]) if number % 1_000 < 600 else 3
        has_slot = len(grants) < 150 or grants[-150] <= bench.now - 100
        assert bench.acquire(number).granted == has_slot
        bench.gate.release(str(number))
        grants += [bench.now] * has_slot
        assert len(bench.notes.bodies) < 2 * 150 + 70


def test_reviews_clear_the_grants_of_a_limit_that_has_gone_quiet():
    bench = Bench(Limit(rate="1000000/day"))
    for number in range(1_000):
        bench.pass_through(number)
    bench.now += 86_400
    costs = [bench.cost(lambda: bench.gate.review(())) for _ in range(3)]
    assert len(bench.notes.bodies) < 5
    assert costs[-1] == 1


def test_a_lagging_clock_neither_loses_an_offer_nor_dates_it_early():
    bench = Bench(Limit(rate="1/10s"))
    for ticket_id in "abc":
        bench.acquire(ticket_id)
    bench.now = 1_010
    assert woken(bench.gate.review(())) == ["b"]
    bench.now = 1_008
    decision = bench.acquire("b")
    assert (decision.granted, decision.next_at) == (True, 1_020)


def test_sorted_notes_scan_as_a_sorted_dict_would():
    notes, plain, chance = SortedNotes(), {}, random.Random(2)
    for step in range(16_000):
        key = f"{chance.randrange(4_000):04}"
        if step < 6_000:
            plain[key] = str(step)
            notes.put("", key, str(step))
        else:
            doomed = [key, f"{step % 4_000:04}"]
            for each in doomed:
                plain.pop(each, None)
            notes.remove("", doomed)
        if step % 100 == 0:
            stop, limit = f"{chance.randrange(5_000):04}", chance.choice([1, 700, 5_000])
            wanted = sorted(item for item in plain.items() if key <= item[0] < stop)[:limit]
            assert notes.scan("", key, stop, limit) == wanted


async def test_memory_is_shared_by_engines_on_several_threads(new_scene):
    shared = MemoryAdmission()
    scene = new_scene(lambda: shared)
    scene.limit = Limit(rate="500/day")

    async def ask(worker):
        return [(await worker.acquire(f"{worker.id} {n}")).granted for n in range(250)]

    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(0.000_01)
    try:
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(asyncio.run, [ask(scene.worker()) for _ in range(4)]))
    finally:
        sys.setswitchinterval(interval_s)
    assert sum(map(sum, answers)) == 500


async def test_memory_keeps_nothing_of_a_call_that_fails_midway(new_scene):
    shared = MemoryAdmission()
    scene = new_scene(lambda: shared)
    worker = scene.worker()
    with pytest.raises(TypeError):
        await worker.acquire(replace(scene.ticket("bad"), run_id=object(), fairness_key="k"))
    await worker.takes("holder")
    await worker.waits("first", fairness_key="k")
    await worker.waits("second", fairness_key="other")
    await worker.serves("holder", "first", "second")


async def test_places_and_waiters_in_the_database_outlive_the_backend(new_scene):
    scene = new_scene(DatabaseAdmission)
    before = scene.worker()
    await together([before.acquire("a"), before.acquire("b")])
    await before.admission.close()
    await scene.worker().reviews(before, waking=["b"])


async def test_a_damaged_tally_in_the_database_is_reported(new_scene):
    worker = new_scene(DatabaseAdmission).worker()
    await worker.edit(lambda desk: desk.notes.put("limit/the limit", "#", "{"))
    with pytest.raises(StoreError, match=r"the limit.* damaged"):
        await worker.review()
