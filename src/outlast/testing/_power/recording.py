"""Runs a workload in a forked child, with strace attached to it.

A fork takes any callable as it is, with nothing to pickle or import again.
"""

import asyncio
import contextlib
import ctypes
import gc
import inspect
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeAlias

from outlast._model.durations import format_seconds
from outlast.testing._power.errors import RecordingError, too_large
from outlast.testing._power.trace import Call, parse

Workload: TypeAlias = Callable[[Path, Callable[[str], None]], object]

ACK_PREFIX = b"outlast-ack:"
_PR_SET_PDEATHSIG = 1
_PR_SET_PTRACER = 0x59616D61
_POLL_S = 0.05
_TRACE_CHARS_PER_BYTE = 4
_TRACE_ALLOWANCE_PER_BYTE = 4  # for the calls' own text, on top of their data
_WITHOUT_DATA = "read,readv,?preadv2,execve,?execveat"
_ATTACHED = re.compile(r"Process (\d+) attached")


@dataclass(frozen=True)
class Recording:
    calls: list[Call]
    pid: int
    cwd: bytes
    began_ns: int


def find_strace() -> str:
    if not sys.platform.startswith("linux"):
        raise RecordingError(
            f"cut_power_everywhere needs Linux and strace, and this is {sys.platform}. "
            "Run this test in a Linux container or in CI, and skip it here."
        )
    if (strace := shutil.which("strace")) is None:
        raise RecordingError(
            "cut_power_everywhere needs strace, which is not on the PATH. "
            "Install it: apt-get install strace, or dnf install strace."
        )
    return strace


def record(
    workload: Workload, directory: Path, names: Iterable[str], timeout_s: float, max_bytes: int
) -> Recording:
    """The calls with those `names`. It keeps its own files beside `directory`."""
    trace, failure = directory.with_name("trace"), directory.with_name("failure")
    command = [find_strace(), "-f", "-y", "-xx", "-s", str(max_bytes), "-o", str(trace)]
    command += ["-e", "trace=" + ",".join(f"?{name}" for name in names)]
    command += ["-e", f"raw={_WITHOUT_DATA}", "-e", "signal=none"]
    cwd, began_ns = bytes(Path.cwd()), time.time_ns()
    trace.touch()
    with contextlib.closing(_Child(workload, directory, failure)) as child:
        child.follow(command, trace, timeout_s, max_bytes)
    if failure.exists():
        told = failure.read_text("utf-8")
        raise RecordingError(f"The workload raised, with no power cut. Mend that first.\n\n{told}")
    if child.exit_code:
        code = child.exit_code
        how = f"exited with status {code}" if code > 0 else f"died of signal {-code}"
        raise RecordingError(f"The workload {how}, with no power cut. Mend that first.")
    with trace.open(encoding="ascii", errors="replace") as lines:
        return Recording(parse(lines), child.pid, cwd, began_ns)


class _Child:
    """The workload's process, which waits until it is followed."""

    def __init__(self, workload: Workload, directory: Path, failure: Path) -> None:
        self.exit_code = 0
        self._strace: subprocess.Popen[bytes] | None = None
        self._said = ""
        ready, is_ready = os.pipe()
        may_go, self._go = os.pipe()
        _flush()
        with warnings.catch_warnings():
            # From 3.12, about other threads. If one held a lock that is needed, we time out.
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            self.pid = os.fork()
        if self.pid == 0:
            _be_child(workload, directory, failure, is_ready, may_go)
        os.close(is_ready)
        os.close(may_go)
        self._ready = ready

    def follow(self, command: list[str], trace: Path, timeout_s: float, max_bytes: int) -> None:
        """Attach strace, and wait for the workload's end."""
        deadline = time.monotonic() + timeout_s
        max_trace_bytes = max_bytes * (_TRACE_CHARS_PER_BYTE + _TRACE_ALLOWANCE_PER_BYTE)
        if not _is_readable(self._ready, timeout_s):
            raise _timed_out(timeout_s)
        self._strace = subprocess.Popen(
            [*command, "-p", str(self.pid)],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C"},
        )
        assert self._strace.stderr is not None
        messages, attached, ended = self._strace.stderr.fileno(), False, False
        while not ended:
            if _is_readable(messages, _POLL_S):
                said = os.read(messages, 65536)
                self._said += said.decode(errors="replace")
                ended = not said
            if not attached and _ATTACHED.search(self._said):
                attached = True
                os.write(self._go, b"!")
            if trace.stat().st_size > max_trace_bytes:
                raise too_large("What the workload writes, to any file or socket,", max_bytes)
            if not ended and time.monotonic() > deadline:
                raise _timed_out(timeout_s)
            if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self._kill_all()
        if not attached:
            raise RecordingError(
                f"strace cannot trace the workload: {self._said.strip()}\n"
                "It needs ptrace. Run a container with --cap-add=SYS_PTRACE, keep the sysctl "
                "kernel.yama.ptrace_scope at 0 or 1, and do not run under another tracer."
            )
        if self._strace.wait():
            raise RecordingError(f"strace failed, so the trace is not whole: {self._said[-500:]}")

    def close(self) -> None:
        self._kill_all()
        if self._strace is not None:
            with self._strace:
                self._strace.kill()
        os.close(self._ready)
        os.close(self._go)
        self.exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def _kill_all(self) -> None:
        """End the child and what it started. It is not yet reaped, so its id is still its own."""
        os.kill(self.pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        if self._strace is None or self._strace.returncode is not None:
            return
        for pid in _ATTACHED.findall(self._said):  # some may have left the group
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{pid}/status").read_bytes()
                if b"TracerPid:\t%d\n" % self._strace.pid in status:
                    os.kill(int(pid), signal.SIGKILL)


def _be_child(
    workload: Workload, directory: Path, failure: Path, is_ready: int, may_go: int
) -> NoReturn:
    status = 1
    try:
        gc.freeze()  # the parent's garbage is not ours to finalize
        os.setsid()
        signal.set_wakeup_fd(-1)
        prctl = ctypes.CDLL(None).prctl
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        # Yama lets only ancestors trace. This admits the parent's descendants, and strace is one.
        prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getppid()))
        os.write(is_ready, b"!")
        os.read(may_go, 1)
        try:
            if inspect.isawaitable(result := workload(directory, _ack)):
                asyncio.run(_wait_for(result))
        except SystemExit as exiting:
            if exiting.code:
                raise
        status = 0
    except BaseException as error:
        failure.write_text(format_error(error), "utf-8", "backslashreplace")
    finally:
        try:
            _flush()
        finally:
            os._exit(status)


def format_error(error: BaseException) -> str:
    """Its traceback, from the first frame of the user's code."""
    frames = error.__traceback__
    while frames is not None:
        module = str(frames.tb_frame.f_globals.get("__name__"))
        if not module.startswith((f"{__package__}.", "asyncio.", "concurrent.futures.")):
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _ack(label: str) -> None:
    if not isinstance(label, str):
        raise TypeError(f"ack takes a str, not {type(label).__name__}. Pass str(...) of it.")
    # It fails, but takes its place in the trace, from any thread or fork and with no descriptor.
    with contextlib.suppress(OSError):
        os.write(-1, ACK_PREFIX + label.encode("utf-8", "surrogatepass"))


async def _wait_for(result: Awaitable[object]) -> None:
    await result


def _is_readable(descriptor: int, timeout_s: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(min(timeout_s, 86_400) * 1000))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _timed_out(timeout_s: float) -> RecordingError:
    return RecordingError(
        f"The workload did not end within {format_seconds(timeout_s)}, and was killed. If it is "
        "slow, raise timeout. If it hangs, mind that it runs in a fork, which has none of the "
        "caller's other threads: make engines, pools and connections inside the workload."
    )
