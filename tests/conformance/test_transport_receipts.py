"""Deliberately broken transports, and the properties of both kits that each one fails."""

import asyncio
import dataclasses
import selectors

import pytest

from outlast.testing import _transport_kit, assert_transport_conformance
from outlast.testing.conformance import RunDispatchConformance, assert_mid_turn_child_wake
from outlast.transports import MemoryTransport
from outlast.transports.contract import Queue
from tests.conformance.receipts import check_receipts, failed_properties


class SkippingSelector(selectors.DefaultSelector):
    skipped_s = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "nothing can wake this loop"
        self.skipped_s += timeout
        return super().select(0)


class SkippingLoop(asyncio.SelectorEventLoop):
    """Its time jumps whenever it is idle, so a wait in vain is quick and load changes nothing."""

    def __init__(self):
        self.skipping = SkippingSelector()
        super().__init__(self.skipping)

    def time(self):
        return self.skipping.skipped_s


@pytest.fixture(autouse=True)
def _skipping_loops(monkeypatch):
    monkeypatch.setattr(asyncio, "new_event_loop", SkippingLoop)


def run(coroutine):
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        runner.run(coroutine)


class Sound(Queue):
    """A memory queue, for the others to break. All of one transport share `memory`."""

    def __init__(self, connect, memory, namespace, kind):
        self.memory = memory
        self.kind = kind
        self.real = connect(*self.place(namespace, kind))

    def place(self, namespace, kind):
        return namespace, kind

    async def enqueue(self, dispatches):
        await self.real.enqueue(dispatches)

    async def take(self, lanes, limit):
        return await self.real.take(lanes, limit)

    async def wait(self):
        await self.real.wait()

    async def close(self):
        await self.real.close()


def transport_of(queue_class):
    class Broken(MemoryTransport):
        def __init__(self):
            super().__init__()
            self.memory = {}

        def connect(self, namespace, kind, consumer):
            def connect(*place):
                return MemoryTransport.connect(self, *place, consumer)

            return queue_class(connect, self.memory, namespace, kind)

    return Broken()


class WakesNobody(Sound):
    """Wakes no consumer"""

    async def wait(self):
        await asyncio.Event().wait()


class OncePerId(Sound):
    """Drops an id that it has seen before"""

    async def enqueue(self, dispatches):
        new = [each for each in dispatches if (self.kind, each.id) not in self.memory]
        self.memory.update({(self.kind, each.id): True for each in new})
        await super().enqueue(new)


class OnceUntilAcknowledged(OncePerId):
    """Drops an id whose last delivery is not acknowledged"""

    async def ack(self, dispatches):
        for each in dispatches:
            self.memory.pop((self.kind, each.id), None)


class FirstOfABatch(Sound):
    """Keeps only the first of a batch"""

    async def enqueue(self, dispatches):
        await super().enqueue(dispatches[:1])


class NoPriority(Sound):
    """Forgets priorities"""

    async def enqueue(self, dispatches):
        await super().enqueue([dataclasses.replace(each, priority=0) for each in dispatches])


class OneNamespace(Sound):
    """Has one queue for all namespaces"""

    def place(self, namespace, kind):
        return "", kind


class AllLanes(Sound):
    """Delivers from every lane"""

    async def enqueue(self, dispatches):
        self.memory.update({each.lane: True for each in dispatches})
        await super().enqueue(dispatches)

    async def take(self, lanes, limit):
        return await super().take(list(self.memory), limit)


class NoLimit(Sound):
    """Ignores the limit of a take"""

    async def take(self, lanes, limit):
        return await super().take(lanes, 1_000)


class Twice(Sound):
    """Delivers everything twice"""

    async def enqueue(self, dispatches):
        await super().enqueue([*dispatches, *dispatches])


class ClearedOnClose(Sound):
    """Is emptied when any consumer closes"""

    async def close(self):
        self.real._shared.lanes.clear()
        await super().close()


BROKEN = [
    *(WakesNobody, OncePerId, OnceUntilAcknowledged, FirstOfABatch, NoPriority),
    *(OneNamespace, AllLanes, NoLimit, Twice, ClearedOnClose),
]


def transport_kit_for(queue_class):
    def case(each):
        return lambda self: run(_transport_kit.check(each, transport_of(queue_class)))

    cases = {f"test_{each.__name__}": case(each) for each in _transport_kit.PROPERTIES}
    return type("assert_transport_conformance", (), cases)


def dispatch_kit_for(queue_class):
    members = {"new_transport": lambda self: transport_of(queue_class)}
    return type("RunDispatchConformance", (RunDispatchConformance,), members)


def test_receipts_of_the_transport_kit():
    assert failed_properties(transport_kit_for(Sound)) == set()
    failures = {each.__doc__: failed_properties(transport_kit_for(each)) for each in BROKEN}
    check_receipts("transport-adapters.md", transport_kit_for(Sound), failures)


def test_receipts_of_the_dispatch_kit():
    # The engine makes up for the other faults, which the transport kit finds.
    broken = [each for each in BROKEN if each not in (NoLimit, Twice, ClearedOnClose)]
    assert failed_properties(dispatch_kit_for(Sound)) == set()
    failures = {each.__doc__: failed_properties(dispatch_kit_for(each)) for each in broken}
    check_receipts("transport-adapters.md", RunDispatchConformance, failures)


def test_the_plain_functions_raise_at_the_first_violation():
    with pytest.raises(AssertionError, match='Broken fails "a take keeps to its limit"'):
        run(assert_transport_conformance(transport_of(NoLimit)))
    with pytest.raises(AssertionError, match=r'ctx\.child, when no engine dies.*"parent" to end'):
        run(assert_mid_turn_child_wake(transport_of(OncePerId)))
