"""One run of a test: decides for each step whether it is skipped, and saves those that run."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from outlast._model.errors import SerializationError, WorkflowCodeError
from outlast.testing.resuming.calls import Call
from outlast.testing.resuming.digests import Digester
from outlast.testing.resuming.fresh import FreshValues
from outlast.testing.resuming.ledger import Ledger, SavedStep
from outlast.testing.resuming.references import References
from outlast.testing.resuming.reporting import Reporter, format_time_saved
from outlast.testing.resuming.rollbacks import Rollbacks
from outlast.testing.resuming.variables import Variables


@dataclass(eq=False)
class Plan:
    """What is to become of one call."""

    call: Call
    step: SavedStep
    is_async: bool
    skipped: bool = False
    result: object = None  # of a skipped step
    renews: SavedStep | None = None  # an unchanged always step replaces only itself
    started_at: float = 0.0


class Progress:
    def __init__(self, test: str, root: Path, reporter: Reporter, *, resuming: bool) -> None:
        self.digester = Digester(FreshValues())
        self.variables = Variables()
        self._reporter = reporter
        self._resuming = resuming
        self._ledger = Ledger(root, test, reporter)
        references = References(self.digester, self.variables)
        self._rollbacks = Rollbacks(self._ledger, references, reporter, resuming=resuming)
        self._rolling_back = asyncio.Lock()
        self._ahead: dict[int, SavedStep] = {}  # by position: saved, and not reached by this run
        self._occurrences: Counter[str] = Counter()
        self._skipped_seconds: list[float] = []

    def open(self) -> None:
        self._ledger.open()
        standing = [saved for saved in self._ledger.steps if not saved.discarded]
        self._ahead = {saved.position: saved for saved in standing}
        # A kill between renewing an always step and removing its last execution leaves both.
        self._ledger.remove(saved for saved in standing if self._ahead[saved.position] is not saved)
        if not self._resuming:
            self._discard_the_rest()
        elif not self._ledger.steps:
            self._reporter.say("nothing to resume: no steps are saved")

    def close(self, *, passed: bool, how_to_resume: str) -> None:
        if len(self._skipped_seconds) > 1:
            total = format_time_saved(sum(self._skipped_seconds))
            self._reporter.say(f"{len(self._skipped_seconds)} steps skipped, {total} saved in all")
        self._ledger.close(clear=passed)
        steps = self._ledger.steps
        count = sum(step.finished and not (step.always or step.discarded) for step in steps)
        if count and self._ledger.on_disk and not self._resuming:
            steps_are = "1 finished step is" if count == 1 else f"{count} finished steps are"
            self._reporter.say(f"{steps_are} saved; resume with {how_to_resume}")

    def rerun_from_here(self) -> None:
        if self._ahead:
            self._reporter.say("running every step after rerun_from_here()")
        self._discard_the_rest()

    def plan(self, call: Call) -> Plan:
        self._occurrences[call.name] += 1
        step = SavedStep(
            position=self._occurrences.total(),
            name=call.name,
            occurrence=self._occurrences[call.name],
            always=call.always,
            code=call.code,
            inputs=call.inputs,
            rollback=self._rollbacks.describe(call),
        )
        self._rollbacks.reach(call, step.occurrence)
        # Only running a lambda shows that it gives an awaitable, and it may not run this time.
        was_awaited = any(
            (saved.position, saved.code, saved.awaited) == (step.position, step.code, True)
            for saved in self._ledger.steps
        )
        plan = Plan(call, step, call.is_async or was_awaited)
        saved = self._ahead.get(step.position)
        if saved is None:
            self._discard_the_rest()
        elif (reason := self._reuse(saved, plan)) is None:
            del self._ahead[step.position]
        else:
            self._reporter.say(f"running from {step}: {reason}")
            self._discard_the_rest()
        return plan

    async def start(self, plan: Plan, *, blocking: bool) -> None:
        """Roll back what must go before this step, and record that it starts."""
        if blocking and self._rolling_back.locked():
            raise WorkflowCodeError(
                f"The sync {plan.step} was called while an async step awaits rollbacks that "
                "must come first. Await that step before this one, or make this one async."
            )
        async with self._rolling_back:
            if plan.renews is not None:
                due = [plan.renews] if plan.renews.rollback else []
            elif plan.call.always and self._rollbacks.can_wait():
                due = []
            else:
                due = self._rollbacks.owed()
            await self._rollbacks.run(due, blocking=blocking, last_chance=False)
        plan.step.awaited = plan.is_async
        self._ledger.add(plan.step)
        if plan.renews is not None:
            self._ledger.remove([plan.renews])
        plan.started_at = time.monotonic()

    def note_awaited(self, plan: Plan) -> None:
        self._ledger.update([plan.step], awaited=True)

    def finish(self, plan: Plan, result: object) -> Any:
        """Save the result, and give the value that the test is to see."""
        call, step = plan.call, plan.step
        seconds = time.monotonic() - plan.started_at
        text = None
        if not call.always or call.rollback is not None:
            try:
                text = call.codec.encode(result, f"The result of {step}")
            except SerializationError as error:
                advice = "A step with always=True and no rollback may return anything."
                raise SerializationError(f"{error} {advice}") from None
        outputs = call.outputs()
        self._ledger.update([step], finished=True, result=text, seconds=seconds, outputs=outputs)
        if text is not None and not call.always:
            return call.codec.decode(text)  # so that the first run sees what a resumed one will
        self.digester.fresh.add(f"{step.name}#{step.occurrence}", result)
        return result

    async def abandon(self, plan: Plan, result: object, *, blocking: bool) -> None:
        await self._rollbacks.run_now(plan.step, plan.call, result, blocking=blocking)

    async def settle(self, *, blocking: bool) -> None:
        """After a pass: roll back the saved steps that the test no longer has."""
        self._discard_the_rest()
        await self._rollbacks.run(self._rollbacks.owed(), blocking=blocking, last_chance=True)

    def _reuse(self, saved: SavedStep, plan: Plan) -> str | None:
        """Let `saved` stand and fill in the plan, or give the reason why it cannot stand."""
        call = plan.call
        if not saved.finished and not saved.always and saved.name == call.name:
            return "it did not finish last time"
        comparison = call.compare(saved)
        if comparison.change is not None:
            return comparison.change
        if call.always:
            plan.renews = saved
            return None
        try:
            plan.result = call.codec.decode(saved.result or "")
        except SerializationError:
            return "its saved result no longer fits its return type"
        plan.skipped = True
        # Follow a rollback that was added or replaced, but keep the values of one that was not.
        rollback = plan.step.rollback
        if rollback and (saved.rollback is None or saved.rollback["code"] != rollback["code"]):
            self._ledger.update([saved], rollback=rollback)
        self._skipped_seconds.append(saved.seconds)
        doubts = "".join(f"; {doubt}" for doubt in comparison.doubts)
        self._reporter.say(f"skipped {saved}, {format_time_saved(saved.seconds)} saved{doubts}")
        return None

    def _discard_the_rest(self) -> None:
        # Recorded before any rollback starts: a step that is half undone must never be skipped.
        self._ledger.update(self._ahead.values(), discarded=True)
        self._ahead = {}
