"""Runs an example as its first lines say to."""

import os
import sys
from pathlib import Path

from tests.support import forking

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *args, cwd):
    """What it printed. It never sees the database of whoever runs the tests."""
    env = {key: value for key, value in os.environ.items() if key != "OUTLAST_URL"}
    command = [sys.executable, "-B", EXAMPLES / name, *args]
    done = forking.run(command, cwd=cwd, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout
