"""Bounds a wait in real time, even when the user's code has stopped the event loop."""

import asyncio
import contextlib
import ctypes
import signal
import threading
from collections.abc import Awaitable, Callable
from types import FrameType
from typing import Any, Self

from outlast._engine.attempt import Attempt
from outlast._model.durations import format_seconds
from outlast._model.errors import WorkflowCodeError
from outlast._model.limits import printable
from outlast._workflow.body import Body
from outlast.testing._frames import at_site, package_of, stacks
from outlast.testing._virtual_loop import VirtualLoop
from outlast.transports.handling import answer

__tracebackhide__ = True

_LOOK_EVERY_S = 0.1
_LOOP_GRACE_S = 1.0  # a loop that is merely slow gets this long to notice that time is up
_GENTLE_INTERRUPTIONS = 5
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle")
_WAKE_SIGNAL: int | None = getattr(signal, "SIGURG", None)  # by default it is ignored


class Interrupted(WorkflowCodeError):
    def __str__(self) -> str:
        return "It kept the event loop for longer than the test's patience."


class _InterruptedFirmly(BaseException):
    """For code that catches every `Exception`."""


class Watch:
    """One bounded wait. A class, so that no frame of contextlib's heads a failure's traceback."""

    def __init__(self, patience: "Patience", explain: Callable[[], Awaitable[str]]) -> None:
        self.loop = asyncio.get_running_loop()
        self.timeout = asyncio.timeout(None)
        self.waited_s = 0.0
        self.expired = False
        self.interruptions = 0
        self.culprit: str | None = None  # that had stopped the loop
        self._patience = patience
        self._explain = explain

    async def __aenter__(self) -> Self:
        await self.timeout.__aenter__()
        self._patience.watches.append(self)
        return self

    async def __aexit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self._patience.watches.remove(self)
        try:
            await self.timeout.__aexit__(kind, error, trace)
        except TimeoutError:
            pass
        else:
            if self.culprit is None or not isinstance(error, Exception | None):
                return
        self._patience.ran_out = True
        message = (
            f"{self.culprit or await self._explain()}\nThe test gave up after "
            f"{format_seconds(self._patience.limit_s)} of real time. If the work is only slow, "
            "pass a longer patience=."
        )
        raise AssertionError(printable(message)) from None


class Patience:
    """Counts its own looks and not the clock, so a starved or debugged process gets longer."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s = limit_s
        self.ran_out = False
        self.watches: list[Watch] = []
        self._stopped = threading.Event()
        self._has_signal = False

    def start(self) -> None:
        self._host = threading.current_thread()
        on_main = self._host is threading.main_thread()
        if on_main and _WAKE_SIGNAL and signal.getsignal(_WAKE_SIGNAL) == signal.SIG_DFL:
            signal.signal(_WAKE_SIGNAL, _wake)
            self._has_signal = True
        threading.Thread(target=self._keep_watch, name="outlast-patience", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._has_signal and _WAKE_SIGNAL and signal.getsignal(_WAKE_SIGNAL) is _wake:
            signal.signal(_WAKE_SIGNAL, signal.SIG_DFL)
        self._has_signal = False

    def watch(self, explain: Callable[[], Awaitable[str]]) -> Watch:
        """When time is up, fail the test with what `explain` says."""
        return Watch(self, explain)

    def _expire(self, watch: Watch) -> None:
        if watch in self.watches:
            watch.timeout.reschedule(0)

    # On the watching thread

    def _keep_watch(self) -> None:
        interval_s = min(_LOOK_EVERY_S, self.limit_s / 4)
        while not self._stopped.wait(interval_s):
            if self.watches and not _is_being_debugged():
                for watch in list(self.watches):
                    watch.waited_s += interval_s
                    self._look_at(watch)

    def _look_at(self, watch: Watch) -> None:
        if watch.waited_s >= self.limit_s and not watch.expired:
            watch.expired = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                watch.loop.call_soon_threadsafe(self._expire, watch)
        elif watch.waited_s >= self.limit_s + _LOOP_GRACE_S:
            self._interrupt(watch)

    def _interrupt(self, watch: Watch) -> None:
        host = self._host.ident or 0
        if (culprit := _culprit(stacks().get(host, []))) is None:
            return
        watch.culprit = watch.culprit or culprit
        watch.interruptions += 1
        error = Interrupted if watch.interruptions <= _GENTLE_INTERRUPTIONS else _InterruptedFirmly
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(host), ctypes.py_object(error))
        if _WAKE_SIGNAL and signal.getsignal(_WAKE_SIGNAL) is _wake:
            signal.pthread_kill(host, _WAKE_SIGNAL)


def _wake(_number: int, _frame: FrameType | None) -> None:
    """Brings a blocking call back into Python, where the interruption is raised."""


def _is_being_debugged() -> bool:
    """Whether a debugger has stopped a thread in the middle of Outlast's work."""
    for frames in stacks().values():
        packages = map(package_of, frames)
        # One iterator, so that Outlast is looked for only among the debugger's callers.
        if any(each in _DEBUGGERS for each in packages) and "outlast" in packages:
            return True
    return False


def _culprit(frames: list[FrameType]) -> str | None:
    """The user's code that holds the loop's thread, if any does."""
    for depth, frame in enumerate(frames):
        if frame.f_code is Body.turn.__code__:
            run_id = frame.f_locals["self"].run_id
            return (
                f'The body of run "{run_id}" loops or blocks{at_site(frames[:depth])} without '
                "waiting for a step, a timer or a signal. ctx.now() moves only when it does."
            )
        if frame.f_code is Attempt._call_on_thread.__code__:  # a simulation has no threads
            name = frame.f_locals["self"].call.name
            return f'Step "{name}" is stuck{at_site(frames[:depth])}: it has not returned.'
        if frame.f_code is VirtualLoop._run_once.__code__ and (site := at_site(frames[:depth])):
            return f"The scenario is stuck{site}, and blocks the only thread of a simulation."
        if frame.f_code is Attempt._call_on_loop.__code__:
            who = f'Step "{frame.f_locals["self"].call.name}"'
        elif frame.f_code is answer.__code__:
            who = f'The handler of remote step "{frame.f_locals["task"].name}"'
        else:
            continue
        return (
            f"{who} is stuck{at_site(frames[:depth])}, and blocks the event loop. "
            "An async function must await; blocking code belongs in a plain def."
        )
    return None
