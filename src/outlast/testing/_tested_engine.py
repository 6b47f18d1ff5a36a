"""The production engine as a test meets it: it serves what it is given, and no wait is endless."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from outlast._engine.engine import Engine
from outlast._engine.fetching import Fetcher
from outlast._engine.registry import Registry
from outlast._engine.scheduler import Scheduler
from outlast._engine.worker import Worker
from outlast._model.durations import Duration
from outlast._model.errors import EngineClosedError
from outlast._model.status import Status
from outlast._workflow.definition import Definition
from outlast.stores.contract import LoadedRun, RunQuery, StateStore, StoredRun
from outlast.testing._frames import at_site, awaiters
from outlast.testing._handlers import WatchedTransport
from outlast.testing._mocks import seeing_through_mocks
from outlast.testing._patience import Patience
from outlast.testing._reports import remedies, standing_of, waits_of
from outlast.testing._runtime import VirtualRuntime

__tracebackhide__ = True

_LEASE_S = 365_000 * 86_400  # no tick outlasts it
_LOOPS_FROM_MOVES = 20
_MAX_LINES = 10


class TestRegistry(Registry):
    def add(self, definition: Definition) -> None:
        super().add(definition)  # first, so that the copy shares the codecs that this works out
        super().add(seeing_through_mocks(definition))


class EngineUnderTest(Engine):
    def __init__(
        self,
        store: str | os.PathLike[str] | StateStore,
        runtime: VirtualRuntime,
        patience: Patience,
        **options: Any,
    ) -> None:
        self.runtime = runtime
        self.patience = patience
        self.handlers = WatchedTransport()
        self.is_over = False
        self.scheduled: list[str] = []  # the runs that ticks have started, until they are reported
        super().__init__(
            store,
            transport=self.handlers,
            lease=_LEASE_S,
            drain_timeout=0,
            _runtime=runtime,
            **options,
        )
        self._registry = TestRegistry()
        self.handlers.serve_through(self._settings.handlers)
        self._opening = asyncio.Lock()
        runtime.on_child = self._serve

    @property
    def is_open(self) -> bool:
        return self._session is not None

    @property
    def worker(self) -> Worker:
        worker = self._open_session().worker
        assert worker is not None
        return worker

    @property
    def fetcher(self) -> Fetcher:
        return self._open_session().facilities.fetcher

    async def _ensure_open(self) -> None:
        """The fixture is made before its test's event loop, so it opens at its first use."""
        if self.is_over:
            raise EngineClosedError("The test engine has closed. Use it inside its `async with`.")
        async with self._opening:
            if not self.is_open:
                await self.open()
                self.scheduler.on_start = self._note_scheduled
                self.patience.start()

    def _serve(self, definition: Definition) -> None:
        definition = self._registry.registered_as(definition)
        if self._registry.find(definition.name, definition.version) is not definition:
            self._add(definition)

    @property
    def scheduler(self) -> Scheduler:
        return self._open_session().scheduler

    def _note_scheduled(self, run_id: str) -> None:
        self.scheduled.append(run_id)
        self.runtime.run_advanced(run_id)

    def next_duty_at(self) -> float | None:
        """When a rate next has something to do."""
        services = self._open_session().services
        times = (service.next_at for service in services if service is not self.scheduler)
        return min((each for each in times if each is not None), default=None)

    async def _until_changed(self, run_id: str, change: asyncio.Future[None]) -> None:
        async with self.patience.watch(self.explainer(run_id)):
            await change

    async def start(self, workflow: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(workflow, str):
            self._serve(self._registry.resolve(workflow))
        if not self.is_open:
            await self._ensure_open()
        run = await super().start(workflow, *args, **options)
        self.runtime.run_advanced(run.id)
        return run

    async def _wait(
        self, run_id: str, statuses: Collection[Status], timeout: Duration | None
    ) -> StoredRun:
        if timeout is not None:
            return await super()._wait(run_id, statuses, timeout)
        async with self.patience.watch(self.explainer(run_id)):
            return await super()._wait(run_id, statuses, None)

    # Reading

    def definition_for(self, run: StoredRun) -> Definition | None:
        return self._registry.find(run.workflow, run.version)

    def definitions(self) -> list[Definition]:
        keys = self._registry.keys()
        return [each for key in keys if (each := self._registry.find(*key))]

    async def row(self, run_id: str) -> StoredRun:
        return await self._existing(run_id)

    async def rows(self, run_ids: Sequence[str]) -> list[StoredRun]:
        """Those that exist, in the order given."""
        if not run_ids:
            return []
        facilities = self._open_session().facilities
        runs = await facilities.ask(lambda: self.store.get_runs(facilities.namespace, run_ids))
        by_id = {run.id: run for run in runs}
        return [by_id[run_id] for run_id in run_ids if run_id in by_id]

    async def waiting_rows(self) -> list[StoredRun]:
        facilities = self._open_session().facilities
        query = RunQuery(statuses=(Status.PENDING, Status.SUSPENDED), limit=2**31)
        return await facilities.ask(lambda: self.store.list_runs(facilities.namespace, query))

    async def load(self, run_id: str) -> LoadedRun | None:
        facilities = self._open_session().facilities
        return await facilities.ask(lambda: self.store.load(facilities.namespace, run_id))

    # Saying why nothing came

    def explainer(self, run_id: str | None = None) -> Callable[[], Awaitable[str]]:
        """Tells what has kept a wait that begins now."""
        moves_before = self.runtime.moves

        async def explain() -> str:
            lines = self._loops(moves_before) or self._stuck_steps()
            if not lines and run_id is not None:
                run = await self.row(run_id)
                lines = [f'Run "{run_id}" is {standing_of(run)}.', *await self.remedies(run)]
            return "\n".join((lines or self._stuck_handlers())[:_MAX_LINES]) or (
                "The engine did not come to rest. Is the store answering?"
            )

        return explain

    async def remedies(self, run: StoredRun) -> list[str]:
        """What the test could do for a run that waits, and for a descendant that holds it up."""
        lines = self._own_remedies(run)
        if (last := await self._last_awaited(run)) is not run:
            lines += [f'Run "{last.id}" is {standing_of(last).removesuffix(".")}.']
            lines += self._own_remedies(last)
        return lines

    def _own_remedies(self, run: StoredRun) -> list[str]:
        return [*remedies(run, self.handlers.has_handler), *self._stuck_handlers(run.id)]

    async def _last_awaited(self, run: StoredRun) -> StoredRun:
        """The end of a line of awaited children, by way of a blocked one if there is any."""
        seen = {run.id}  # runs can await each other by their ids
        while True:
            awaited = [wait.name or "" for wait in waits_of(run) if wait.kind == "child"]
            if not (children := await self.rows([each for each in awaited if each not in seen])):
                return run
            run = max(children, key=lambda child: child.status is Status.BLOCKED)
            seen.add(run.id)

    def _loops(self, moves_before: int) -> list[str]:
        runtime = self.runtime
        idle_s = runtime.monotonic() - runtime.last_move_at
        if runtime.moves - moves_before < _LOOPS_FROM_MOVES or idle_s > self.patience.limit_s / 2:
            return []
        run_id = max(runtime.moved_since(moves_before), key=runtime.moves_of.__getitem__)
        return [
            f'Run "{run_id}" has moved {runtime.moves_of[run_id]:,} times and is still going: its '
            "body loops, or a step is retried without end. The timeline shows its latest steps."
        ]

    def _stuck_steps(self) -> list[str]:
        lines = []
        for run_id, driver in self.worker.drivers.items():
            if driver.loading:
                lines.append(f'Run "{run_id}" is stuck before its body: is its factory waiting?')
            for attempt in driver.effects.attempts.values():
                site = "" if attempt._task is None else at_site(awaiters(attempt._task))
                lines.append(
                    f'Step "{attempt.call.name}" of run "{run_id}" is stuck{site}: it has not '
                    f'returned. Replace it with t.stub("{attempt.call.name}", fn), or mend it.'
                )
        return lines

    def _stuck_handlers(self, run_id: str | None = None) -> list[str]:
        return [
            f'The handler of remote step "{task.name}" of run "{task.run_id}" is stuck'
            f"{self.handlers.site_of(handler)}: it has not answered."
            for handler, task in self.handlers.unanswered.items()
            if run_id in (None, task.run_id)
        ]
