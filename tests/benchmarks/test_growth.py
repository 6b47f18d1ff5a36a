"""The growth benchmarks still fit the engine and its tables. They check their own results."""

import subprocess
import sys
from pathlib import Path

# Between them they clone finished, sleeping and pending runs, and read the tables' sizes.
SCENARIOS = ["long-run", "full-store", "timers", "backlog", "overload", "steady"]


def test_each_scenario_prints_its_table_at_a_tiny_scale(tmp_path):
    options = ["--store", "sqlite", "--scale", "0.00001", "--dir", tmp_path]

    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.growth", *SCENARIOS, *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert [table.split("`")[1] for table in done.stdout.strip().split("\n\n")] == SCENARIOS
