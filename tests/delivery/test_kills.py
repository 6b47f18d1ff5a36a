"""Real processes, real files and real HTTP, under SIGKILL."""

import contextlib
import itertools
import os
import select
import socket
import sqlite3
import sys
from collections import Counter
from pathlib import Path

import pytest

from outlast.outbox import SyncOutbox
from tests.support import forking

WRITES = 1_000
PRELOAD = (
    *("outlast.idempotency", "outlast.outbox._exchange", "httpcore", "anyio._backends._asyncio"),
    *("uvicorn", "uvicorn.protocols.http.auto", "uvicorn.lifespan.off"),
)


class Pair:
    """A client and a server, which say what they do on one pipe."""

    def __init__(self, folder, stack):
        self.outbox, self.database = folder / "outbox.db", folder / "server.db"
        self.written = 0
        self.processes = {}
        # Held here, so that the port is never anyone else's while the server is dead.
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._phases = itertools.cycle(["transaction", "answer"])
        hearing, self._saying = os.pipe()
        self._hearing = stack.enter_context(os.fdopen(hearing, "rb", buffering=0))
        stack.callback(os.close, self._saying)
        stack.callback(lambda: [self.kill(who) for who in list(self.processes)])
        self.query("CREATE TABLE notes (text TEXT)")

    def start(self, who):
        url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        is_server = who == "server"
        own = [self.database, next(self._phases)] if is_server else [self.outbox, url]
        numbers = [] if is_server else [str(self.written), str(WRITES)]
        program = Path(__file__).with_name(f"{who}_program.py")
        self.processes[who] = forking.Popen(
            [sys.executable, program, *own, *numbers],
            stdin=self._listener if is_server else None,
            stdout=self._saying,
            preload=PRELOAD,
        )

    def kill(self, who):
        process = self.processes.pop(who)
        process.kill()
        return process.wait()

    def hear(self):
        while not select.select([self._hearing], [], [], 0.5)[0]:
            assert not any(process.poll() for process in self.processes.values())
        return self._hearing.readline().decode().split()

    def query(self, sql, *values):
        with contextlib.closing(sqlite3.connect(self.database, timeout=30)) as db:
            return [value for (value,) in db.execute(sql, values)]

    def state_of(self, key):
        """At the client, and at the server."""
        with SyncOutbox(self.outbox) as outbox:
            is_sent = outbox.get(key).state == "sent"
        [state] = self.query("SELECT state FROM outlast_idempotency WHERE key = ?", key) or [None]
        rows = len(self.query("SELECT text FROM notes WHERE text = ?", key))
        return "sent" if is_sent else "unsent", state, rows


@pytest.fixture
def pair(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Pair(tmp_path, stack)


def test_a_thousand_writes_arrive_exactly_once_while_both_sides_are_killed(pair):
    pair.start("server")
    pair.start("client")
    kills = Counter()
    while (said := pair.hear()) != ["done"]:
        match said:
            case ["written", number]:  # which no later client writes again
                pair.written = int(number) + 1
            case ["kill", who, phase, key]:
                assert pair.kill(who) == -9
                kills[who, phase, *pair.state_of(key)] += 1
                pair.start(who)

    notes = [f"note-{number}" for number in range(WRITES)]
    assert Counter(pair.query("SELECT text FROM notes")) == Counter(notes)
    with SyncOutbox(pair.outbox) as outbox:
        answers = {item.key: item.answer for item in outbox.items("sent", limit=2 * WRITES)}
    assert {key: answer.text for key, answer in answers.items()} == {note: note for note in notes}

    assert kills["client", "answer", "unsent", "completed", 1] >= 6, kills
    assert kills["server", "answer", "unsent", "completed", 1] >= 3, kills
    assert kills["server", "transaction", "unsent", "claimed", 0] >= 3, kills
    assert sum("idempotent-replayed" in answer.headers for answer in answers.values()) >= 9
