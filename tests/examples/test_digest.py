"""The scheduled digest, tested as its author would test it."""

import os
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from examples.digest import digest, send
from outlast.testing import MutableClock
from tests.support.examples import run_example


def march(day, hour, minute=0):
    """The 29th is a Friday, and the clocks go forward on the 31st."""
    return datetime(2030, 3, day, hour, minute, tzinfo=ZoneInfo("Europe/Paris"))


@pytest.fixture
def outlast_options():
    return {"workflows": [digest], "clock": MutableClock(march(28, 12))}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DIGEST_FOLDER", str(tmp_path))
    changes = {"thursday": march(28, 15), "friday": march(29, 9, 30), "sunday": march(31, 20)}
    for name, when in changes.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (when.timestamp(), when.timestamp()))
    return tmp_path


@pytest.mark.parametrize("stepwise", [True, False], ids=["on time", "after an outage"])
async def test_each_change_is_in_one_digest_and_a_quiet_day_has_none(outlast_engine, stepwise):
    sent = []
    outlast_engine.stub(send, lambda subject, files: sent.append((subject, files)))

    results = await outlast_engine.tick("5 days", stepwise=stepwise)

    assert [result.output for result in results] == [1, 2, 0]
    assert sent == [
        ("2030-03-29: 1 changed", ["thursday"]),
        ("2030-04-01: 2 changed", ["friday", "sunday"]),
    ]


def test_as_a_script_it_shows_the_next_times_and_one_digest(folder):
    (folder / "just now").touch()
    printed = run_example("digest.py", cwd=folder)
    assert printed.count(" 09:00 +0") == 3
    assert "'just now'" in printed
