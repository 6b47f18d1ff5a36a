"""Gives a body another clock and other luck for one replay, and no other code any sign of it."""

import contextlib
import ctypes
import functools
import gc
import random
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from time import localtime
from typing import Any

from outlast.testing._readings import (
    CLOCK_FUNCTIONS,
    SHARED_GENERATOR,
    Readings,
    is_bystander,
    source_of,
)

# Later draws of a turn are left to chance, or a loop that wants a new value would never end.
_LOADED_DRAWS = 64
_ALMOST_ZERO = 1e-12
_STRATA = 20
_TICK_S = 0.001
_YEAR_S = 365 * 86_400
_RACE_ENDS_AT = 1_000 * _YEAR_S  # while it is still a valid datetime
_MISSING = object()


@dataclass(frozen=True)
class Trial:
    number: int
    moment: datetime | None = None  # on the local clock
    leap_s: float = 0.0  # between two readings
    luck: float | None = None  # where in its range each draw falls; None for anywhere


def trials() -> Iterator[Trial]:
    """The most telling first. They cover each hour, weekday, day and month, past and future."""
    lucks: list[float | None] = [_ALMOST_ZERO, 1 - _ALMOST_ZERO]
    for stratum in range(_STRATA):
        lucks += [(stratum + 0.5) / _STRATA] if stratum % 2 else [None, (stratum + 0.5) / _STRATA]
    for index, luck in enumerate(lucks):
        day, month, year = index % 31 + 1, index % 12 + 1, 2080 if index % 2 else 2001
        while datetime(year, month, day).weekday() != index % 7:
            year += 1
        moment = datetime(year, month, day, index * 13 % 24, index * 31 % 60, index * 37 % 60)
        yield Trial(index + 1, moment, _TICK_S, luck)
        if index == 1:  # a clock that races, for a body that measures how long something took
            yield Trial(len(lucks) + 1, moment, _YEAR_S)


class Disturbance:
    """Enter it only around code that does not yield to the event loop."""

    def __init__(self, trial: Trial, readings: Readings) -> None:
        self._trial = trial
        self._readings = readings
        self._now = 0.0 if trial.moment is None else trial.moment.timestamp()
        self._draws = 0
        self._thread: int | None = None
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        try:
            # The collector would run other people's finalisers and callbacks amid the body's code.
            if gc.isenabled():
                gc.disable()
                self._undo.callback(gc.enable)
            self._replace_shared_generator()
            for builtin, namespaces in self._readings.builtins.items():
                self._replace(builtin, list(namespaces.values()))
        except BaseException:
            self._undo.close()
            raise
        self._thread = threading.get_ident()

    def __exit__(self, *_exception: object) -> None:
        self._thread = None
        self._undo.close()

    def begin_turn(self) -> None:
        self._draws = 0

    # Putting the false in place of the real

    def _replace_shared_generator(self) -> None:
        """Always, so that no replay uses up the numbers of a test that has seeded it."""
        own = vars(SHARED_GENERATOR)
        self._set(own, "gauss_next", None)
        for name in ("random", "getrandbits", "_randbelow"):
            real = getattr(SHARED_GENERATOR, name)
            switch = self._switch(real, self._false_draw(name), f"random.{name}")
            self._set(own, name, switch)
            if vars(random).get(name) == real:  # and not a mock of the test's
                self._set(vars(random), name, switch)

    def _replace(self, builtin: Any, namespaces: list[dict[str, Any]]) -> None:
        source, owner, name = source_of(builtin), builtin.__self__, builtin.__name__
        false: Callable[..., Any]
        if source == "time":
            false = functools.partial(self._read_time, builtin)
            namespaces.append(vars(owner))
        elif source == "datetime":
            false = functools.partial(self._read_datetime, name, owner)
            self._replace_class_method(next(c for c in owner.__mro__ if name in vars(c)), name)
        elif source == "system":
            false = lambda size: self._bits(8 * size).to_bytes(size)  # noqa: E731
            namespaces += [vars(sys.modules["os"]), vars(random)]
        elif name == "seed":
            return  # `Readings` undoes it
        else:
            false = self._false_draw(name)
        switch = self._switch(builtin, false)
        # `from time import time` leaves a copy in the globals of whoever calls it.
        places = [
            (namespace, key)
            for namespace in namespaces
            for key, value in list(namespace.items())
            if type(value) is type(builtin) and value == builtin
        ]
        for namespace, key in places:
            self._set(namespace, key, switch)

    def _replace_class_method(self, cls: type, name: str) -> None:
        """`datetime` refuses `setattr`, and a subclass in its place would break `isinstance`."""
        method = vars(cls)[name]

        def real(owner: type, *args: Any, **keywords: Any) -> Any:
            return method.__get__(None, owner)(*args, **keywords)

        switch = classmethod(self._switch(real, functools.partial(self._read_datetime, name)))
        (attributes,) = gc.get_referents(vars(cls))
        clear_caches = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
            ("PyType_Modified", ctypes.pythonapi)
        )
        # The caches hold no reference of their own, so `switch` must outlive its place in them.
        self._undo.callback(lambda _kept: clear_caches(cls), switch)
        self._set(attributes, name, switch)
        clear_caches(cls)

    def _set(self, namespace: dict[str, Any], key: str, value: object) -> None:
        before = namespace.get(key, _MISSING)
        if before is _MISSING:
            self._undo.callback(namespace.pop, key, None)
        else:
            self._undo.callback(namespace.__setitem__, key, before)
        namespace[key] = value

    def _switch(
        self, real: Callable[..., Any], false: Callable[..., Any], name: str | None = None
    ) -> Callable[..., Any]:
        def switch(*args: Any, **keywords: Any) -> Any:
            if threading.get_ident() != self._thread or is_bystander(caller := sys._getframe(1)):
                return real(*args, **keywords)
            if name is not None:
                self._readings.note(name, caller)
            return false(*args, **keywords)

        return switch

    # The false clock

    def _read(self) -> float:
        self._now += self._trial.leap_s if self._now < _RACE_ENDS_AT else _TICK_S
        return self._now

    def _read_time(self, real: Any, *args: Any) -> Any:
        name = real.__name__
        if name in CLOCK_FUNCTIONS:
            return self._read()
        if name.endswith("_ns"):
            return int(self._read() * 1e9)
        if name in ("strftime", "asctime"):
            given = len(args) > (name == "strftime")
            return real(*args) if given else real(*args, localtime(self._read()))
        return real(self._read() if not args or args[0] is None else args[0])

    def _read_datetime(self, name: str, cls: Any, tz: Any = None) -> Any:
        if name == "utcnow":
            return cls.fromtimestamp(self._read(), UTC).replace(tzinfo=None)
        return cls.fromtimestamp(self._read(), *([] if tz is None else [tz]))

    # The false luck

    @functools.cached_property
    def _chance(self) -> random.Random:
        return random.Random(self._trial.number)

    def _false_draw(self, name: str) -> Callable[..., Any]:
        draws: dict[str, Callable[..., Any]] = {
            "random": lambda: self._luck() or self._chance.random(),
            "getrandbits": self._bits,
            "_randbelow": self._below,
        }
        return draws[name]

    def _luck(self) -> float | None:
        self._draws += 1
        return self._trial.luck if self._draws <= _LOADED_DRAWS else None

    def _bits(self, count: int) -> int:
        return self._below(1 << count)

    def _below(self, limit: int) -> int:
        if (luck := self._luck()) is None:
            return self._chance.randrange(limit)
        if luck > 1 - 2 * _ALMOST_ZERO:
            return limit - 1
        return limit * int(luck * 2**32) >> 32
