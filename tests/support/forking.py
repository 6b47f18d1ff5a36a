"""`Popen` and `run` for Python programs whose start is not what is tested.

Importing takes most of such a program's time. So it is forked from a server that has done the
imports, and is in all else a child like any other: with its own environment, folder and streams,
open to signals, and ending as an interpreter does. Off Linux, and with options that a fork could
not honour, it is started in the ordinary way.

A test of what a program imports needs `subprocess` itself.
"""

import atexit
import contextlib
import ctypes
import functools
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

_SERVER = Path(__file__).with_name("fork_server.py")
_FLAGS = ("-B", "-P")
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")
_SETTINGS = {"PYTHONIOENCODING", "PYTHONPATH"}
_OPTIONS = {"bufsize", "cwd", "env", "stderr", "stdin", "stdout", "text"}
_PR_SET_CHILD_SUBREAPER = 36
_one_at_a_time = threading.Lock()


class Popen(subprocess.Popen):
    """`preload` names modules that the program would import.

    A pytest that finds its own plugins must import `outlast` itself, to rewrite its assertions.
    """

    def __init__(self, command, *, preload=("outlast",), **options):
        self._preload = preload
        self._is_plain = options.keys() <= _OPTIONS
        super().__init__(command, **options)

    def _execute_child(self, *details):
        command, cwd, env, pipes = details[0], details[5], details[6], details[10:16]
        python, *words = map(os.fspath, command)
        flags = tuple(itertools.takewhile(_FLAGS.__contains__, words))
        program = words[len(flags) :]
        ends = (pipes[0], pipes[3], pipes[5])
        streams = [own if end == -1 else end for own, end in enumerate(ends)]
        is_known = program[0] in ("-m", "-c") or not program[0].startswith("-")
        env = dict(os.environ if env is None else env)
        settings = frozenset(item for item in env.items() if item[0].startswith(_READ_AT_START))
        changed = {name for name, value in settings if os.environ.get(name) != value}
        is_plain = self._is_plain and python == sys.executable and is_known and changed <= _SETTINGS
        if not (sys.platform == "linux" and is_plain) or any(map(os.isatty, streams)):
            return super()._execute_child(*details)

        modules = tuple(self._preload)
        if program[0] != "-c" and any(word.startswith("postgresql://") for word in program):
            modules += ("outlast.stores.postgres.store",)
        request = {"program": program, "cwd": str(Path(cwd or ".").absolute()), "env": env}
        with _one_at_a_time:
            self.pid = next(_servers(flags, settings, modules)).fork(request, streams)
        self._child_created = True
        return self._close_pipe_fds(*pipes)


def run(command, *, timeout=None, **options):
    """As `subprocess.run`, with the output captured as text."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with Popen(command, text=True, **streams | options) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, out, err)


@functools.cache
def _servers(*kind):
    """Two take turns, so that a program and the next differ in their hashes and addresses."""
    return itertools.cycle(_Server(*kind) for _ in range(2))


class _Server:
    def __init__(self, flags, settings, modules):
        others = {k: v for k, v in os.environ.items() if not k.startswith(_READ_AT_START)}
        self._line, far_end = socket.socketpair()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, *flags, _SERVER, *modules],
                env=others | dict(settings),
                cwd=_SERVER.parents[2],
                # Streams that cannot seek, so that Python assumes nothing of those that follow.
                stdin=far_end,
                stdout=far_end,
                stderr=far_end,
            )
        atexit.register(self._end)

    def fork(self, request, streams):
        with _adopting_orphans(), self._line.makefile("rb") as answers:
            socket.send_fds(self._line, [b"!"], streams)
            self._line.sendall(json.dumps(request).encode() + b"\n")
            answer = answers.readline()
            if not answer.strip().isdigit():
                self._line.shutdown(socket.SHUT_WR)
                raise AssertionError(f"the fork server says: {(answer + answers.read()).decode()}")
        return int(answer)

    def _end(self):
        with self._process, self._line:
            self._process.kill()


@contextlib.contextmanager
def _adopting_orphans():
    """The server forks twice, and so leaves the program to this process, which can wait for it."""

    def adopt(whether):
        assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(whether)) == 0

    adopt(True)
    try:
        yield
    finally:
        adopt(False)
