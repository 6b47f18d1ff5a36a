"""Histories recorded on each Python replay on this one."""

import re
from pathlib import Path

import pytest

from outlast import NonDeterminismError
from outlast.testing import assert_replayable, parse_run_history
from tests.histories.races import COURSES
from tests.histories.stories import STORIES

HERE = Path(__file__).parent
PYTHONS = ["python3.11", "python3.12", "python3.13", "python3.14"]
WORKFLOWS = {each.name: each for each in COURSES}


@pytest.mark.parametrize("name", WORKFLOWS)
@pytest.mark.parametrize("python", PYTHONS)
async def test_a_committed_history_replays(python, name):
    history = parse_run_history((HERE / python / f"{name}.json").read_bytes())
    assert history.steps()[-1].name == "report"
    await assert_replayable(WORKFLOWS[name], history)


@pytest.mark.parametrize("workflow", STORIES, ids=lambda each: each.name)
@pytest.mark.parametrize("python", PYTHONS)
async def test_a_committed_story_replays_to_its_end(python, workflow):
    history = parse_run_history((HERE / python / f"{workflow.name}.json").read_bytes())
    assert history.status in ("completed", "cancelled")
    await assert_replayable(workflow, history)


@pytest.mark.parametrize("python", PYTHONS)
def test_the_histories_hold_every_kind_of_entry_that_orchestration_records(python):
    texts = (path.read_text() for path in (HERE / python).glob("*.json"))
    assert {kind for text in texts for kind in re.findall(r'"kind": ?"(\w+)"', text)} >= {
        *("child", "start_child", "accepted", "send", "publish", "event_wait", "event"),
        *("transaction", "cancel", "failed", "resumed", "continued", "carried", "kept"),
    }


async def test_a_history_with_another_winner_does_not_replay():
    text = (HERE / "python3.11" / "as_completed_of_coroutines.json").read_text()
    swapped = parse_run_history(text.replace('"course":"b c a"', '"course":"c b a"'))
    with pytest.raises(NonDeterminismError, match='course="b c a"'):
        await assert_replayable(WORKFLOWS["as_completed_of_coroutines"], swapped)


def test_tracebacks_in_histories_hold_only_relative_paths():
    texts = [path.read_text() for path in HERE.glob("*/*.json")]
    files = {file for text in texts for file in re.findall(r'File \\"(.*?)\\"', text)}
    assert "tests/histories/races.py" in files
    assert all(file.startswith(("tests/", "src/")) for file in files), files
