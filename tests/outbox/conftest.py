from collections import Counter

import pytest

from tests.outbox.support import World, watch_connections


@pytest.fixture
def world():
    return World()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "outbox.db"


@pytest.fixture
def cost(monkeypatch):
    """Counts SQLite's statements, the rows that they change, and its instructions in tens."""
    counts = Counter()

    def count_ten():
        counts["instructions"] += 10

    def count_statement(text):
        counts["statements"] += 1
        counts["writes"] += text.startswith(("BEGIN", "INSERT", "UPDATE", "DELETE"))

    def prepare(db):
        db.set_progress_handler(count_ten, 10)
        db.set_trace_callback(count_statement)

    watch_connections(monkeypatch, prepare)
    return counts
