"""Runs a handler on a task, and makes a reply of whatever happens."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from outlast._model.annotations import annotation_of
from outlast._model.codec import codec_for, encode_message
from outlast._model.failures import record_failure
from outlast._workflow.steps import CURRENT_STEP, StepInfo, is_async
from outlast.transports.contract import Handler
from outlast.transports.tasks import RemoteReply, RemoteTask

Offload: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]


async def answer(
    task: RemoteTask, handler: Handler, offload: Offload, emit: Callable[[str], None]
) -> RemoteReply:
    """Call it in a task of its own, for which it sets `current_step()`."""
    CURRENT_STEP.set(StepInfo(task.run_id, task.name, task.attempt, task.key, emit))
    try:
        arguments = _arguments(task, handler)
        if is_async(handler):
            result = handler(*arguments)
        else:
            result, error = await offload(lambda: _outcome_of(handler, arguments))
            if error is not None:
                return RemoteReply(task, failure=record_failure(error))
        if inspect.isawaitable(result):
            result = await result
        return RemoteReply(task, encode_message(result, f'The result of handler "{task.name}"'))
    except asyncio.CancelledError as error:
        if (running := asyncio.current_task()) is not None and running.cancelling():
            raise
        return RemoteReply(task, failure=record_failure(error))  # of something that it awaited
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return RemoteReply(task, failure=record_failure(error))


def _outcome_of(handler: Handler, arguments: tuple[object, ...]) -> tuple[Any, Exception | None]:
    """As a value, since a future refuses to carry a `StopIteration`, and would never finish."""
    try:
        return handler(*arguments), None
    except Exception as error:
        return None, error


def _arguments(task: RemoteTask, handler: Handler) -> tuple[object, ...]:
    try:
        first = next(iter(inspect.signature(handler).parameters), None)
    except ValueError:  # some built-in functions have no signature
        first = ""
    if first is None:
        return ()
    return (codec_for(annotation_of(handler, first)).decode(task.input),)
