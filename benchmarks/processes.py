"""Takes one figure, from processes that it starts and always ends."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.lineup import Entrant
from benchmarks.workloads import AT_THE_CUT

ROOT = Path(__file__).parents[1]
_PATIENCE_S = 300


class CannotRunError(Exception):
    """Its message is the reason, in one line."""


@dataclass(frozen=True)
class Installed:
    python: str
    server_program: Path | None = None

    def environment(self) -> dict[str, str]:
        # The peers have their bytecode from pip, so Outlast must be free to write its own.
        variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        if self.server_program:
            variables["PATH"] = f"{self.server_program.parent}{os.pathsep}{variables['PATH']}"
            variables["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"  # or the server calls home
        return variables


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:300]


@contextmanager
def _launched(installed: Installed, *arguments: str) -> Iterator[subprocess.Popen[str]]:
    """A `CannotRunError` from inside is given the process's last words."""

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with any server that it started

    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [installed.python, *arguments],
            cwd=ROOT,
            env=installed.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
        watchdog = threading.Timer(_PATIENCE_S, kill)
        watchdog.start()
        try:
            yield process
        except CannotRunError as error:
            if process.wait() == -signal.SIGKILL:
                raise CannotRunError(f"it was killed, or took over {_PATIENCE_S} s") from None
            errors.seek(0)
            raise CannotRunError(last_line(errors.read()) or str(error)) from None
        finally:
            watchdog.cancel()
            kill()
            process.communicate()


def _output(process: subprocess.Popen[str]) -> str:
    output = process.stdout.read()
    if process.wait() != 0:
        raise CannotRunError(f"it exited with status {process.returncode}")
    return last_line(output)


def output_of(installed: Installed, *arguments: str) -> str:
    """The last line that Python prints, given those arguments."""
    with _launched(installed, *arguments) as process:
        return _output(process)


def _reach_the_cut(process: subprocess.Popen[str]) -> None:
    if f"{AT_THE_CUT}\n" not in process.stdout:  # reads up to that line
        raise CannotRunError("it never reached the step")


def take_figure(
    entrant: Entrant, installed: Installed, workload: str, place: Sequence[str]
) -> float:
    """`place` is a URL, and then the process id of the engine's own server if it has one."""

    def running(function: str) -> list[str]:
        return ["-m", "benchmarks.measure", entrant.adapter, function, *place]

    if workload == "import":
        clock = "time.perf_counter()"
        code = f"import time; start = {clock}; {entrant.imports}; print({clock} - start)"
        return 1e3 * float(output_of(installed, "-c", code))
    if workload != "recovery":
        return float(output_of(installed, *running(workload)))

    with _launched(installed, *running("be_cut_off")) as first:
        _reach_the_cut(first)  # and on leaving, SIGKILL
    start = time.perf_counter()
    with _launched(installed, *running("take_over")) as second:
        _reach_the_cut(second)
        elapsed_s = time.perf_counter() - start
        _output(second)
    return elapsed_s
