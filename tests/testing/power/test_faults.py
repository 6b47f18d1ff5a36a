"""The classic mistakes are caught, their mended forms pass, and the story says what happened."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest

from outlast.testing import SimulationFailure, cut_power_everywhere
from tests.testing.power.tools import files_in, holding, section, story_of, sync

OLD, NEW = b"o" * 1000, b"n" * 1000
WITH_OLD = {"setup": holding(config=OLD)}


def saving(*steps):
    def workload(directory, ack):
        temporary = directory / "config.tmp"
        with temporary.open("wb", buffering=0) as file:
            file.write(NEW)
            for step in steps:
                match step:
                    case "sync file":
                        os.fsync(file.fileno())
                    case "rename":
                        temporary.replace(directory / "config")
                    case "sync directory":
                        sync(directory)
        ack("saved")

    return workload


def is_old_or_new(directory, acked):
    content = (directory / "config").read_bytes()
    if content not in ([NEW] if acked else [OLD, NEW]):
        raise ValueError(f"config holds {content[:3]}")


def test_write_sync_rename_sync_passes():
    workload = saving("sync file", "rename", "sync directory")
    report = cut_power_everywhere(workload, is_old_or_new, **WITH_OLD)
    assert (report.points, report.acked, report.unseen) == (7, ("saved",), ())


def test_no_sync_of_the_file_is_caught():
    story = story_of(saving("rename", "sync directory"), is_old_or_new, **WITH_OLD)
    assert story.startswith("A power cut after call 3 fails the check (seed=0).")
    assert section(story, "Calls") == [
        "1  create config.tmp  (not synced, but survived)",
        "2  write 1000 bytes at 0 to config.tmp  <- LOST",
        "3  rename config.tmp to config  (not synced, but survived)",
    ]
    assert section(story, "Lost") == [
        "call 2, write 1000 bytes at 0 to config.tmp: no sync of the file covered it"
    ]
    assert section(story, "Left on the disk") == ["config (0 bytes)"]
    assert "\nAcked: []\n" in story
    assert section(story, "The check")[1].endswith("in is_old_or_new")
    assert section(story, "The check")[-1] == "ValueError: config holds b''"


def test_no_sync_of_the_directory_is_caught():
    story = story_of(saving("sync file", "rename"), is_old_or_new, **WITH_OLD)
    assert section(story, "Calls")[2:] == [
        "3  fsync config.tmp",
        "4  rename config.tmp to config  <- LOST",
        "5  ack 'saved'",
    ]
    assert section(story, "Lost") == [
        "call 4, rename config.tmp to config: no sync of its directory covered it"
    ]
    assert "\nAcked: ['saved']\n" in story


def test_rename_before_sync_is_caught_between_the_two():
    story = story_of(saving("rename", "sync file", "sync directory"), is_old_or_new, **WITH_OLD)
    assert section(story, "Calls")[1:] == [
        "2  write 1000 bytes at 0 to config.tmp  <- LOST",
        "3  rename config.tmp to config  (not synced, but survived)",
    ]


def overwriting(mode):
    def workload(directory, ack):
        with (directory / "config").open(mode, buffering=0) as file:
            file.write(NEW)
            os.fsync(file.fileno())
        ack("saved")

    return workload


def test_overwriting_in_place_is_caught_torn():
    story = story_of(overwriting("r+b"), is_old_or_new, **WITH_OLD)
    assert section(story, "Calls") == ["1  write 1000 bytes at 0 to config  <- TORN"]
    assert section(story, "Lost")[0].endswith("and 1 of its 2 sectors arrived")


def test_truncating_first_is_caught_with_nothing_lost():
    story = story_of(overwriting("wb"), is_old_or_new, **WITH_OLD)
    assert "1  truncate config on opening it" in story
    assert "Lost: nothing. Killing the process here would leave the same." in story


def inserting(journal_mode, synchronous):
    def connect(directory):
        return contextlib.closing(sqlite3.connect(directory / "app.db", isolation_level=None))

    def setup(directory):
        with connect(directory) as db:
            db.executescript(f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE rows (name)")

    def workload(directory, ack):
        with connect(directory) as db:
            db.execute(f"PRAGMA synchronous = {synchronous}")
            for name in "ab":
                db.execute("INSERT INTO rows VALUES (?)", (name,))
                ack(name)

    def check(directory, acked):
        with connect(directory) as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert {name for (name,) in db.execute("SELECT name FROM rows")} >= set(acked)

    return {"workload": workload, "check": check, "setup": setup}


@pytest.mark.parametrize("pragmas", [("WAL", "FULL"), ("DELETE", "EXTRA")], ids="-".join)
def test_sqlite_with_every_sync_passes(pragmas):
    assert cut_power_everywhere(**inserting(*pragmas)).acked == ("a", "b")


def test_sqlite_with_synchronous_off_is_caught():
    story = story_of(**inserting("DELETE", "OFF"))
    assert "create app.db-journal" in story
    assert "sync app.db" not in story
    assert "app.db" in section(story, "Lost")[0]


def test_sqlite_in_wal_mode_with_synchronous_normal_is_caught():
    story = story_of(**inserting("WAL", "NORMAL"))
    [lost] = section(story, "Lost")
    assert lost.endswith("to app.db-wal: no sync of the file covered it")
    assert "\nAcked: ['a']\n" in story
    assert "app.db-shm: writes through a shared memory map" in story


def test_sqlite_with_a_rollback_journal_needs_extra_to_keep_its_last_commit():
    [lost] = section(story_of(**inserting("DELETE", "FULL")), "Lost")
    assert lost.endswith("unlink app.db-journal: no sync of its directory covered it")


def test_a_failure_is_shrunk_to_the_fewest_losses_and_a_long_story_is_cut_short():
    def workload(directory, ack):
        for number in range(40):
            (directory / f"{number}").mkdir()
        ack("made")

    def check(directory, acked):
        assert not acked or (directory / "3").exists() or (directory / "30").exists()

    story = story_of(workload, check, states_per_point=4)
    assert [line.partition(":")[0] for line in section(story, "Lost")] == [
        "call 4, mkdir 3",
        "call 31, mkdir 30",
    ]
    assert section(story, "Calls")[:5] == [
        "(2 more)",
        "3  mkdir 2  (not synced, but survived)",
        "4  mkdir 3  <- LOST",
        "5  mkdir 4  (not synced, but survived)",
        "(11 more)",
    ]


def test_the_failing_directory_is_kept_as_it_was_before_the_check(tmp_path):
    def check(directory, acked):
        content = (directory / "config").read_bytes()
        (directory / "config").unlink()
        assert content

    with pytest.raises(SimulationFailure) as failure:
        cut_power_everywhere(saving("rename"), check, **WITH_OLD)
    kept = Path(str(failure.value).rpartition("is kept in ")[2])
    assert files_in(kept) == {"config": b""}
    assert list(tmp_path.iterdir()) == [kept]
    assert type(failure.value.__cause__) is AssertionError


def test_names_and_acks_cannot_reach_the_terminal_as_control_codes():
    def workload(directory, ack):
        (directory / "\x1b[2J").touch()
        ack("\x1b[H")

    story = story_of(workload, lambda directory, acked: len(files_in(directory)) >= len(acked))
    assert r"create '\x1b[2J'  <- LOST" in story
    assert "\x1b" not in story
