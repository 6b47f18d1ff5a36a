"""Makes the sets that asyncio walks come out in the same order in every process.

`asyncio.wait` and `as_completed` keep what they are given in sets, whose order follows hashes,
which follow memory addresses. A body's tasks and futures hash by rank instead: a number that
follows from which task made them, and as which of its children. So it does not depend on how
branches interleave, which differs between Pythons. What ranks cannot cover is refused.
"""

import asyncio
import asyncio.tasks
import itertools
from collections.abc import Coroutine, Iterable, Iterator, MappingView
from types import CodeType, FrameType
from typing import Any

from outlast._model.errors import WorkflowCodeError

_TASKS_MODULE = vars(asyncio.tasks)
_ITERATOR = _TASKS_MODULE.get("_AsCompletedIterator")  # Python 3.13 and later

WAIT: CodeType = _TASKS_MODULE["_wait"].__code__
AS_COMPLETED: CodeType = (_ITERATOR.__init__ if _ITERATOR else asyncio.as_completed).__code__
SHIELD: CodeType = asyncio.shield.__code__
WRAP_FUTURE: CodeType = asyncio.wrap_future.__code__
_WAIT_FOR: CodeType = asyncio.wait_for.__code__


def ranks_below(rank: int) -> Iterator[int]:
    """Consecutive, and far from other tasks': asyncio keeps all tasks of a process in one set."""
    return itertools.count((rank * 0x9E3779B97F4A7C15 % 2**64) >> 24 << 10)


class RankedFuture(asyncio.Future[Any]):
    __slots__ = ("_rank",)

    def __init__(self, rank: int, loop: asyncio.AbstractEventLoop) -> None:
        self._rank = rank
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._rank


class RankedTask(asyncio.Task[Any]):
    __slots__ = ("_rank", "child_ranks")

    def __init__(
        self,
        rank: int,
        child_ranks: Iterator[int],
        coroutine: Coroutine[Any, Any, Any],
        **options: Any,
    ) -> None:
        self._rank = rank  # first, because Task.__init__ hashes the task
        self.child_ranks = child_ranks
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


def task_maker(caller: FrameType | None) -> FrameType | None:
    """The frame of `as_completed` or `wait_for`, if one of them is asking for a task."""
    while caller is not None and caller.f_globals is _TASKS_MODULE:
        if caller.f_code is AS_COMPLETED or caller.f_code is _WAIT_FOR:
            return caller
        caller = caller.f_back
    return None


def as_completed_coroutines(as_completed: FrameType, wanted: object) -> list[Any]:
    """All the coroutines that `as_completed` was given with `wanted`, in the user's order."""
    given: Any = as_completed.f_locals["aws" if _ITERATOR else "fs"]
    if isinstance(given, list | tuple | dict | MappingView):
        items: Any = given
        coroutines = [item for item in dict.fromkeys(items) if asyncio.iscoroutine(item)]
        if wanted in coroutines:
            return coroutines
    raise WorkflowCodeError(
        "asyncio.as_completed would start these in an order that differs from one process to the "
        "next. Pass it a list of coroutines, or tasks."
    )
