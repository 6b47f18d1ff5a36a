"""Processes to measure in, and what they use of time and memory. It needs Linux's /proc."""

import asyncio
import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.growth.tables import Figures

T = TypeVar("T")

# Each process is a copy of one that has imported everything and done nothing.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["benchmarks.growth.scenarios", "outlast.stores.postgres.store"])


def apart(work: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
    """In a new process, whose memory holds nothing of an earlier measurement."""
    with ProcessPoolExecutor(1, PROCESSES) as process:
        return process.submit(on_a_loop, work, *arguments).result()


def on_a_loop(work: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
    return asyncio.run(work(*arguments))


def memory_mb(field: str = "VmRSS") -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def family_cpu_s(parent: int) -> float:
    """Of a process and its children, living or ended."""
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    ticks = 0
    for pid in (parent, *map(int, children)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            ticks += sum(map(int, _stat(pid)[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def parent_of(pid: int) -> int:
    return int(_stat(pid)[1])


def _stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


class Meter:
    """What this process, and the database's server if there is one, use from now on."""

    def __init__(self, server: int | None = None) -> None:
        self._server = server
        self._began_mb = memory_mb()
        self._began = self._clocks_s()

    def _clocks_s(self) -> Figures:
        clocks = {"time": time.perf_counter(), "CPU": time.process_time()}
        if self._server is not None:
            clocks["database CPU"] = family_cpu_s(self._server)
        return clocks

    def spent_s(self) -> Figures:
        return {name: now - self._began[name] for name, now in self._clocks_s().items()}

    def added_mb(self) -> float:
        """At the peak."""
        return memory_mb("VmHWM") - self._began_mb

    def costs(self, count: int, noun: str) -> Figures:
        spent = {f"{name} per {noun}, µs": 1e6 * s / count for name, s in self.spent_s().items()}
        return {**spent, "peak memory added, MB": self.added_mb()}


def under(heading: str, figures: Figures) -> Figures:
    return {f"{heading}: {label}": figure for label, figure in figures.items()}
