"""The engine's seam for one simulated process: its time, its luck, its threads and its steps."""

import asyncio
import random
from collections.abc import Callable
from typing import Any

from outlast._engine.runtime import Alarm, Runtime
from outlast._engine.threads import OnDone, Threads
from outlast._workflow.calls import StepCall
from outlast._workflow.definition import Definition
from outlast.stores.contract import StoredRun
from outlast.testing._simulation import executions
from outlast.testing._simulation.node import Node
from outlast.testing._simulation.store import Postponed
from outlast.testing._simulation.trace import Execution
from outlast.testing._virtual_loop import as_on_a_thread


class NodeRuntime(Runtime):
    def __init__(self, node: Node) -> None:
        self._node = node
        self._cluster = cluster = node.cluster
        self._loop = cluster.loop
        self._chance = random.Random(f"{node.name} {cluster.seed}")

    def time(self) -> float:
        return self._cluster.clock.now()

    def monotonic(self) -> float:
        return self._loop.time()

    def token(self) -> str:
        return f"{self._chance.getrandbits(128):032x}"

    def chance(self) -> float:
        return 0.0  # no jitter, as in the test engine

    def set_alarm(self, delay_s: float, callback: Callable[[], None]) -> Alarm:
        return self._loop.call_routinely(delay_s, callback)

    def threads(self, name: str, size: int) -> Threads:
        return _Jobs(self._node)

    def repeat(self, interval_s: float, work: Callable[[], None]) -> Callable[[], None]:
        alarm: Alarm

        def again() -> None:
            nonlocal alarm
            alarm = self.set_alarm(interval_s, again)
            work()

        alarm = self.set_alarm(interval_s, again)
        return lambda: alarm.cancel()

    def hold_thread(self, seconds: float) -> None:
        self._node.delay_s += seconds

    async def idle(self, seconds: float) -> None:
        woken = asyncio.Event()
        alarm = self._loop.call_routinely(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            alarm.cancel()

    def step_function(self, call: StepCall, run: StoredRun) -> Callable[..., Any]:
        function = self._cluster.stubs.function_for(call.name, super().step_function(call, run))
        execution = Execution(self._node, run.id, call.name, call.attempt, call, run.epoch)
        return executions.watched_step(execution, function)

    def retry_pause_s(self, pause_s: float) -> float:
        return 0.0 if self._cluster.setup.skip_backoff else pause_s

    def child_starts(self, definition: Definition) -> None:
        self._cluster.serve(definition)


class _Jobs:
    """Threads, as callbacks of the loop: a job is done whole, and its answer may take a while."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._loop = node.cluster.loop

    def submit(self, work: Callable[[], object], on_done: OnDone) -> None:
        node = self._node
        execution, node.next_execution = node.next_execution, None
        node.errands += 1
        self._soon(0.0, self._approach if execution else self._do, work, on_done, execution)

    def close(self) -> None:
        pass

    def _soon(self, delay_s: float, *call: Any) -> None:
        if delay_s:
            self._loop.call_later(delay_s, *call, context=self._node.context)
        else:
            self._loop.call_soon(*call, context=self._node.context)

    def _approach(self, work: Callable[[], object], on_done: OnDone, execution: Execution) -> None:
        self._soon(executions.approach(execution), self._do, work, on_done, execution)

    def _do(self, work: Callable[[], object], on_done: OnDone, execution: Execution | None) -> None:
        node = self._node
        if not node.is_alive:
            return
        node.may_postpone, node.delay_s, node.next_execution = True, 0.0, execution
        result, error = None, None
        try:
            if execution is None:
                result = work()
            else:
                with as_on_a_thread():
                    result = work()
        except Postponed as postponed:
            self._soon(postponed.args[0], self._do, work, on_done, execution)
            return
        except KeyboardInterrupt:
            raise
        except BaseException as raised:
            error = raised
        finally:
            node.may_postpone, node.next_execution = False, None
        self._soon(node.delay_s, self._report, on_done, result, error, execution)

    def _report(
        self,
        on_done: OnDone,
        result: object,
        error: BaseException | None,
        execution: Execution | None,
    ) -> None:
        self._node.errands -= 1
        if execution is not None:
            executions.end(execution)
        on_done(result, error)
