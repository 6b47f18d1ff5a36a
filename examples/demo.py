"""Kills `outlast run` part-way through indexing a folder, runs it again, and checks the outcome.

    python examples/demo.py [FOLDER]

The engine is not taken at its word. Each time that a step's code runs, it appends a line to a
plain file, the witness, and what ran twice is counted from there.
"""

import asyncio
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import index_folder

import outlast.cli
from outlast import Engine

STEPS = ("find_folder", "list_files", "hash_files")


class Job:
    """One `outlast run` of the example, in a process of its own."""

    def __init__(
        self, folder: str | None, database: Path, witness: Path, stall_at: int = 0
    ) -> None:
        self._witness = witness
        witness.touch()
        arguments = ["run", f"{index_folder.__file__}:index_folder", "--url", str(database)]
        if folder is not None:
            arguments += ["--input", json.dumps(folder)]
        self.process = subprocess.Popen(
            [sys.executable, __file__, "--witnessed", str(witness), str(stall_at), *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def steps_run(self) -> list[str]:
        return self._witness.read_text().splitlines()

    def result(self) -> dict[str, Any]:
        output, errors = self.process.communicate()
        if self.process.returncode != 0:
            sys.exit(errors.decode(errors="replace"))
        result: dict[str, Any] = json.loads(output)
        return result

    def kill_after(self, steps: int) -> None:
        try:
            while len(self.steps_run()) < steps and self.process.poll() is None:
                time.sleep(0.002)
        finally:
            self.process.kill()
            self.process.communicate()


def testimony(step_name: str, result: object) -> str:
    """No two steps of a run return the same, so this tells a step from all others."""
    return json.dumps([step_name, result])


def run_witnessed(witness: str, stall_at: int, arguments: list[str]) -> None:
    """The `outlast` command, with the example's steps reporting to the witness."""
    descriptor = os.open(witness, os.O_WRONLY | os.O_APPEND)
    numbers = count(1)

    def witnessed(step: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(step)
        def run_and_testify(*args: object) -> object:
            result = step(*args)
            os.write(descriptor, f"{testimony(step.__name__, result)}\n".encode())
            if next(numbers) == stall_at:
                threading.Event().wait()  # however late the kill comes, it comes before the end
            return result

        return run_and_testify

    for name in STEPS:
        setattr(index_folder, name, witnessed(getattr(index_folder, name)))
    outlast.cli.main(arguments)


async def recorded_steps(database: Path) -> list[str]:
    async with Engine(database, work=False) as engine:
        (run,) = await engine.list_runs()
        steps = (await engine.get_history(run.id)).steps()
    return [testimony(step.name, step.output) for step in steps if step.status == "completed"]


def demonstrate(folder: str | None, scratch: Path) -> bool:
    print(f"1. Index {folder or 'the standard library'}, undisturbed.", flush=True)
    calm = Job(folder, scratch / "calm.db", scratch / "calm.witness")
    expected, total = calm.result(), len(calm.steps_run())
    print(
        f"   {expected['files']:,} files, {expected['bytes'] / 1e6:,.1f} MB, "
        f"{expected['duplicate_groups']:,} groups of duplicates, in {total:,} steps."
    )

    print("2. Start afresh, and kill the process with SIGKILL half-way.", flush=True)
    database = scratch / "killed.db"
    killed = Job(folder, database, scratch / "killed.witness", stall_at=total)
    killed.kill_after(max(2, total // 2))
    recorded = set(asyncio.run(recorded_steps(database)))

    print("3. Run the same command again.", flush=True)
    resumed = Job(folder, database, scratch / "resumed.witness")
    result = resumed.result()
    before, after = set(killed.steps_run()), set(resumed.steps_run())

    print()
    print(f"Steps recorded before the kill:      {len(recorded):,} of {total:,}")
    print(f"Of those, steps that ran again:      {len(recorded & after):,}")
    print(f"Steps run after the kill:            {len(after):,}")
    print(f"Result equals the undisturbed run's: {'yes' if result == expected else 'NO'}")
    demands = {
        "the kill did not come part-way": 0 < len(recorded) < total,
        "the witness did not see every recorded step": recorded <= before,
        "a recorded step ran again": not recorded & after,
        "the results differ (did the folder change?)": result == expected,
    }
    for failure, met in demands.items():
        if not met:
            print(f"FAILED: {failure}.", file=sys.stderr)
    return all(demands.values())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--witnessed"]:
        run_witnessed(sys.argv[2], int(sys.argv[3]), sys.argv[4:])
    with tempfile.TemporaryDirectory(prefix="outlast-demo-") as scratch:
        passed = demonstrate(sys.argv[1] if len(sys.argv) > 1 else None, Path(scratch))
    sys.exit(0 if passed else 1)
