"""The tables, and the migrations that lead to them.

Every name starts with `outlast_`, and the version has a table of its own rather than
`PRAGMA user_version`, so that an application can keep its own tables in the same file.
"""

import sqlite3
from collections.abc import Sequence

from outlast.stores.sqlite.files import version_in

# A journal page's rowid is its run's key and its number, packed. Unlike a composite key, this
# needs no second b-tree and never compares large rows.
PAGE_BITS = 26

ENDED = "status IN ('completed', 'failed', 'cancelled', 'dead')"

# Migration n leads from version n to version n + 1. A released one is never edited.
MIGRATIONS: Sequence[Sequence[str]] = (
    (
        "CREATE TABLE outlast_schema (version INTEGER NOT NULL)",
        "INSERT INTO outlast_schema VALUES (0)",
        """CREATE TABLE outlast_runs (
            key INTEGER PRIMARY KEY,
            status TEXT NOT NULL,
            version TEXT NOT NULL,
            updated_at REAL NOT NULL,
            owner TEXT,
            epoch INTEGER NOT NULL,
            ready INTEGER NOT NULL,
            wake_at REAL,
            mail_count INTEGER NOT NULL,
            mail_consumed INTEGER NOT NULL,
            crashes INTEGER NOT NULL,
            namespace TEXT NOT NULL,
            id TEXT NOT NULL,
            workflow TEXT NOT NULL,
            priority INTEGER NOT NULL,
            tags TEXT NOT NULL,
            created_at REAL NOT NULL,
            parent TEXT,
            ties TEXT,
            detail TEXT,
            result TEXT
        )""",
        # Apart from the run's row, because SQLite writes a whole row again at each change.
        "CREATE TABLE outlast_inputs (run INTEGER PRIMARY KEY, input TEXT NOT NULL)",
        "CREATE UNIQUE INDEX outlast_runs_id ON outlast_runs (namespace, id)",
        # It serves listing by workflow too, which spares each commit the page of another index.
        "CREATE INDEX outlast_runs_status ON outlast_runs (namespace, status, workflow)",
        """CREATE INDEX outlast_runs_ready
            ON outlast_runs (namespace, workflow, version, priority DESC) WHERE ready""",
        """CREATE INDEX outlast_runs_asleep
            ON outlast_runs (namespace, wake_at) WHERE wake_at IS NOT NULL AND NOT ready""",
        """CREATE INDEX outlast_runs_owned
            ON outlast_runs (owner, mail_count > mail_consumed) WHERE owner IS NOT NULL""",
        """CREATE INDEX outlast_runs_parent
            ON outlast_runs (namespace, parent) WHERE parent IS NOT NULL""",
        f"""CREATE INDEX outlast_runs_ended
            ON outlast_runs (namespace, updated_at, id) WHERE {ENDED}""",
        "CREATE TABLE outlast_journal (slot INTEGER PRIMARY KEY, entries TEXT NOT NULL)",
        """CREATE TABLE outlast_mail (
            run INTEGER NOT NULL,
            number INTEGER NOT NULL,
            id TEXT NOT NULL,
            sent_at REAL NOT NULL,
            body TEXT
        )""",
        "CREATE UNIQUE INDEX outlast_mail_id ON outlast_mail (run, id)",
        "CREATE INDEX outlast_mail_unread ON outlast_mail (run, number) WHERE body IS NOT NULL",
        """CREATE TABLE outlast_tags (
            tag TEXT NOT NULL,
            run INTEGER NOT NULL,
            PRIMARY KEY (tag, run)
        ) WITHOUT ROWID""",
        """CREATE TABLE outlast_notes (
            namespace TEXT NOT NULL,
            topic TEXT NOT NULL,
            key TEXT NOT NULL,
            owner TEXT,
            body TEXT NOT NULL
        )""",
        "CREATE UNIQUE INDEX outlast_notes_key ON outlast_notes (namespace, topic, key)",
        """CREATE INDEX outlast_notes_owner
            ON outlast_notes (namespace, owner) WHERE owner IS NOT NULL""",
        """CREATE TABLE outlast_workers (
            id TEXT PRIMARY KEY,
            namespace TEXT NOT NULL,
            lease_until REAL NOT NULL,
            workflows TEXT NOT NULL
        ) WITHOUT ROWID""",
    ),
)


def stored_version(db: sqlite3.Connection, where: str) -> int:
    """0 for a database without Outlast's tables. A newer one is refused."""
    return version_in(db, "outlast_schema", len(MIGRATIONS), "runs", where)


def migrate(db: sqlite3.Connection, where: str) -> None:
    """Call it in a write transaction, so that of many processes one migrates, wholly."""
    for statements in MIGRATIONS[stored_version(db, where) :]:
        for statement in statements:
            db.execute(statement)
    db.execute("UPDATE outlast_schema SET version = ?", (len(MIGRATIONS),))
