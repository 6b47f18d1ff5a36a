"""Plays a scenario once, on a fresh cluster under a plan of faults, and clears everything away."""

import asyncio
import contextlib
import inspect
import logging
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from outlast.testing._patience import Patience, Watch
from outlast.testing._reports import most_telling, timeline_of
from outlast.testing._simulation.audit import BrokenGuarantee
from outlast.testing._simulation.cluster import Cluster
from outlast.testing._simulation.executions import CURRENT_EXECUTION
from outlast.testing._simulation.faults import Fault, Layout, Plan
from outlast.testing._simulation.histories import check_histories
from outlast.testing._simulation.pacing import Pacer
from outlast.testing._simulation.scenario_engine import ScenarioEngine
from outlast.testing._simulation.setup import Setup
from outlast.testing._simulation.trace import Entry
from outlast.testing._virtual_loop import Process

__tracebackhide__ = True

T = TypeVar("T")

_CANCELS_AT_THE_END = 20
_NOT_FAILURES = ("Skipped", "SkipTest", "XFailed", "Exit", "KeyboardInterrupt")  # of test runners


class NotAsyncError(TypeError):
    pass


@dataclass(frozen=True)
class Played:
    error: BaseException | None
    trace: list[Entry]
    histories: int
    timelines: list[str]  # if it failed
    ran_out_of_time: bool

    @property
    def faults(self) -> list[Fault]:
        return [entry.fault for entry in self.trace if entry.fault is not None]


class Stage:
    """Plays the rounds of one search."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._patience = Patience(setup.patience_s)

    def search(self, work: Callable[[], T]) -> T:
        def prepared() -> T:
            with self._prepared():
                return work()

        if asyncio._get_running_loop() is None:
            return prepared()
        with ThreadPoolExecutor(1, "outlast-simulation") as elsewhere:  # a thread has one loop
            return elsewhere.submit(copy_context().run, prepared).result()

    @contextlib.contextmanager
    def _prepared(self) -> Iterator[None]:
        thread, logger, luck = (
            threading.get_ident(),
            logging.getLogger("outlast"),
            random.getstate(),
        )

        def is_from_elsewhere(record: logging.LogRecord) -> bool:
            return record.thread != thread  # every fault would bring its warning

        logger.addFilter(is_from_elsewhere)
        self._patience.start()
        try:
            yield
        finally:
            self._patience.stop()
            logger.removeFilter(is_from_elsewhere)
            random.setstate(luck)

    def play(self, layout: Layout, seed: int, plan: Plan, *, is_first: bool = False) -> Played:
        """The first round of a search notes every site, and tries its replays harder."""
        random.seed(seed)
        cluster = Cluster(self.setup, layout, seed, plan)
        cluster.notes_every_site = is_first
        self._patience.ran_out = False
        played = _Round(cluster, self._patience, is_first).play()
        if type(played.error).__name__ in _NOT_FAILURES and played.error is not None:
            raise played.error
        return played


class _Round:
    def __init__(self, cluster: Cluster, patience: Patience, is_first: bool) -> None:
        self._cluster = cluster
        self._loop = loop = cluster.loop
        self._patience = patience
        self._is_first = is_first
        self._pacer = Pacer(cluster)
        self._tasks: list[asyncio.Task[Any]] = []  # held, or the collector would end a dead one's
        self._engine_tasks: list[tuple[Process, asyncio.Task[Any]]] = []
        self._histories = 0
        loop.on_idle, loop.on_task = self._pacer.on_idle, self._note_task
        loop.set_exception_handler(self._note_error)

    def play(self) -> Played:
        cluster, loop = self._cluster, self._loop
        try:
            cluster.client.spawn(self._main)
            loop.run_forever()
            error, trace = cluster.failure, cluster.trace[:]
            timelines = [] if error is None else self._timelines(str(error))
            return Played(error, trace, self._histories, timelines, self._patience.ran_out)
        finally:
            self._clear_away()

    async def _main(self) -> None:
        cluster = self._cluster
        try:
            async with self._watch():
                await self._act()
            self._histories = await check_histories(
                cluster, self._watch if self._is_first else None
            )
            self._check_last()
        except BaseException as error:
            if cluster.client.is_alive:
                cluster.fail(error)
        else:
            self._loop.stop()

    async def _act(self) -> None:
        cluster = self._cluster
        await cluster.client.engine.open()
        for _ in range(cluster.layout.workers):
            cluster.start_worker()
        await self._pacer.settle()
        cluster.trace.clear()
        cluster.is_hostile = True
        acting = cluster.setup.scenario(ScenarioEngine(cluster, self._pacer))
        if not inspect.isawaitable(acting):
            raise NotAsyncError("The scenario is not async. Write `async def scenario(t)`.")
        await acting
        cluster.is_hostile = cluster.notes_every_site = False
        await self._pacer.settle()

    def _watch(self) -> Watch:
        async def explain() -> str:
            names = {f'"{e.name}"' for node in self._cluster.workers for e in node.executions}
            in_flight = f" Steps in flight: {', '.join(sorted(names))}." if names else ""
            return f"The scenario did not end: it loops, or a run does.{in_flight}"

        return self._patience.watch(explain)

    def _check_last(self) -> None:
        cluster = self._cluster
        for process, task in self._engine_tasks:
            if process.is_running and task.done() and task._log_traceback:
                raise BrokenGuarantee("A task of the engine failed.") from task.exception()
        mistake = cluster.stubs.mistake(cluster.registry.all(), cluster.handlers)
        if mistake is not None and self._is_first:
            raise AssertionError(mistake)

    def _note_task(self, task: asyncio.Task[Any], context: Context) -> None:
        self._tasks.append(task)
        if (execution := context.get(CURRENT_EXECUTION)) is not None:
            execution.tasks.append(task)
        elif self._loop.current is self._cluster.client:
            self._pacer.scenario_tasks.append(task)
        else:
            self._engine_tasks.append((self._loop.current, task))

    def _note_error(self, _loop: object, context: dict[str, Any]) -> None:
        if "handle" in context and self._cluster.client.is_alive:
            self._cluster.fail(context["exception"])

    def _timelines(self, message: str) -> list[str]:
        database = self._cluster.database
        runs = most_telling(filter(None, map(database.run, database.rows)), message)
        return [timeline_of(each) for each in filter(None, (database.loaded(r.id) for r in runs))]

    def _clear_away(self) -> None:
        """Only now do the dead unwind, with no thread and no database left to them."""
        cluster, loop = self._cluster, self._loop
        cluster.is_hostile, cancels = False, 0

        def cancel_the_rest() -> None:
            nonlocal cancels
            cancels += 1
            self._tasks = [task for task in self._tasks if not task.done()]
            for task in self._tasks:
                task.cancel()
            if not self._tasks or cancels == _CANCELS_AT_THE_END:
                loop.stop()

        try:
            loop.on_idle = cancel_the_rest
            cancel_the_rest()
            for node in cluster.nodes:
                node.is_alive = False
                if (session := node.engine._session) is not None:
                    node.spawn(session.close_parts)
            for node in cluster.nodes:
                node.spawn(lambda node=node: loop.resume(node))  # type: ignore[misc]
                node.is_running = True
            while cancels < 2 or (self._tasks and cancels < _CANCELS_AT_THE_END):
                loop.run_forever()
            if loop._asyncgens:  # type: ignore[attr-defined]
                loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            loop.close()
            cluster.database.close()
