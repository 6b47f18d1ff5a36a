"""`create_test_engine`: one worker, on the test's own event loop and a clock that stands still."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self, TypeAlias, TypeVar

from outlast._engine import views
from outlast._engine.settings import BLOB_THRESHOLD_BYTES, OnEvict, RetentionOption
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError, OutlastError
from outlast._model.flow import Limit
from outlast._model.limits import check_count, check_name
from outlast._model.runs import RunResult
from outlast._workflow.decorator import AnyWorkflow
from outlast.blobs.contract import BlobStore
from outlast.stores.contract import StateStore, StoredRun
from outlast.testing._clock import MutableClock
from outlast.testing._patience import Patience, Watch
from outlast.testing._replay_check import ReplayCheck
from outlast.testing._reports import (
    TIMELINES_SHOWN,
    cannot_finish,
    endless,
    has_stopped,
    most_telling,
    timeline_of,
)
from outlast.testing._runtime import VirtualRuntime
from outlast.testing._settling import Settler
from outlast.testing._tested_engine import EngineUnderTest
from outlast.testing._verbs import TestEngine

__tracebackhide__ = True

Out = TypeVar("Out")

StoreOption: TypeAlias = (
    str | os.PathLike[str] | StateStore | Callable[[Callable[[], float]], StateStore]
)


def create_test_engine(
    *workflows: AnyWorkflow,
    clock: MutableClock | None = None,
    skip_backoff: bool = True,
    store: StoreOption = "memory://",
    limits: Mapping[str, Limit] | None = None,
    blobs: BlobStore | None = None,
    blob_threshold: int = BLOB_THRESHOLD_BYTES,
    retention: RetentionOption | None = None,
    on_evict: OnEvict | None = None,
    namespace: str = "default",
    patience: Duration = 30,
    check_replay: bool = True,
) -> TestEngine:
    """The production engine on a virtual clock. Use it as `async with create_test_engine() as t`.

    `store` is a URL or a path; or a function that builds a store on the `now` function that it is
    given; or a store that already runs on `clock`. `patience` is how long, in real time, one call
    may take before it fails the test.
    """
    if not isinstance(clock, MutableClock | None):
        raise InvalidOptionError(f"clock is {clock!r:.60}. Give a MutableClock(start).")
    if (patience_s := to_seconds(patience, "patience")) < 0.01:
        raise InvalidOptionError("patience is too short to be kept. Give 10ms or more.")
    clock = clock or MutableClock()
    built = store(clock.now) if callable(store) else store
    if not isinstance(built, str | os.PathLike | StateStore):
        raise InvalidOptionError(
            f"store gives a {type(built).__name__}. Give a URL, or a function that builds a store."
        )
    if isinstance(built, StateStore) and built.now() != clock.now():
        raise InvalidOptionError(
            "The store does not follow the test's clock, so no tick would reach it. Give its URL, "
            "or store=lambda now: SqliteStore(path, clock=now)."
        )
    runtime = VirtualRuntime(clock, skip_backoff=skip_backoff)
    engine = EngineUnderTest(
        built,
        runtime,
        Patience(patience_s),
        namespace=namespace,
        limits=limits,
        blobs=blobs,
        blob_threshold=blob_threshold,
        retention=retention,
        on_evict=on_evict,
    )
    for each in workflows:
        engine.register(each)
    return SoloTestEngine(engine, clock, check_replay=check_replay, owns_store=callable(store))


class SoloTestEngine(TestEngine):
    def __init__(
        self, engine: EngineUnderTest, clock: MutableClock, *, check_replay: bool, owns_store: bool
    ) -> None:
        self.engine = engine
        self.store = engine.store
        self.transport = engine.handlers
        self.clock = clock
        self._stubs = engine.runtime.stubs
        self._engine = engine
        self._settler = Settler(engine, clock)
        self._replay_check = ReplayCheck(engine) if check_replay else None
        self._owns_store = owns_store

    async def _do(self, action: Callable[[], Awaitable[Out]]) -> Out:
        async with await self._watch() as watch:
            answer = await action()
            await self._settler.settle(watch)
        await self._check_replays()
        return answer

    async def _result(self, run_id: str) -> RunResult[Any]:
        return await self._result_of(await self._engine.row(run_id))

    async def settle(self) -> None:
        async with await self._watch() as watch:
            await self._settler.settle(watch)
        await self._check_replays()

    async def tick(self, duration: Duration, *, stepwise: bool = False) -> list[RunResult[Any]]:
        seconds, settler = to_seconds(duration, "duration of tick"), self._settler
        async with await self._watch() as watch:
            was_moved_by_hand = settler.settled_at != self.clock.now()
            # First what belongs to the present, so that time never outruns the test.
            overdue = await settler.settle(watch)
            resumed = overdue if was_moved_by_hand else []
            until = round(self.clock.now() + seconds, 6)
            if stepwise:
                async for run_ids in settler.jumps(watch, until):
                    resumed += run_ids
            self.clock.set(until)
            resumed += await settler.settle(watch)
        await self._check_replays()
        runs = await self._engine.rows(list(dict.fromkeys(resumed)))
        return [await self._result_of(run) for run in runs]

    async def finish(self, id: str, *, max_timers: int = 10_000) -> RunResult[Any]:
        check_count(max_timers, "max_timers")
        run_id, engine = check_name(id, "run id"), self._engine
        async with await self._watch(run_id) as watch:
            await self._settler.settle(watch)
            run, began_at, timers = await engine.row(run_id), self.clock.now(), 0
            async with contextlib.aclosing(self._settler.jumps(watch, sake=run_id)) as jumps:
                while not has_stopped(run) and timers < max_timers:
                    if await anext(jumps, None) is None:
                        break
                    run, timers = await engine.row(run_id), timers + 1
        await self._check_replays()
        if has_stopped(run):
            return await self._result_of(run)
        if timers >= max_timers:
            raise endless(run, timers, self.clock.now() - began_at)
        raise cannot_finish(run, await engine.remedies(run), bool(engine.scheduler.next_ticks))

    async def _watch(self, run_id: str | None = None) -> Watch:
        await self._engine._ensure_open()
        return self._engine.patience.watch(self._engine.explainer(run_id))

    async def _check_replays(self) -> None:
        if self._replay_check is not None:
            await self._replay_check.check()

    async def _result_of(self, run: StoredRun) -> RunResult[Any]:
        run = await self._engine.fetcher.with_output(run, patient=False)
        return views.result_of(run, self._engine.definition_for(run))

    # Opening and closing

    async def __aenter__(self) -> Self:
        await self._engine._ensure_open()
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        """Make the last checks, or add the runs' timelines to the error that ends the test."""
        try:
            if not self._engine.is_open:
                return
            if error is not None:
                await self._annotate(error)
                return
            try:
                await self._check_last()
            except AssertionError as failure:
                await self._annotate(failure)
                raise
        finally:
            await self._close()

    async def _check_last(self) -> None:
        engine = self._engine
        if self._replay_check is not None and not engine.patience.ran_out:
            await self._replay_check.check(final=True)
        mistake = engine.runtime.stubs.mistake(engine.definitions(), engine.handlers.dispatched)
        if mistake is not None:
            raise AssertionError(mistake)

    async def _annotate(self, error: BaseException) -> None:
        engine = self._engine
        with contextlib.suppress(OutlastError):  # the test's own error matters more
            runs = await engine.rows(engine.runtime.moved_since(0))
            for run in most_telling(runs, str(error)):
                if (loaded := await engine.load(run.id)) is not None:
                    error.add_note(timeline_of(loaded))
            if len(runs) > TIMELINES_SHOWN:
                error.add_note(f"Runs not shown: {len(runs) - TIMELINES_SHOWN:,}")
        if unused := engine.runtime.stubs.unused():
            error.add_note(f"Stubs that no step used: {', '.join(unused)}")

    async def _close(self) -> None:
        try:
            await self._engine.close()
        finally:
            self._release()

    def _release(self) -> None:
        """What must be let go even if the event loop has gone."""
        engine = self._engine
        engine.is_over = True
        engine.patience.stop()
        if self._owns_store or engine._owns_store:
            self.store.close()
