"""Runs the rollbacks that discarded steps owe, and accounts for each one that cannot run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from outlast._model.annotations import annotation_of
from outlast._model.codec import Codec, codec_for
from outlast._model.refusals import one_line
from outlast.testing.resuming.awaiting import block_on
from outlast.testing.resuming.calls import Call, name_of
from outlast.testing.resuming.ledger import Ledger, SavedStep
from outlast.testing.resuming.references import References
from outlast.testing.resuming.reporting import Reporter

_MAX_SHOWN_CHARS = 500


class Rollbacks:
    def __init__(
        self, ledger: Ledger, references: References, reporter: Reporter, *, resuming: bool
    ) -> None:
        self._ledger = ledger
        self._references = references
        self._reporter = reporter
        self._resuming = resuming
        self._calls: dict[SavedStep, Call] = {}  # where this run has reached the same step
        self._late: set[SavedStep] = set()

    def describe(self, call: Call) -> dict[str, Any] | None:
        """What a later run needs to roll this call back without having reached it."""
        if call.rollback is None:
            return None
        target = getattr(call.target, "__func__", call.target)
        return {
            "code": self._references.code_of(call.rollback),
            "callable": self._references.to(call.rollback),
            "returns": self._references.to_annotation(call.annotation),
            "step": [getattr(target, name, "") for name in ("__module__", "__qualname__")],
        }

    def reach(self, call: Call, occurrence: int) -> None:
        """Note that `call` can stand in for earlier executions of its step."""
        for saved in self._ledger.steps:
            if (saved.name, saved.occurrence) != (call.name, occurrence):
                continue
            # A name is not enough: the rollback of an inserted step could delete the wrong thing.
            same_step = call.has_inputs_of(saved) and (
                call.name != "<lambda>" or saved.code == call.code
            )
            if same_step or self._has_rollback_of(call, saved):
                self._calls[saved] = call

    def owed(self) -> list[SavedStep]:
        """The discarded steps, newest first."""
        discarded = (saved for saved in self._ledger.steps if saved.discarded)
        return sorted(discarded, key=lambda saved: (saved.position, saved.serial), reverse=True)

    def can_wait(self) -> bool:
        """Whether to let an always step go first, since a rollback may need its result."""
        owed = self.owed()
        if any(saved.always and saved.rollback and saved in self._calls for saved in owed):
            return False
        try:
            for saved in owed:
                self._prepare(saved)
        except LookupError:
            return True
        return False

    async def run(self, steps: list[SavedStep], *, blocking: bool, last_chance: bool) -> None:
        for saved in steps:
            try:
                prepared = self._prepare(saved)
            except LookupError as error:
                if not last_chance and saved not in self._calls:
                    self._postpone(saved, error)
                    continue
                self._give_up(saved, f"cannot run: {error}")
            else:
                if prepared is not None:
                    await self._run_one(saved, *prepared, blocking=blocking)
            if saved.discarded:
                self._ledger.remove([saved])
            else:
                self._ledger.update([saved], rollback=None)

    async def run_now(
        self, saved: SavedStep, call: Call, result: object, *, blocking: bool
    ) -> None:
        """For a result that no later run would have."""
        if call.rollback is not None:
            await _call(call.rollback, result, blocking=blocking)
            self._reporter.say(f"rolled back {saved}, whose result cannot be saved")
            self._ledger.remove([saved])

    async def _run_one(
        self, saved: SavedStep, rollback: Callable[[Any], object], result: object, *, blocking: bool
    ) -> None:
        self._ledger.update([saved], rollback_tried=True)
        try:
            await _call(rollback, result, blocking=blocking)
        except Exception as error:
            if not self._resuming:
                self._give_up(saved, f"failed: {one_line(error)}")
                return
            error.add_note(
                f"Raised by {name_of(rollback)}, the rollback of {saved} of an earlier run. Mend "
                "it and resume to try it again, or run the test without resuming to give it up."
            )
            raise
        unfinished = "" if saved.finished else ", which never finished"
        self._reporter.say(f"rolled back {saved}{unfinished}")

    def _prepare(self, saved: SavedStep) -> tuple[Callable[[Any], object], object] | None:
        """The rollback and its argument, or a `LookupError` that says what is missing."""
        rollback = self._find(saved)
        return None if rollback is None else (rollback, self._result_of(saved))

    def _find(self, saved: SavedStep) -> Callable[[Any], object] | None:
        call = self._calls.get(saved)
        given = None if call is None else call.rollback
        if saved.rollback is None:
            # One that was added since. An always step's result was not saved for it.
            return None if saved.always else given
        if call and given and saved.rollback_tried and not self._has_rollback_of(call, saved):
            return given  # it replaces one that failed
        # The saved one comes first: it holds the values that the step was run with.
        try:
            found: Callable[[Any], object] = self._references.follow(saved.rollback["callable"])
        except Exception as error:
            if given is None:
                raise LookupError(str(error)) from None
            return given
        return found

    def _has_rollback_of(self, call: Call, saved: SavedStep) -> bool:
        if call.rollback is None or saved.rollback is None:
            return False
        return bool(self._references.code_of(call.rollback) == saved.rollback["code"])

    def _result_of(self, saved: SavedStep) -> object:
        if saved.result is None:
            return None
        for codec in self._codecs(saved):
            with suppress(Exception):
                return codec.decode(saved.result)
        raise LookupError("the type of the step's result has changed or is not defined yet")

    def _codecs(self, saved: SavedStep) -> Iterator[Codec]:
        follow = self._references.follow
        if saved.rollback is not None:
            with suppress(Exception):
                yield codec_for(follow(saved.rollback["returns"]))
                return
            with suppress(Exception):
                step = follow(["named", *saved.rollback["step"]])
                if (annotation := annotation_of(step, "return")) is not Any:
                    yield codec_for(annotation)
        if saved in self._calls:
            yield self._calls[saved].codec

    def _postpone(self, saved: SavedStep, error: LookupError) -> None:
        if saved not in self._late:
            self._late.add(saved)
            self._reporter.warn(
                f"The rollback of {saved} cannot run in its turn: {error}. It will run out of "
                "order, at the latest when the test reaches that step. A module-level function "
                "that needs only the step's result can always run in its turn."
            )

    def _give_up(self, saved: SavedStep, what_happened: str) -> None:
        if not saved.finished:
            result = "The step never finished."
        elif saved.always:
            result = "It was an always step."  # whose result is most likely a secret
        else:
            result = f"The step returned {saved.result!s:.{_MAX_SHOWN_CHARS}}."
        self._reporter.warn(
            f"The rollback of {saved} of an earlier run {what_happened.rstrip('.')}. It is given "
            f"up, so clean up by hand. {result}"
        )


async def _call(rollback: Callable[[Any], object], result: object, *, blocking: bool) -> None:
    outcome = rollback(result)
    if inspect.isawaitable(outcome):
        if blocking:
            block_on(outcome)
        else:
            await outcome
