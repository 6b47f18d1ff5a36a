"""Records a workload, and runs a check on the states that a power cut could leave."""

import asyncio
import inspect
import random
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from outlast._model.durations import Duration, format_seconds, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast.testing import _captured
from outlast.testing._failure import SimulationFailure
from outlast.testing._power.cuts import FEWEST_STATES, choose, shrink
from outlast.testing._power.disk import Cut, Disk
from outlast.testing._power.events import Ack, Change
from outlast.testing._power.images import build, digest, image_of, remove, scan
from outlast.testing._power.playback import TRACED, History, play
from outlast.testing._power.recording import Workload, find_strace, record
from outlast.testing._power.story import Story
from outlast.testing._power.tree import Tree

Check: TypeAlias = Callable[[Path, list[str]], object]

_MIB = 1024 * 1024
_MAX_BYTES_RANGE = (64 * 1024, 512 * _MIB)  # strace takes no longer strings
_SHARE_BETWEEN_WRITES = 8


@dataclass(frozen=True)
class PowerCutReport:
    """What `cut_power_everywhere` tried, when every check passed."""

    points: int
    """Where the power was cut: at the start, and after each change, sync and ack."""
    states: int
    """How many times the check ran: once for each different directory and list of acks."""
    acked: tuple[str, ...]
    """Everything that the workload acknowledged, in order."""
    unseen: tuple[str, ...]
    """Writes that a trace cannot show. No state holds them."""


def cut_power_everywhere(
    workload: Workload,
    check: Check,
    *,
    setup: Callable[[Path], object] | None = None,
    states_per_point: int = 32,
    seed: int = 0,
    timeout: Duration = 60,
    max_bytes: int = 64 * _MIB,
) -> PowerCutReport:
    """Prove that what `workload` acknowledges survives a power cut. It needs Linux and strace.

    `workload(directory, ack)` runs once, in a forked process, and calls `ack(text)` whenever it
    has promised something. `check(directory, acked)` runs in this process, on each directory that
    a cut could leave. If it raises or returns False, `SimulationFailure` tells what was lost.
    `setup(directory)` makes files that are safely on the disk beforehand. All three may be async.

    `timeout` bounds the workload, and each call of an async check or setup. `max_bytes` bounds
    what the workload writes.
    """
    _require_function("workload", workload, "directory", "ack")
    _require_function("check", check, "directory", "acked")
    if setup is not None:
        _require_function("setup", setup, "directory")
    _require_int("states_per_point", states_per_point, FEWEST_STATES, 1_000_000)
    _require_int("seed", seed, -(2**63), 2**64)
    _require_int("max_bytes", max_bytes, *_MAX_BYTES_RANGE)
    timeout_s = to_seconds(timeout, "timeout")
    find_strace()
    with tempfile.TemporaryDirectory(prefix="outlast-", ignore_cleanup_errors=True) as scratch:
        directory = Path(scratch).resolve() / "workload"
        directory.mkdir()
        if setup is not None:
            _complete(setup(directory), timeout_s)
        tree = Tree(scan(directory, max_bytes), bytes(directory), max_bytes)
        recording = record(workload, directory, TRACED, timeout_s, max_bytes)
        directory.mkdir(exist_ok=True)  # if it is gone, the trace tells how
        history = play(recording, tree, image_of(scan(directory, max_bytes)))
        del recording
        remove(directory)  # or a check that follows a stored path would find all in order
        return _Search(history, check, directory, seed, timeout_s).run(states_per_point)


class _Search:
    def __init__(
        self, history: History, check: Check, origin: Path, seed: int, timeout_s: float
    ) -> None:
        self._history = history
        self._check = check
        self._origin = origin
        self._seed = seed
        self._timeout_s = timeout_s
        self._disk = Disk(history.root)
        self._acked: list[str] = []
        self._verdicts: dict[tuple[bytes, int], BaseException | None] = {}
        self._printed: dict[int, str] = {}  # by the id of a check's error

    def run(self, states_per_point: int) -> PowerCutReport:
        events, rng = self._history.events, random.Random(self._seed)
        for point, upcoming in enumerate([*events, None]):
            count = states_per_point
            if isinstance(upcoming, Change):
                # Each state here is also one of the next point's, with that change lost.
                count = max(2, count // _SHARE_BETWEEN_WRITES)
            for cut in choose(self._disk, count, rng):
                if self._fails(cut):
                    raise self._failure(point, shrink(self._disk, cut, self._fails))
            if isinstance(upcoming, Ack):
                self._acked.append(upcoming.label)
            elif upcoming is not None:
                self._disk.advance(upcoming)
        return PowerCutReport(
            len(events) + 1, len(self._verdicts), tuple(self._acked), tuple(self._history.unseen)
        )

    def _fails(self, cut: Cut) -> bool:
        return self._error_after(cut) is not None

    def _error_after(self, cut: Cut) -> BaseException | None:
        image = self._disk.after(cut)
        state = (digest(image), len(self._acked))
        if state not in self._verdicts:
            # A path of its own, so that nothing that an earlier check left open can reach it.
            directory = self._origin.with_name(f"cut-{len(self._verdicts)}")
            directory.mkdir()
            build(image, directory, self._origin)
            _captured.begin_round()
            error = self._verdicts[state] = self._run_check(directory)
            printed = _captured.end_round()
            if error is not None:
                self._printed[id(error)] = printed
            remove(directory)
        return self._verdicts[state]

    def _run_check(self, directory: Path) -> BaseException | None:
        try:
            result = _complete(self._check(directory, list(self._acked)), self._timeout_s)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # pytest's own failures are not Exceptions
            return error
        return AssertionError("The check returned False.") if result is False else None

    def _failure(self, point: int, cut: Cut) -> SimulationFailure:
        error, image, history = self._error_after(cut), self._disk.after(cut), self._history
        assert error is not None
        kept_in = Path(tempfile.mkdtemp(prefix="outlast-power-cut-"))
        build(image, kept_in, self._origin)
        story = Story(
            events=history.events[:point],
            unsynced=self._disk.unsynced,
            cut=cut,
            image=image,
            error=error,
            kept_in=kept_in,
            unseen=history.unseen,
            seed=self._seed,
        )
        failure = SimulationFailure(str(story))
        failure.__cause__ = error
        _captured.add_to(failure, self._printed[id(error)])
        return failure


def _complete(result: object, timeout_s: float) -> object:
    if not inspect.isawaitable(result):
        return result
    if _is_in_event_loop():
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, _within(result, timeout_s)).result()
    return asyncio.run(_within(result, timeout_s))


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _within(result: Awaitable[object], timeout_s: float) -> object:
    try:
        async with asyncio.timeout(timeout_s) as limit:
            return await result
    except TimeoutError as error:
        if limit.expired():
            raise TimeoutError(f"It did not end within {format_seconds(timeout_s)}.") from error
        raise


def _require_function(role: str, function: Callable[..., object], *parameters: str) -> None:
    usage = f"Pass a function that is called as {role}({', '.join(parameters)})."
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidOptionError(f"The {role} is a generator, so its body would not run. {usage}")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        raise InvalidOptionError(f"Cannot call the {role}: {error}. {usage}") from None
    except ValueError:
        pass  # some built-in callables do not tell


def _require_int(name: str, value: int, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InvalidOptionError(
            f"Invalid {name} {value!r}. Give a whole number from {least:,} to {most:,}."
        )
