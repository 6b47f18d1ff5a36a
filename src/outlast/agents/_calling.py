"""Calls one tool, and turns whatever comes of it into text for the model."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pydantic_core import to_json

from outlast._engine.facilities import Facilities
from outlast._model.durations import format_seconds
from outlast._model.errors import InvalidInputError
from outlast._model.failures import record_failure
from outlast._model.refusals import one_line
from outlast._workflow.steps import current_step, is_async
from outlast.agents._arguments import parse
from outlast.agents._events import MAX_TEXT_CHARS, ToolOutcome
from outlast.agents._tools import Tool
from outlast.agents.models.contract import ToolCall

logger = logging.getLogger("outlast")


def resolve(
    tools: Sequence[Tool[..., Any]], call: ToolCall
) -> tuple[Tool[..., Any], dict[str, Any]] | str:
    """The tool with its arguments, or what is wrong with the call."""
    found = next((each for each in tools if each.name == call.name), None)
    if found is None:
        names = ", ".join(each.name for each in tools) or "none"
        return f'There is no tool "{call.name[:100]}". The tools are: {names}.'
    try:
        return found, parse(found.name, found._arguments, call.arguments)
    except InvalidInputError as error:
        return _shortened(str(error))


async def call_tool(
    facilities: Facilities, tool: Tool[..., Any], arguments: dict[str, Any]
) -> tuple[ToolOutcome, str]:
    work, timeout = partial(tool.function, **arguments), asyncio.timeout(tool.timeout_s)
    try:
        async with timeout:
            result = work() if is_async(work) else await _on_a_thread(facilities, work, timeout)
            if inspect.isawaitable(result):
                result = await result
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) is not None and task.cancelling():
            raise
        if timeout.expired():
            waited = format_seconds(tool.timeout_s or 0)
            return "error", f"The call timed out after {waited}. It may have taken effect."
        logger.info(
            'Tool "%s" failed.', tool.name, exc_info=error, extra={"run_id": current_step().run_id}
        )
        return "error", _shortened(describe(error))
    try:
        return "ok", _shortened(result if isinstance(result, str) else to_json(result).decode())
    except Exception as error:
        return "error", f"The call was made, but its result is not JSON: {one_line(error)}"


def describe(error: BaseException) -> str:
    record = record_failure(error)
    return f"{record['type']}: {record['message']}".removesuffix(": ")


async def _on_a_thread(
    facilities: Facilities, work: Callable[[], Any], timeout: asyncio.Timeout
) -> Any:
    done, outcome = asyncio.Event(), list[Any]()
    context, is_wanted = contextvars.copy_context(), True

    def on_done(result: object, error: BaseException | None) -> None:
        outcome.extend((result, error))
        done.set()

    facilities.step_threads.submit(lambda: context.run(work) if is_wanted else None, on_done)
    try:
        await done.wait()
    except asyncio.CancelledError:
        is_wanted = False  # if it still waits for a thread
        if not timeout.expired():
            await done.wait()  # a thread cannot be stopped, and the next turn must not overtake it
        raise
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def _shortened(text: str) -> str:
    if len(text) <= MAX_TEXT_CHARS:
        return text
    return f"{text[:MAX_TEXT_CHARS]}\n[{len(text) - MAX_TEXT_CHARS:,} more characters were cut]"
