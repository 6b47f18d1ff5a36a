"""Runs a handler on a task, the same way for every transport."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from outlast._model.annotations import annotation_of
from outlast._model.codec import codec_for, encode_message
from outlast._model.failures import record_failure
from outlast._workflow.steps import CURRENT_STEP, StepInfo, is_async
from outlast.transports.contract import Handler, RemoteReply, RemoteTask

Offload: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]


async def answer(task: RemoteTask, handler: Handler, offload: Offload) -> RemoteReply:
    """Call it in a task of its own, for which it sets `current_step()`."""
    CURRENT_STEP.set(StepInfo(task.run_id, task.name, task.attempt, task.identity))
    try:
        arguments = _arguments(task, handler)
        if is_async(handler):
            result = handler(*arguments)
        else:
            result = await offload(lambda: handler(*arguments))
        if inspect.isawaitable(result):
            result = await result
        return RemoteReply(task, encode_message(result, f'The result of handler "{task.name}"'))
    except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return RemoteReply(task, failure=record_failure(error))


def _arguments(task: RemoteTask, handler: Handler) -> tuple[object, ...]:
    try:
        first = next(iter(inspect.signature(handler).parameters), None)
    except ValueError:  # some built-in functions have no signature
        first = ""
    if first is None:
        return ()
    return (codec_for(annotation_of(handler, first)).decode(task.input),)
