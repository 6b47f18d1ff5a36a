"""Tears down the tasks of a body that leaves memory, on their own loop and in bounded rounds.

Left to the garbage collector, their `finally` blocks would run inside another run's turn.
"""

import asyncio
import contextlib
import inspect
import sys
import threading
from collections.abc import Coroutine, Iterator
from contextvars import Context
from typing import Any

from outlast._model.errors import WorkflowCodeError
from outlast._workflow.loop import BodyLoop

_ROUNDS = 50


class Unloaded(BaseException):
    """Unwinds a body that leaves memory. `except Exception` does not see it."""


def unwind(loop: BodyLoop) -> None:
    loop.unwinding = True
    if loop.is_empty:
        return
    unstarted = [each for task in loop.tasks for each in _kept_for_later(task)]
    for _ in range(_ROUNDS):
        if loop.tasks:
            _interrupt_tasks(loop)
        elif not loop.close_generators():
            break
        try:
            loop.run_ready()
        except WorkflowCodeError:
            break
        except KeyboardInterrupt:
            raise
        except BaseException:
            continue
    loop.forget_ready()
    if loop.tasks:
        loop.call_soon(_destroy_tasks, loop)
        loop.run_ready()
    for coroutine in filter(_is_unstarted, unstarted):
        coroutine.close()


def _interrupt_tasks(loop: BodyLoop) -> None:
    # Newest first, so that a task is unwound before its task group can cancel it.
    for task in reversed(list(loop.tasks)):
        awaited = getattr(task, "_fut_waiter", None)
        if awaited is None or awaited.get_loop() is not loop:
            task.cancel()
        elif not awaited.done() and not isinstance(awaited, asyncio.Task):
            awaited.set_exception(Unloaded())


def _kept_for_later(task: asyncio.Task[Any]) -> Iterator[Coroutine[Any, Any, Any]]:
    """Coroutines that a task has yet to await. Python would warn that it never did."""
    running: Any = task.get_coro()
    while (frame := getattr(running, "cr_frame", None)) is not None:
        for value in frame.f_locals.values():
            if type(value) is dict:
                yield from filter(_is_unstarted, list(value.values()))
            elif type(value) in (list, tuple):
                yield from filter(_is_unstarted, value)
            elif _is_unstarted(value):
                yield value
        running = running.cr_await


def _is_unstarted(value: object) -> bool:
    return inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED


def _destroy_tasks(loop: BodyLoop) -> None:
    """For tasks that swallow every interruption, as `while True: try ... except:` does."""
    with _unraisable_errors_ignored():
        while loop.tasks:
            task, _ = loop.tasks.popitem()
            with contextlib.suppress(BaseException):
                task.get_coro().close()  # type: ignore[union-attr, unused-ignore]
            # A coroutine that will not close is resumed once more when it is freed. That has to
            # happen here, and the only way to make a task let go of it is to give it another.
            nothing = _nothing()
            asyncio.Task.__init__(task, nothing, loop=loop, context=Context())
            nothing.close()
            loop.forget_ready()


async def _nothing() -> None:
    pass


@contextlib.contextmanager
def _unraisable_errors_ignored() -> Iterator[None]:
    hook, thread = sys.unraisablehook, threading.get_ident()
    sys.unraisablehook = lambda error: None if threading.get_ident() == thread else hook(error)
    try:
        yield
    finally:
        sys.unraisablehook = hook
