"""A forked program gets and gives what it would if it were started in the ordinary way."""

import os
import subprocess
import sys

import pytest

from tests.support import forking

PROGRAM = """\
import atexit, os, sys, threading
print(__name__, sys.argv, sys.path, sys.flags, os.getcwd(), os.environ["WORD"], os.getppid())
print(globals().get("__file__"))
print(repr(sys.stdin.read()), sorted(os.listdir("/dev/fd")), file=sys.stderr)
atexit.register(print, "last words")
threading.Timer(0.01, print, ["from a thread"]).start()
sys.exit(7)
"""


@pytest.mark.parametrize(
    "start", [["-c", PROGRAM], ["-m", "program"], ["-B", "program.py"]], ids=lambda each: each[0]
)
def test_it_sees_and_leaves_the_same(start, tmp_path):
    def outcome(popen):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = os.environ | {"WORD": "set"}
        with popen([sys.executable, *start, "one"], cwd=tmp_path, env=env, **pipes) as process:
            return (*process.communicate(b"input"), process.returncode)

    (tmp_path / "program.py").write_text(PROGRAM)
    ordinary = outcome(subprocess.Popen)
    assert ordinary[-1] == 7
    assert outcome(forking.Popen) == ordinary


def test_one_program_and_the_next_hash_differently(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    one, other = (forking.run([sys.executable, "-c", "print(hash('a'))"]).stdout for _ in "ab")
    assert int(one) != int(other)
