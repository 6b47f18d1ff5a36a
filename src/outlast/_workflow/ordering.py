"""Makes the sets that asyncio walks come out in the same order in every process.

`asyncio.wait` and `as_completed` keep what they are given in sets, whose order follows hashes,
which follow memory addresses. A body's tasks and futures hash by creation number instead. What
that cannot cover is refused.
"""

import asyncio
import asyncio.tasks
from collections.abc import Coroutine, Iterable, MappingView
from types import CodeType, FrameType
from typing import Any

from outlast._model.errors import WorkflowCodeError

_TASKS_MODULE = vars(asyncio.tasks)
_ITERATOR = _TASKS_MODULE.get("_AsCompletedIterator")  # Python 3.13 and later

WAIT: CodeType = _TASKS_MODULE["_wait"].__code__
AS_COMPLETED: CodeType = (_ITERATOR.__init__ if _ITERATOR else asyncio.as_completed).__code__


class RankedFuture(asyncio.Future[Any]):
    __slots__ = ("_rank",)

    def __init__(self, rank: int, loop: asyncio.AbstractEventLoop) -> None:
        self._rank = rank
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._rank


class RankedTask(asyncio.Task[Any]):
    __slots__ = ("_rank",)

    def __init__(self, rank: int, coroutine: Coroutine[Any, Any, Any], **options: Any) -> None:
        self._rank = rank  # first, because Task.__init__ hashes the task
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._rank


def require_ranked(futures: Iterable[object], function: str) -> None:
    if not all(isinstance(future, RankedTask | RankedFuture) for future in futures):
        raise WorkflowCodeError(
            f"asyncio.{function} was given the result of asyncio.gather or a bare asyncio.Future, "
            "whose place in a set differs from one process to the next. Await it inside a task "
            "made with asyncio.create_task, and pass that task."
        )


def as_completed_coroutines(caller: FrameType | None, wanted: object) -> list[Any] | None:
    """If `as_completed` is making a task of `wanted`: all its coroutines, in the user's order."""
    while caller is not None and caller.f_globals is _TASKS_MODULE:
        if caller.f_code is AS_COMPLETED:
            given = caller.f_locals["aws" if _ITERATOR else "fs"]
            if isinstance(given, list | tuple | dict | MappingView):
                items: Any = given
                coroutines = [item for item in dict.fromkeys(items) if asyncio.iscoroutine(item)]
                if wanted in coroutines:
                    return coroutines
            raise WorkflowCodeError(
                "asyncio.as_completed would start these in an order that differs from one process "
                "to the next. Pass it a list of coroutines, or tasks."
            )
        caller = caller.f_back
    return None
