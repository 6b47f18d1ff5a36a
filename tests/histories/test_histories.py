"""Histories recorded on each Python replay on this one."""

import re
from pathlib import Path

import pytest

from outlast import NonDeterminismError
from outlast.testing import assert_replayable, parse_run_history
from tests.histories.races import COURSES

HERE = Path(__file__).parent
PYTHONS = ["python3.11", "python3.12", "python3.13", "python3.14"]
WORKFLOWS = {each.name: each for each in COURSES}


@pytest.mark.parametrize("name", WORKFLOWS)
@pytest.mark.parametrize("python", PYTHONS)
async def test_a_committed_history_replays(python, name):
    history = parse_run_history((HERE / python / f"{name}.json").read_bytes())
    assert history.steps()[-1].name == "report"
    await assert_replayable(WORKFLOWS[name], history)


async def test_a_history_with_another_winner_does_not_replay():
    text = (HERE / "python3.11" / "as_completed_of_coroutines.json").read_text()
    swapped = parse_run_history(text.replace('"course":"b c a"', '"course":"c b a"'))
    with pytest.raises(NonDeterminismError, match='course="b c a"'):
        await assert_replayable(WORKFLOWS["as_completed_of_coroutines"], swapped)


def test_tracebacks_in_histories_hold_only_relative_paths():
    texts = [path.read_text() for path in HERE.glob("*/*.json")]
    files = {file for text in texts for file in re.findall(r'File \\"(.*?)\\"', text)}
    assert files == {"tests/histories/races.py"}
