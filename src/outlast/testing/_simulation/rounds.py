"""Plays a scenario once, on a fresh cluster under a plan of faults, and clears everything away."""

import asyncio
import contextlib
import inspect
import logging
import random
import threading
from collections.abc import Iterator
from contextvars import Context
from dataclasses import dataclass, replace
from typing import Any

from outlast.testing import _captured
from outlast.testing._patience import Patience, Watch
from outlast.testing._reports import TIMELINES_SHOWN, most_telling, timeline_of
from outlast.testing._simulation.audit import BrokenGuarantee
from outlast.testing._simulation.cluster import Cluster
from outlast.testing._simulation.faults import Fault, Layout, Plan
from outlast.testing._simulation.histories import Histories
from outlast.testing._simulation.interruptions import Interruptions
from outlast.testing._simulation.pacing import Pacer
from outlast.testing._simulation.scenario_engine import ScenarioEngine
from outlast.testing._simulation.setup import Setup
from outlast.testing._simulation.trace import Entry
from outlast.testing._simulation.visits import visit_in
from outlast.testing._virtual_loop import Process, as_on_a_thread

__tracebackhide__ = True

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
    printed: str = ""

    @property
    def faults(self) -> list[Fault]:
        return [entry.fault for entry in self.trace if entry.fault is not None]


class Stage:
    """Plays the rounds of one search."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._patience = Patience(setup.patience_s)
        self._interruptions = Interruptions()

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        """Around all the rounds. An async test's own loop stands still meanwhile."""
        logger = logging.getLogger("outlast")
        thread, luck = threading.get_ident(), random.getstate()

        def is_from_elsewhere(record: logging.LogRecord) -> bool:
            return record.thread != thread  # every fault would bring its warning

        logger.addFilter(is_from_elsewhere)
        self._patience.start()
        try:
            with as_on_a_thread(), self._interruptions.noted():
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
        _captured.begin_round()
        played = _Round(cluster, self._patience, is_first).play()
        self._interruptions.raise_again()
        if type(played.error).__name__ in _NOT_FAILURES and played.error is not None:
            raise played.error
        return replace(played, printed=_captured.end_round())


class _Round:
    def __init__(self, cluster: Cluster, patience: Patience, is_first: bool) -> None:
        self._cluster = cluster
        self._loop = loop = cluster.loop
        self._patience = patience
        self._is_first = is_first
        self._histories = Histories(cluster, self._watch if is_first else None)
        self._pacer = Pacer(cluster, self._histories.replay_new)
        self._tasks: list[asyncio.Task[Any]] = []  # held, or the collector would end a dead one's
        self._must_not_fail: list[tuple[Process, asyncio.Task[Any]]] = []
        self._checked = 0
        loop.on_idle, loop.on_task = self._pacer.on_idle, self._note_task
        loop.set_exception_handler(self._note_error)

    def play(self) -> Played:
        cluster, loop = self._cluster, self._loop
        try:
            cluster.client.spawn(self._main)
            loop.run_forever()
            error, trace = cluster.failure, cluster.trace[:]
            timelines = [] if error is None else self._timelines(str(error))
            return Played(error, trace, self._checked, timelines, self._patience.ran_out)
        finally:
            self._clear_away()

    async def _main(self) -> None:
        cluster = self._cluster
        try:
            async with self._watch():
                await self._act()
            self._checked = await self._histories.check_all()
            self._check_last()
        except BaseException as error:
            if cluster.client.is_alive:
                cluster.fail(_first_in(error))
        else:
            self._loop.stop()

    async def _act(self) -> None:
        cluster = self._cluster
        await cluster.client.open()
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
            lines = ["The scenario did not end: it loops, or a run does."]
            return "\n".join([*lines, *self._cluster.whereabouts()])

        return self._patience.watch(explain)

    def _check_last(self) -> None:
        cluster = self._cluster
        for process, task in self._must_not_fail:
            is_unheard = process.is_running and task.done() and task._log_traceback
            if is_unheard and (error := task.exception()) is not None:
                if process is cluster.client:
                    raise error
                raise BrokenGuarantee("A task of the engine failed.") from error
        if self._is_first and cluster.stubs.unused():
            mistake = cluster.stubs.mistake(cluster.registry.all(), self._histories.remote_steps())
            if mistake is not None:
                raise AssertionError(mistake)

    def _note_task(self, task: asyncio.Task[Any], context: Context) -> None:
        self._tasks.append(task)
        if (visit := visit_in(context)) is not None:
            visit.tasks.append(task)
            return
        self._must_not_fail.append((self._loop.current, task))
        if self._loop.current is self._cluster.client:
            self._pacer.scenario_tasks.append(task)

    def _note_error(self, _loop: object, context: dict[str, Any]) -> None:
        if "handle" in context and self._cluster.client.is_alive:
            self._cluster.fail(context["exception"])

    def _timelines(self, message: str) -> list[str]:
        database = self._cluster.database
        runs = most_telling(filter(None, map(database.run, database.rows)), message)
        stuck = [line for line in self._cluster.whereabouts() if line not in message]
        loaded = filter(None, (database.loaded(run.id) for run in runs))
        return [*stuck[:TIMELINES_SHOWN], *map(timeline_of, loaded)]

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


def _first_in(error: BaseException) -> BaseException:
    """A task group's error says nothing of the check that failed in it."""
    while isinstance(error, BaseExceptionGroup) and error.exceptions[0].__traceback__ is not None:
        error = error.exceptions[0]
    return error
