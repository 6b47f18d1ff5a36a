"""The simulator catches each planted bug, as docs/simulation.md says."""

import re
from pathlib import Path

import pytest

from tests.simulation.planted import BUGS, MOST_RUNS, explore

PAGE = (Path(__file__).parents[2] / "docs" / "simulation.md").read_text("utf-8")
RUNS_IT_TOOK = {
    title: int(runs) for title, runs in re.findall(r"^\| (.+?) \| (\d+) \| .* \|$", PAGE, re.M)
}


def test_the_table_lists_every_bug():
    assert list(RUNS_IT_TOOK) == [bug.title for bug in BUGS]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.title)
def test_it_is_caught(bug):
    # A change to the engine can move it to another seed.
    caught = bug.catch(RUNS_IT_TOOK[bug.title] - 1, 1) or bug.catch(0, MOST_RUNS)

    assert caught is not None
    seed, failure = caught
    assert "real time" not in str(failure), "a guarantee should catch it, and not the watchdog"
    assert explore(seed, 1).runs == 1, "that seed passes without the bug"
