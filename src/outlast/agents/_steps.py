"""The steps of a turn. The log says what is left to do, so each is safe to repeat."""

import asyncio
import itertools
import json
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from outlast._engine.facilities import Facilities
from outlast._model.errors import OutlastError
from outlast._workflow.steps import StepPolicy, current_step
from outlast.agents import _calling as calling
from outlast.agents import _events as events
from outlast.agents import _rules as rules
from outlast.agents._commit import Commit, draft_key, topic_of
from outlast.agents._events import EndReason
from outlast.agents._folds import Progress
from outlast.agents._projections import HISTORY, PROGRESS, Snapshot
from outlast.agents._services import Services
from outlast.agents._tools import Tool
from outlast.agents._turn import CallState, Next, PlannedCall, Turn
from outlast.agents.models.contract import ModelAnswer, ModelError, ModelRequest, ToolCall

MAX_CALLS_PER_ANSWER = 1_000
_STREAM_EVERY_S = 0.05
_LONGEST_RETRY_AFTER_S = 86_400.0
_CHARS_PER_TOKEN = 4
_WITHHELD = "Its text is withheld, since it holds the model's key."


@dataclass(frozen=True)
class Budget:
    max_steps: int
    max_tokens: int | None
    retries: StepPolicy


class TurnSteps:
    def __init__(self, services: Services, budget: Budget) -> None:
        self._services = services
        self._sessions = services.sessions
        self._budget = budget

    async def _write(self, turn: Turn, run_id: str, rule: Callable[[Commit], object]) -> Snapshot:
        def while_open(commit: Commit) -> Snapshot:
            if _is_open(commit.progress, run_id):
                rule(commit)
            return commit.snapshot

        return await rules.write(self._sessions, turn.agent, while_open)

    async def end(self, turn: Turn, reason: EndReason, detail: str) -> None:
        self._sessions._enter_step()
        rule = partial(rules.end_turn, reason=reason, detail=detail)
        await self._write(turn, current_step().run_id, rule)

    # The model

    async def ask_model(self, turn: Turn, step: int, attempt: int) -> Next:
        with self._services.agents._serving(turn.agent):
            return await self._ask_model(turn, step, attempt)

    async def _ask_model(self, turn: Turn, step: int, attempt: int) -> Next:
        facilities, run_id = self._sessions._enter_step(), current_step().run_id
        is_due = partial(_is_due, run_id=run_id, step=step, attempt=attempt)
        snapshot = await self._write(turn, run_id, partial(self._begin, step, is_due))
        tools = self._services.tools.tools_for(turn.agent)
        if is_due(snapshot[PROGRESS]):
            request = ModelRequest(
                system=await self._services.prompt.render(turn.agent),
                messages=self._services.projections.shown_to_model(snapshot[HISTORY].messages()),
                tools=[each.schema for each in tools],
            )
            try:
                answer = await self._complete(turn, run_id, request, snapshot[PROGRESS].request)
            except ModelError as error:
                pause_s = self._pause_s(facilities, error, attempt)
                rule = partial(_record_failure, is_due, error, pause_s)
            else:
                answered = _answered(turn, step, request, answer)
                rule = partial(_record_answer, answered, _needing_approval(answered, tools))
            snapshot = await self._write(turn, run_id, rule)
        return _next(facilities, snapshot[PROGRESS], run_id, tools)

    def _begin(self, step: int, is_due: Callable[[Progress], bool], commit: Commit) -> None:
        now, budget = commit.progress, self._budget
        if now.step == step - 1:
            # Only once for each step, so that all its attempts answer the same history.
            if step > 1 and not (now.called_tools or commit.queues.pending["next-step"]):
                return rules.end_turn(commit, "completed")
            if step > budget.max_steps:
                return rules.end_turn(commit, "max_steps", f"It took {now.step:,} steps.")
            if budget.max_tokens is not None and now.tokens >= budget.max_tokens:
                return rules.end_turn(commit, "max_tokens", f"It took {now.tokens:,} tokens.")
            claimed = rules.claim(commit, "next-turn" if step == 1 else "next-step", now.turn)
            if step == 1 and not claimed:
                return rules.end_turn(commit, "no_input")
        elif not is_due(now):
            return None
        return commit.append(events.ModelRequested(turn=now.turn, step=step))

    async def _complete(
        self, turn: Turn, run_id: str, request: ModelRequest, number: int | None
    ) -> ModelAnswer:
        model = self._services.models.model_for(turn.agent)
        unsent, has_text = list[str](), asyncio.Event()

        def on_text(text: str) -> None:
            if text:
                unsent.append(text)
                has_text.set()

        def put(piece: int, text: str, commit: Commit) -> None:
            if number is not None and commit.progress.request == number:
                note = topic_of(turn.agent), draft_key(number, piece), json.dumps(text)
                commit.notes.append(note)

        async def stream() -> None:
            with suppress(OutlastError):  # followers get the rest with the answer
                for piece in itertools.count():
                    await has_text.wait()
                    text = "".join(unsent)
                    unsent.clear()
                    has_text.clear()
                    await self._write(turn, run_id, partial(put, piece, text))
                    await asyncio.sleep(_STREAM_EVERY_S)

        streaming = asyncio.create_task(stream())
        try:
            return await model.complete(request, on_text)
        except Exception as error:
            if not model.is_key_in("".join(traceback.format_exception(error))):
                raise
            harmless = _without_words(error)
        finally:
            streaming.cancel()
        raise harmless  # out here it has no __context__, which would lead to the key

    def _pause_s(self, facilities: Facilities, error: ModelError, attempt: int) -> float | None:
        retries = self._budget.retries
        if not error.is_passing or attempt >= retries.attempts:
            return None
        pause_s = retries.pause_s(attempt, facilities.runtime.chance())
        return round(min(max(pause_s, error.retry_after_s or 0.0), _LONGEST_RETRY_AFTER_S), 6)

    # Tools

    async def call_tool(self, turn: Turn, call_id: str, approved: bool | None) -> CallState:
        with self._services.agents._serving(turn.agent):
            return await self._call_tool(turn, call_id, approved)

    async def _call_tool(self, turn: Turn, call_id: str, approved: bool | None) -> CallState:
        facilities, run_id = self._sessions._enter_step(), current_step().run_id
        now = (await self._sessions._snapshot(turn.agent))[PROGRESS]
        if not _is_open(now, run_id) or call_id not in now.calls:
            return "done"
        model = self._services.models.model_for(turn.agent)
        found = calling.resolve(self._services.tools.tools_for(turn.agent), now.calls[call_id].call)
        tool = found if isinstance(found, str) else found[0]
        begin = partial(_begin_call, run_id, call_id, tool, approved)
        if (state := await rules.write(self._sessions, turn.agent, begin)) is not None:
            return state
        assert not isinstance(found, str)
        outcome, text = await calling.call_tool(facilities, *found)
        text = _WITHHELD if model.is_key_in(text) else text
        finish = partial(rules.finish_call, call_id=call_id, outcome=outcome, text=text)
        await self._write(turn, run_id, finish)
        return "done"

    async def give_up(self, turn: Turn, call_id: str) -> None:
        self._sessions._enter_step()
        finish = partial(rules.finish_call, call_id=call_id, outcome="unknown", text=rules.UNKNOWN)
        await self._write(turn, current_step().run_id, finish)


def _without_words(error: Exception) -> OutlastError:
    message = f"The model raised {type(error).__name__}. {_WITHHELD}"
    if isinstance(error, ModelError):
        return ModelError(error.reason, message, error.retry_after_s)
    return OutlastError(message)


def _is_open(now: Progress, run_id: str) -> bool:
    return now.is_open and now.run_id == run_id


def _is_due(now: Progress, run_id: str, step: int, attempt: int) -> bool:
    is_unanswered = now.step == step and not now.is_answered
    return _is_open(now, run_id) and is_unanswered and len(now.failures) < attempt


def _record_failure(
    is_due: Callable[[Progress], bool], error: ModelError, pause_s: float | None, commit: Commit
) -> None:
    if is_due(now := commit.progress):
        failed = events.ModelFailed(
            turn=now.turn,
            step=now.step,
            reason=error.reason,
            message=str(error),
            retry_in_s=pause_s,
        )
        commit.append(failed)
        if pause_s is None:
            rules.end_turn(commit, error.reason, str(error))


def _answered(
    turn: Turn, step: int, request: ModelRequest, answer: ModelAnswer
) -> events.ModelAnswered:
    if len(answer.tool_calls) > MAX_CALLS_PER_ANSWER:
        raise OutlastError(f"The model made more than {MAX_CALLS_PER_ANSWER:,} calls at once.")
    calls: dict[str, ToolCall] = {}
    for place, call in enumerate(answer.tool_calls, 1):
        model_id = call.id
        while not model_id or model_id in calls:
            model_id = f"{model_id or 'call'}_{turn.number}_{step}_{place}"
        calls[model_id] = replace(call, id=model_id)
    if answer.usage is not None:
        tokens = answer.usage.input_tokens + answer.usage.output_tokens
    else:
        texts = (request.system, answer.text, *(each.text for each in request.messages))
        tokens = sum(map(len, texts)) // _CHARS_PER_TOKEN
    return events.ModelAnswered(
        turn=turn.number,
        step=step,
        text=answer.text,
        tool_calls=tuple(calls.values()),
        finish_reason=answer.finish_reason,
        usage=answer.usage,
        tokens=tokens,
    )


def _needing_approval(answered: events.ModelAnswered, tools: Sequence[Tool[..., Any]]) -> list[str]:
    """Nobody is asked about a call that could not be made."""
    guarded = [each for each in tools if each.needs_approval]
    return [
        events.call_id(answered.turn, answered.step, index)
        for index, call in enumerate(answered.tool_calls)
        if not isinstance(calling.resolve(guarded, call), str)
    ]


def _record_answer(answered: events.ModelAnswered, to_approve: list[str], commit: Commit) -> None:
    if commit.progress.step != answered.step or commit.progress.is_answered:
        return
    commit.append(answered)
    for call_id in to_approve:
        _ask_approval(commit, call_id)
    if not (answered.tool_calls or commit.queues.pending["next-step"]):
        rules.end_turn(commit, "completed")


def _ask_approval(commit: Commit, call_id: str) -> None:
    call = commit.progress.calls[call_id].call
    commit.append(events.ApprovalRequested(id=call_id, tool=call.name, arguments=call.arguments))


def _next(
    facilities: Facilities, now: Progress, run_id: str, tools: Sequence[Tool[..., Any]]
) -> Next:
    if not _is_open(now, run_id):
        return Next(ended=now.ending.reason if now.ending and now.run_id == run_id else "over")
    if not now.is_answered:
        pause_s = now.failures[-1].retry_in_s if now.failures else None
        return Next(retry_in_s=facilities.runtime.retry_pause_s(pause_s or 0.0))
    by_name, planned = {each.name: each for each in tools}, []
    for call_id, call in now.calls.items():
        tool = by_name.get(call.call.name)
        name, parallel = ("unknown", False) if tool is None else (tool.name, tool.parallel)
        planned.append(PlannedCall(call_id, name, parallel, call.approval is not None))
    return Next(calls=tuple(planned))


def _begin_call(
    run_id: str, call_id: str, tool: Tool[..., Any] | str, approved: bool | None, commit: Commit
) -> CallState | None:
    """None if the tool is to run. In the place of a tool may stand why there is none."""
    if not _is_open(commit.progress, run_id) or call_id not in commit.progress.calls:
        return "done"
    if approved is not None and commit.progress.calls[call_id].awaits_approval:
        commit.append(events.ApprovalAnswered(id=call_id, approved=approved))  # a bare signal
    call = commit.progress.calls[call_id]
    if call.has_started and (isinstance(tool, str) or not tool.idempotent):
        return "cut off"
    if call.verdict is not None and not call.verdict.approved:
        text = f"The call was denied. {call.verdict.reason}".strip()
        rules.finish_call(commit, call_id, "denied", text)
    elif isinstance(tool, str):
        rules.finish_call(commit, call_id, "error", tool)
    elif call.verdict is None and (tool.needs_approval or call.approval):
        if call.approval is None:
            _ask_approval(commit, call_id)
        return "needs approval"
    else:
        commit.append(events.ToolStarted(id=call_id, tool=tool.name))
        return None
    return "done"
