"""A fork loses no write and never hangs. What cannot be safe in the child is refused."""

import sys
from pathlib import Path

import pytest

from tests.support import forking
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")

PROGRAM = Path(__file__).with_name("fork_program.py")


def play(name, place):
    done = forking.run([sys.executable, PROGRAM, name, place], timeout=PATIENCE_S)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "name",
    ["engine_outlives_its_parent", "blobs_outlive_their_parent", "idempotency_outlives_its_parent"],
)
def test_a_childs_writes_outlast_its_parents_closing(name, tmp_path):
    play(name, tmp_path / "db")


def test_children_of_a_busy_parent_write_and_the_parent_goes_on(tmp_path):
    play("busy_parent", tmp_path / "db")


@pytest.mark.parametrize(
    "name",
    ["long_transaction", "transaction_that_forks", "handler_that_forks", "users_own_connection"],
)
def test_a_file_that_stayed_open_is_refused_in_the_child_and_sound_in_the_parent(name, tmp_path):
    play(name, tmp_path / "db")


def test_a_child_cannot_use_or_harm_its_parents_engine_but_may_reopen_the_store(url_of_each_store):
    play("inherited_engine", url_of_each_store)
