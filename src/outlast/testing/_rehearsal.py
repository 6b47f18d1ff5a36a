"""Replays one run, under other clocks and other luck if it reads them, and says what differs."""

import asyncio
import contextlib
import json
import re
import sys
from collections.abc import Callable
from itertools import islice
from typing import Any

from outlast._model.codec import same_value
from outlast._model.history import RunHistory
from outlast._model.journal import turns_of
from outlast._model.runs import error_info
from outlast._model.status import Status
from outlast._workflow.body import Body
from outlast._workflow.closing import Ending
from outlast._workflow.definition import Definition
from outlast._workflow.faults import Fault
from outlast._workflow.sites import format_site
from outlast.testing._disturbing import Disturbance, Trial, trials
from outlast.testing._patience import Watch
from outlast.testing._readings import Readings

_TURNS_IN_ALL_TRIALS = 20_000
_FEWEST_TRIALS = 3
_SHOWN_CHARS = 300
_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")


def differs_message(run_id: str, definition: Definition, difference: str, sites: list[str]) -> str:
    cause = (
        f"The body reads {' and '.join(sites)}."
        if sites
        else "The body depends on something that changes, such as the clock, chance or a global, "
        "or a step changes an object that the body gave it."
    )
    return (
        f'Run "{run_id}" of {definition.name} would not survive a restart: its replay differs.\n'
        f"{difference}\n{cause}\n"
        "Use ctx.now(), ctx.random and ctx.uuid(), or move the reading into a step."
    )


def forgotten_message(run_id: str, calls: str) -> str:
    return f'Run "{run_id}" never awaited {calls}, so it did not happen. Add the await.'


def difference_in(reason: str) -> str:
    """A fault's message, without its advice for a deploy."""
    headline, *lines = reason.splitlines()
    where = headline[headline.rfind("(") + 1 :].removesuffix(").")
    return "\n".join([*(line for line in lines if line.startswith("  ")), f"  at {where}"])


def blockage_as_problem(run_id: str, definition: Definition, reason: str | None) -> str | None:
    """Some reasons for which a run is blocked are mistakes that must fail its test."""
    if reason and "\n  recorded: " in reason:
        return differs_message(run_id, definition, difference_in(reason), [])
    if reason and "'coroutine'" in reason:
        return f"{forgotten_message(run_id, 'a call')}\n{difference_in(reason)}"
    return None


class Rehearsal:
    def __init__(self, definition: Definition, history: RunHistory) -> None:
        self._definition = definition
        self._history = history
        self._turns = list(turns_of(history._journal))
        self._readings = Readings()

    async def problem(self, watch: Callable[[], Watch]) -> str | None:
        """What the test should fail with, if anything. Each replay gets a `watch` of its own."""
        async with watch():
            problem = await self._try(Trial(0))
        if problem is None and self._readings.sites:
            count = max(_FEWEST_TRIALS, _TURNS_IN_ALL_TRIALS // len(self._turns))
            for trial in islice(trials(), count):
                async with watch():
                    if problem := await self._try(trial):
                        break
        return problem

    async def plain_problem(self) -> str | None:
        """After one replay, with nothing watched or disturbed."""
        return await self._try(None)

    async def _try(self, trial: Trial | None) -> str | None:
        definition = self._definition
        function = None
        if definition.factory is not None:
            try:
                function = await definition.entry_point()
            except Exception as error:
                if self._history.status is Status.BLOCKED:
                    return None  # as the engine has found
                return (
                    f'The factory of workflow "{definition.name}" raised {error!r} when run '
                    f'"{self._history.run_id}" was replayed. It is called for every replay.'
                )
        return await _in_plain_callback(lambda: self._replay(trial, function))

    def _replay(self, trial: Trial | None, function: Any) -> str | None:
        history, definition = self._history, self._definition
        disturbance = None if trial is None else Disturbance(trial, self._readings)
        is_watched = trial and (trial.number == 0 or self._readings.reaches_shared_generator)
        watching = self._readings.watching() if is_watched else contextlib.nullcontext()
        with disturbance or contextlib.nullcontext(), watching:
            if function is None:
                function = definition.target().run if definition.is_class else definition.target
            body = Body(history.run_id, definition, function, history._input)
            try:
                for event, recorded in self._turns:
                    if disturbance is not None:
                        disturbance.begin_turn()
                    body.turn(event, recorded)
                difference, forgotten = self._other_ending(body.ending), _forgotten(body)
            except Fault as fault:
                difference, forgotten = difference_in(str(fault)), []
            finally:
                body.close()
        if forgotten:
            return forgotten_message(history.run_id, " and ".join(forgotten))
        if difference is None:
            return None
        return differs_message(history.run_id, definition, difference, list(self._readings.sites))

    def _other_ending(self, now: Ending | None) -> str | None:
        result = self._history._result
        # A run that was ended from outside may have got further in memory than its row says.
        if now is None or result is None or self._history.status in (Status.DEAD, Status.CANCELLED):
            return None
        if self._history.status is Status.COMPLETED:
            recorded = Ending(output=result)
            if now.output and same_value(result, now.output, self._definition.output_codec):
                return None
        else:
            recorded = Ending(failure=json.loads(result))
            if _ADDRESS.sub("", _in_words(recorded)) == _ADDRESS.sub("", _in_words(now)):
                return None
        before, after = _around_first_difference(_in_words(recorded), _in_words(now))
        return f"  recorded: {before}\n  now:      {after}"


def _in_words(ending: Ending) -> str:
    if ending.failure is None:
        return f"the output {ending.output}"
    return f"the error {error_info(ending.failure)}"


def _around_first_difference(*texts: str) -> list[str]:
    first = next((i for i, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), None)
    start = max(0, (min(map(len, texts)) if first is None else first) - _SHOWN_CHARS // 2)
    end = start + _SHOWN_CHARS
    return ["..." * (start > 0) + text[start:end] + "..." * (len(text) > end) for text in texts]


def _forgotten(body: Body) -> list[str]:
    if body.ending is not None and body.ending.failure is None:
        return list(body.never_awaited)
    unstarted = body.unstarted
    if body.ending is None:
        # It may yet await a call, unless the only references are the body's own and this one.
        calls = [call for call in unstarted if sys.getrefcount(unstarted[call]) <= 2]
    else:
        # A failure may well come between a call and its await. This one came of the call itself.
        calls = list(unstarted) if "coroutine" in _in_words(body.ending) else []
    return [
        f"{call.text} at {format_site(call.site or body.definition.site)}"
        for call in calls
        if unstarted[call].cr_frame is not None
    ]


async def _in_plain_callback(work: Callable[[], str | None]) -> str | None:
    """A body cannot run inside a task."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[str | None] = loop.create_future()

    def call() -> None:
        if not outcome.done():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    loop.call_soon(call)
    return await outcome
