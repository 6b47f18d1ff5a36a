"""Tells a task that waits for a real socket or thread from one that waits within the simulation."""

import asyncio
from itertools import dropwhile
from types import FrameType
from typing import Any

from outlast.testing._frames import awaiters, is_users, package_of

_PRIMITIVES = ("asyncio.locks", "asyncio.queues", "asyncio.tasks", "asyncio.taskgroups")
_SIMULATED = ("outlast._engine.", "outlast.agents._", "outlast.testing.")


def waits_outside(task: asyncio.Task[Any]) -> bool:
    awaited = getattr(task, "_fut_waiter", None)
    # Another task, or a gathering of them, is judged by itself.
    if type(awaited) is not asyncio.Future or not (frames := awaiters(task)):
        return False
    if frames[0].f_code is asyncio.sleep.__code__:
        return False
    caller = next(dropwhile(lambda frame: _module_of(frame) in _PRIMITIVES, frames), None)
    if caller is None or _module_of(caller).startswith(_SIMULATED):
        return False
    if caller is not frames[0]:
        # Libraries wait for their sockets on events too.
        return not is_users(caller) and package_of(caller) != "outlast"
    return not is_users(caller) or any(map(_ties_to_a_thread, awaited._callbacks or ()))


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _ties_to_a_thread(entry: tuple[Any, Any]) -> bool:
    """As the callback does that `asyncio.wrap_future` adds."""
    return getattr(entry[0], "__module__", None) == "asyncio.futures"
