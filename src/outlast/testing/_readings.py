"""Notices where a body reads the real clock or real randomness."""

import contextlib
import random
import sys
from collections.abc import Iterator
from datetime import date
from types import FrameType, ModuleType
from typing import Any, Literal, TypeAlias

from outlast.testing._frames import at_site, callers, is_users, package_of

Source: TypeAlias = Literal["time", "datetime", "shared generator", "system"]

SHARED_GENERATOR: random.Random = vars(random)["_inst"]

CLOCK_FUNCTIONS = ("time", "monotonic", "perf_counter")
_OF_TIME = {
    *CLOCK_FUNCTIONS,
    *(f"{name}_ns" for name in CLOCK_FUNCTIONS),
    *("localtime", "gmtime", "ctime", "asctime", "strftime"),
}
_OF_DATETIME = {"now", "utcnow", "today"}
_NAMES = frozenset({*_OF_TIME, *_OF_DATETIME, "random", "getrandbits", "seed", "urandom"})
# They read the clock for themselves, and must always be told the truth.
_BYSTANDERS = frozenset({"outlast", "logging", "asyncio", "threading", "queue"})
_MAX_SITES = 3


def source_of(builtin: Any) -> Source | None:
    owner, name = builtin.__self__, builtin.__name__
    if isinstance(owner, ModuleType):
        if owner.__name__ == "time" and name in _OF_TIME:
            return "time"
        return "system" if name == "urandom" else None
    if isinstance(owner, type):
        return "datetime" if name in _OF_DATETIME and issubclass(owner, date) else None
    return "shared generator" if owner is SHARED_GENERATOR else None


def is_bystander(frame: FrameType) -> bool:
    return package_of(frame) in _BYSTANDERS


class Readings:
    def __init__(self) -> None:
        self.sites: dict[str, None] = {}  # such as "datetime.now() at shop.py:14"
        # Each built-in function that was called, with the globals of its callers, by their ids.
        self.builtins: dict[Any, dict[int, dict[str, Any]]] = {}
        self.reaches_shared_generator = False  # the real one, past its stand-ins
        self._shared_state: Any = None
        self._replays = 0

    def note(self, name: str, frame: FrameType) -> None:
        if len(self.sites) >= _MAX_SITES:
            return
        for caller in callers(frame):
            if is_users(caller) or is_bystander(caller):
                self.sites[f"{name}(){at_site([caller])}"] = None
                return
            name = f"{package_of(caller)}.{caller.f_code.co_name}"

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread's calls, and then give any profiler its place back."""
        self._replays += 1
        previous: Any = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            if previous is None or callable(previous):
                sys.setprofile(previous)
            else:
                sys.setprofile(None)
                previous.enable()  # cProfile's, before Python 3.12
            if self._shared_state is not None:
                SHARED_GENERATOR.setstate(self._shared_state)
                self._shared_state = None

    def _on_event(self, frame: FrameType, event: str, called: Any) -> None:
        if event != "c_call" or called.__name__ not in _NAMES or is_bystander(frame):
            return
        source = source_of(called)
        if source is not None:
            if source == "shared generator" and self._shared_state is None:
                self.reaches_shared_generator = True
                self._shared_state = SHARED_GENERATOR.getstate()
                SHARED_GENERATOR.seed(self._replays)  # or each replay would draw the same
            self.builtins.setdefault(called, {})[id(frame.f_globals)] = frame.f_globals
            owner = called.__self__
            prefix = {"shared generator": "random", "system": "os"}.get(source) or owner.__name__
            self.note(f"{prefix}.{called.__name__}", frame)
        elif frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            self.note("random.Random", frame)  # a generator that seeds itself
