"""Plays one history on a virtual loop of its own, and clears everything away."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from outlast._model.errors import InvalidOptionError
from outlast.testing._delivery.history import History
from outlast.testing._delivery.ledger import BrokenPromise
from outlast.testing._delivery.subject import Subject
from outlast.testing._delivery.world import World
from outlast.testing._simulation.outside import waits_outside
from outlast.testing._virtual_loop import VirtualLoop

_CANCELS_AT_THE_END = 20
_NOT_SIMULATED = (
    "The server waits for a thread or a socket, which virtual time cannot follow. Make its "
    "handlers and their dependencies `async def`, and replace other services with fakes."
)


@dataclass(frozen=True)
class Played:
    error: Exception | None
    trace: list[str]
    events: Counter[str]
    server_error: Exception | None  # the last

    @property
    def verdict(self) -> str:
        kind = "" if isinstance(self.error, BrokenPromise) else f"{type(self.error).__name__}: "
        return f"{kind}{self.error}"


class _Loop(VirtualLoop):
    has_met_a_thread = False

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, **options: Any
    ) -> asyncio.Handle:
        self.has_met_a_thread |= threading.get_ident() != self._own_thread
        return super().call_soon_threadsafe(callback, *args, **options)


def play(subject: Subject, history: History, *, is_first: bool = False) -> Played:
    """The first has one request at a time, so there any wait on a bare future is for a thread."""
    return _Round(subject, is_first).play(history)


class _Round:
    def __init__(self, subject: Subject, is_first: bool) -> None:
        self._subject = subject
        self._is_first = is_first
        self._loop = loop = _Loop()
        self._world: World | None = None
        self._errors: list[Exception] = []
        self._tasks: list[asyncio.Task[Any]] = []  # held, or the collector would end a dead one's
        loop.on_idle, loop.on_task = self._on_idle, lambda task, _: self._tasks.append(task)
        loop.set_exception_handler(self._on_error)

    def play(self, history: History) -> Played:
        loop = self._loop
        try:
            main = loop.create_task(self._main(history), context=loop.current.context.copy())
            loop.run_forever()
            if main.done():
                main.result()  # what is no Exception, such as a test's skip
            error, world = next(iter(self._errors), None), self._world
            if loop.has_met_a_thread:
                raise InvalidOptionError(_NOT_SIMULATED)
            is_misuse = self._is_first or world is None
            if error and is_misuse and not isinstance(error, BrokenPromise):
                raise error
            assert world is not None
            server_error = next(reversed(world.link.errors), None)
            return Played(error, world.trace[:], world.events.copy(), server_error)
        finally:
            self._clear_away()

    async def _main(self, history: History) -> None:
        try:
            self._world = World(self._subject, self._loop, self._fail)
            await self._world.play(history)
        except Exception as error:
            self._errors.append(error)
        finally:
            self._loop.stop()

    def _fail(self, error: Exception) -> None:
        self._errors.append(error)
        self._loop.stop()

    def _on_error(self, _loop: object, context: dict[str, Any]) -> None:
        if "handle" in context:
            self._fail(context["exception"])

    def _on_idle(self) -> None:
        loop, world = self._loop, self._world
        if self._is_first and any(map(waits_outside, self._tasks)):
            loop.has_met_a_thread = True
            loop.stop()
        elif world is not None and world.leap_us:
            loop.advance_to(loop.now_us + world.leap_us)
            world.leap_us = 0
        elif (when_us := loop.next_timer_us()) is not None:
            loop.advance_to(when_us)
        else:
            self._fail(BrokenPromise("everything waits, and nothing can end the wait"))

    def _clear_away(self) -> None:
        """Only now do the killed unwind."""
        loop, world = self._loop, self._world
        loop.on_idle = loop.stop
        try:
            for process in world.processes if world else ():
                loop.resume(process)
            for _ in range(_CANCELS_AT_THE_END):
                loop.run_forever()  # first, or a task that has not begun would never be awaited
                if not (left := [task for task in self._tasks if not task.done()]):
                    break
                for task in left:
                    task.cancel()
                if loop.has_met_a_thread:
                    loop.wait_for_real(0.05)
            if loop._asyncgens:  # type: ignore[attr-defined]
                loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            loop.close()
            if world is not None:
                world.database.close()
