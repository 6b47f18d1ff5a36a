"""Which suite catches each planted bug. The table in docs/delivery-proof.md is the record.

`python -m tests.delivery.receipts` tries every suite on every bug, and prints that table.
"""

import logging
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from outlast.idempotency import SqliteIdempotencyStore
from outlast.outbox import SqliteOutboxStore
from outlast.testing import SimulationFailure, assert_never_lost_never_twice
from outlast.testing.conformance import IdempotencyStoreConformance, OutboxStoreConformance
from tests.conformance.broken_idempotency import close_sqlite_connections
from tests.conformance.receipts import DOCS, properties
from tests.delivery.planted import BUGS, planted
from tests.outbox.support import watch_connections

HISTORIES = 500  # at most: a search ends at its first failure
HEAD = "| The bug | Generated histories, shrunk | Conformance kits |\n|---|---|---|"


class OnFile:
    def __init__(self, path, connections):
        self.path, self.connections = path, connections


class OutboxKit(OnFile, OutboxStoreConformance):
    def new_store(self):
        return SqliteOutboxStore(self.path)

    def another_handle(self, store):
        return self.new_store()

    async def sever(self, store):
        self.connections.pop().close()


class ServerKit(OnFile, IdempotencyStoreConformance):
    patience_s = 5

    def new_store(self, clock):
        return SqliteIdempotencyStore(self.path, clock=clock.now, timeout=2)

    def cut_connections(self, store):
        close_sqlite_connections(store)


KITS = {"outbox": OutboxKit, "idempotency": ServerKit}


class Receipt(NamedTuple):
    history: str | None
    verdict: str | None
    cases: list[tuple[str, str]]  # of which kit, and which


def case_fails(kit, case):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        made = KITS[kit](Path(folder) / "store.db", watch_connections(patch))
        try:
            getattr(made, f"test_{case}")()
        except Exception:
            return True
    return False


def failure_of(**options):
    """The history that fails and its verdict, or two Nones."""
    try:
        assert_never_lost_never_twice(histories=HISTORIES, **options)
    except SimulationFailure as failure:
        text = str(failure)
        return re.search(r'replay="(.*)"$', text)[1], text.partition(".\n")[0]
    return None, None


def recorded():
    page = (DOCS / "delivery-proof.md").read_text("utf-8")
    receipts = {}
    for row in page.partition(HEAD)[2].partition("\n\n")[0].strip().splitlines():
        name, found, cases = (cell.strip() for cell in row.strip("|").split("|"))
        history, verdict = re.fullmatch(r"(?:`(.*)`: (.*))?", found).groups()
        pairs = re.findall(r"(\w+): ([^;]+)", cases)
        receipts[name] = Receipt(history, verdict, [(k, c.replace(" ", "_")) for k, c in pairs])
    return receipts


def row_of(name):
    with planted(name):
        history, verdict = failure_of()
        cases = [
            f"{kit}: {case.replace('_', ' ')}"
            for kit in KITS
            for case in sorted(properties(KITS[kit]))
            if case_fails(kit, case)
        ]
    return f"| {name} | {f'`{history}`: {verdict}' if history else ''} | {'; '.join(cases)} |"


if __name__ == "__main__":
    logging.disable()
    print(HEAD)
    for name in BUGS:
        print(row_of(name), flush=True)
