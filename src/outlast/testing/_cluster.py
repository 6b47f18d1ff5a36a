"""Real engines on one in-memory store and one transport, for the kits that try a transport.

The clock stands still and no poll comes by itself, so whatever moves was moved by the transport.
"""

import asyncio
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, Self

from outlast._engine.dispatching import dispatch_of
from outlast._engine.engine import Engine
from outlast._engine.runtime import Alarm
from outlast._engine.session import Session
from outlast._model.durations import Duration, format_seconds
from outlast._model.status import Status
from outlast._workflow.decorator import AnyWorkflow
from outlast.stores.contract import News, StoredRun
from outlast.stores.sqlite.store import SqliteStore
from outlast.testing._clock import MutableClock
from outlast.testing._runtime import VirtualRuntime
from outlast.testing._spying import SpiedTransport
from outlast.transports.contract import Dispatch, Transport

PATIENCE_S = 10.0
_LEASE_S = 365 * 86_400
_PAUSE_RANGE_S = (0.001, 0.25)


def expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise AssertionError(f"{what}:\n  expected: {expected!r:.500}\n  actual:   {actual!r:.500}")


class _Store(SqliteStore):
    def __init__(self, clock: MutableClock) -> None:
        super().__init__(clock=clock.now)
        self.deaf: set[str] = set()  # the engines that hear of no other's commit

    def watch(self, sender: str, on_change: Callable[[], None]) -> Callable[[], None]:
        return super().watch(sender, lambda: None if sender in self.deaf else on_change())


class _Runtime(VirtualRuntime):
    def __init__(self, clock: MutableClock) -> None:
        super().__init__(clock, skip_backoff=True)
        self.alarms: dict[_Alarm, None] = {}

    def set_alarm(self, delay_s: float, callback: Callable[[], None]) -> Alarm:
        return super().set_alarm(delay_s, callback) if delay_s <= 0 else _Alarm(self, callback)


class _Alarm:
    def __init__(self, runtime: _Runtime, callback: Callable[[], None]) -> None:
        self._alarms = runtime.alarms
        self._alarms[self] = None
        self._callback = callback

    def cancel(self) -> None:
        self._alarms.pop(self, None)

    def ring(self) -> None:
        if self in self._alarms:
            self.cancel()
            self._callback()


class Cluster:
    def __init__(self, transport: Transport, patience_s: float = PATIENCE_S) -> None:
        if not isinstance(transport, Transport):
            raise TypeError(f"The kit needs a Transport, not a {type(transport).__name__}.")
        self.namespace = f"conformance-{os.urandom(8).hex()}"
        self.spy = SpiedTransport(transport)
        self.patience_s = patience_s
        self._clock = MutableClock()
        self._store = _Store(self._clock)
        self._runtime = _Runtime(self._clock)
        self._sessions: dict[Engine, Session] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_exception: object) -> None:
        self.spy.acks_may_pass.set()
        try:
            for engine in list(self._sessions):
                await engine.close()
        finally:
            self._store.close()
        if kind is None:
            self._require_no_errors()

    def _require_no_errors(self) -> None:
        for error in self.spy.errors:
            raise AssertionError(f"The transport raised {error!r}.") from error

    # Engines

    async def engine(self, *workflows: AnyWorkflow, **options: Any) -> Engine:
        engine = Engine(
            self._store,
            workflows=workflows,
            transport=self.spy,
            lease=_LEASE_S,
            drain_timeout=0,
            _runtime=self._runtime,
            **{"namespace": self.namespace, **options},
        )
        await engine.open()
        session = self._sessions[engine] = engine._open_session()
        committer = session.facilities.committer
        if "runs" not in self.spy.kinds_with_queues:
            committer.report_ready = True
            committer.on_news.append(self._note_ready)
        # A worker begins by taking whatever is due, which must be over before a case begins.
        await self.until(lambda: committer.idle, "the engine to open")
        return engine

    def _note_ready(self, news: News) -> None:
        """Where the table of runs is the queue, a commit that makes runs due is the enqueue."""
        if ready := list(map(dispatch_of, news.ready)):
            self.spy.enqueues.append(ready)
            self.spy.deliveries += [("", dispatch) for dispatch in ready]

    def id_of(self, engine: Engine) -> str:
        return self._sessions[engine].facilities.id

    def deafen(self, engine: Engine) -> None:
        """It learns of mail for its runs only by its own commits."""
        self._store.deaf.add(self.id_of(engine))

    async def kill(self, engine: Engine) -> None:
        """It writes nothing more, and the others find its lease run out."""
        session = self._sessions.pop(engine)
        await engine._shut_down(session)
        self._store.heartbeat(session.facilities.id, -1)
        for other in self._sessions.values():
            if other.facilities.id not in self._store.deaf:
                other._hint()

    # Time

    def advance(self, duration: Duration) -> None:
        """As the alarm for the next timer would, and without the poll."""
        self._clock.advance(duration)
        for session in self._sessions.values():
            if session.worker is not None:
                session.worker.poll()

    def poll(self) -> None:
        for alarm in list(self._runtime.alarms):
            asyncio.get_running_loop().call_soon(alarm.ring)

    # Waiting

    async def until(self, condition: Callable[[], object], what: str) -> None:
        """`condition` is a sync or async function."""
        loop, (pause_s, longest_s) = asyncio.get_running_loop(), _PAUSE_RANGE_S
        give_up_at = loop.time() + self.patience_s
        while not (await met if inspect.isawaitable(met := condition()) else met):
            self._require_no_errors()
            if loop.time() > give_up_at:
                raise AssertionError(f"Waited {format_seconds(self.patience_s)} for {what}.")
            await asyncio.sleep(pause_s)
            pause_s = min(1.2 * pause_s, longest_s)

    def row(self, run_id: str, namespace: str | None = None) -> StoredRun:
        return self._store.get_runs(namespace or self.namespace, [run_id])[0]

    async def ended(self, run_id: str, namespace: str | None = None) -> None:
        await self.until(
            lambda: self.row(run_id, namespace).status.terminal, f'run "{run_id}" to end'
        )

    async def output(self, engine: Engine, run_id: str) -> Any:
        await self.ended(run_id, self._sessions[engine].facilities.namespace)
        result = await engine.wait_for_run(run_id)
        expect((result.status, result.error), (Status.COMPLETED, None), f'The end of "{run_id}"')
        return result.output

    async def parked(self, run_id: str) -> None:
        await self.until(
            lambda: self.put_away(run_id) and self.row(run_id).status is Status.SUSPENDED,
            f'run "{run_id}" to be put away',
        )

    def put_away(self, run_id: str) -> bool:
        """End its stay in memory, as an alarm would. True once no worker has it."""
        workers = filter(None, (session.worker for session in self._sessions.values()))
        drivers = [worker.drivers[run_id] for worker in workers if run_id in worker.drivers]
        for driver in drivers:
            asyncio.get_running_loop().call_soon(driver.park)
        return not drivers

    # What went through the queue

    async def sent(self) -> None:
        """Wait for the enqueues of all that has been committed."""
        for session in self._sessions.values():
            await session.dispatching.flush(self.patience_s)

    def deliveries_of(self, run_id: str) -> Sequence[Dispatch]:
        return [dispatch for _, dispatch in self.spy.deliveries if dispatch.id == run_id]

    def expect_dispatched(self, run_id: str, *, times: int = 1) -> None:
        priorities = [dispatch.priority for dispatch in self.deliveries_of(run_id)]
        expected = [self.row(run_id).priority] * max(times, len(priorities))
        expect(priorities, expected, f'The priorities of the deliveries of "{run_id}"')
