"""A user's folder with a workflow module in it, and ways to give commands there."""

import json
import os
import select
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from dataclasses import dataclass

from tests.support import forking
from tests.support.waiting import PATIENCE_S

PRELUDE = """\
import asyncio, os, sys, time
from pathlib import Path
from outlast import workflow

def mark(name):
    with open("marks", "a") as marks:
        print(name, file=marks)
    return name

def gate(name):
    mark(name)
    while not Path("open").exists():
        time.sleep(0.005)
    return name
"""

# Stops in its second step until the file "open" exists.
GATED = """
@workflow
async def job(ctx, label: str = "x"):
    return [
        await ctx.step(mark, f"{label}1"),
        await ctx.step(gate, f"{label}2"),
        await ctx.step(mark, f"{label}3"),
    ]
"""


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, code, *phrases):
        assert (self.code, self.out) == (code, ""), self.err
        assert "Traceback" not in self.err
        for phrase in phrases:
            assert phrase in self.err


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.database = folder / "outlast.db"
        self._processes = []

    def write(self, source, name="app.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")
        return path

    def start(self, *args, env=(), python_args=("-m", "outlast.cli"), **streams):
        # No bytecode, which would hide an edit made within the same second. -P keeps the folder
        # off the path, as it is for the installed command.
        process = forking.Popen(
            [sys.executable, "-B", "-P", *python_args, *args],
            preload=["outlast.cli"],
            cwd=self.folder,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **dict(env)},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
        )
        self._processes.append(process)
        return process

    def outlast(self, *args, stdin=b"", **options):
        return finish(self.start(*args, stdin=subprocess.PIPE, **options), stdin)

    def outlast_with_room_for(self, file_bytes, *args):
        """As on a disk that is nearly full: a write past that size fails."""
        program = (
            "import resource, outlast.cli;"
            f"resource.setrlimit(resource.RLIMIT_FSIZE, ({file_bytes}, {file_bytes}));"
            "outlast.cli.main()"
        )
        return self.outlast(*args, python_args=("-c", program))

    def marks(self):
        path = self.folder / "marks"
        return path.read_text().split() if path.exists() else []

    def open_gate(self):
        (self.folder / "open").touch()

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.database)) as db, db:
            return db.execute(statement, values).fetchall()

    def end_processes(self):
        for process in self._processes:
            with process:
                process.kill()


def read_until(process, phrase, stream=None):
    """What it says on stderr, up to the line with that phrase. Start it with `bufsize=0`."""
    said, stream = "", stream or process.stderr
    while phrase not in said:
        assert select.select([stream], [], [], PATIENCE_S)[0], f"no {phrase!r} in: {said}"
        line = stream.readline().decode()
        assert line, f"it ended, saying: {said}"
        said += line
    return said


def finish(process, stdin=None):
    out, err = process.communicate(stdin)
    return Outcome(process.returncode, (out or b"").decode(), (err or b"").decode())
