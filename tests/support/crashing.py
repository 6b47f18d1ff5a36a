"""Real worker processes, to be killed with SIGKILL and started again.

A worker imports a module and runs the workflows that it is given, each under its name as run id.
Their steps can `note` what they did in a ledger outside the engine, and stop at a `crash_point`.
"""

import asyncio
import importlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from outlast import Engine, current_step

_ROOT = Path(__file__).parents[2]
_LEDGER = "CRASHING_LEDGER"
_RUNS_TO_CRASH = "CRASHING_RUNS"
_at_crash_point = set()


class Workers:
    """One process after another, on one database."""

    def __init__(self, folder, *workflows, url=None):
        self.url = url or f"sqlite:///{folder / 'runs.db'}"
        self._ledger = folder / "ledger"
        self._ledger.touch()
        self._names = [f"{each.__module__}:{each.__name__}" for each in workflows]

    def crash(self, **environment):
        """Work until every run is at its crash point, and die there."""
        process = self._work({_RUNS_TO_CRASH: str(len(self._names)), **environment})
        assert process.returncode == -signal.SIGKILL, process.stdout + process.stderr

    def recover(self, **environment):
        """Work until every run has ended. Gives the `repr` of each output or error, by run id."""
        process = self._work(environment)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    def notes(self, run_id):
        lines = map(json.loads, self._ledger.read_text().splitlines())
        return [text for noted_by, text in lines if noted_by == run_id]

    def _work(self, environment):
        return subprocess.run(
            [sys.executable, "-W", "error", "-m", __name__, self.url, *self._names],
            cwd=_ROOT,
            env={**os.environ, _LEDGER: str(self._ledger), **environment},
            capture_output=True,
            text=True,
            timeout=100,
        )


def note(text):
    """Call it in a step. Outside a worker process it does nothing."""
    if _LEDGER in os.environ:
        with Path(os.environ[_LEDGER]).open("a") as ledger:
            ledger.write(json.dumps([current_step().run_id, text]) + "\n")


async def crash_point():
    """A step, or a part of one. A process that is to crash gets no further."""
    if _RUNS_TO_CRASH in os.environ:
        _at_crash_point.add(current_step().run_id)
        if len(_at_crash_point) == int(os.environ[_RUNS_TO_CRASH]):
            os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.Future()


async def _main(url, *names):
    places = [name.split(":") for name in names]
    workflows = [getattr(importlib.import_module(module), name) for module, name in places]

    async def outcome(engine, workflow):
        try:
            return repr(await engine.run(workflow, id=workflow.__name__))
        except Exception as error:
            return repr(error)

    async with Engine(url, workflows=workflows) as engine:
        outcomes = await asyncio.gather(*(outcome(engine, each) for each in workflows))
    print(json.dumps({name: found for (_, name), found in zip(places, outcomes, strict=True)}))


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
