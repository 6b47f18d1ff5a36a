"""The statements that apply a batch's writes to runs, journals and mail."""

import sqlite3
from collections.abc import Iterable, Sequence

from outlast._model.errors import StoreError
from outlast._model.journal import to_json
from outlast._model.ties import read_ties
from outlast.stores.contract import Advance, Batch, Committed, Start, Verdict
from outlast.stores.planning import Plan
from outlast.stores.sqlite.claims import is_registered
from outlast.stores.sqlite.connection import execute_rows
from outlast.stores.sqlite.notes import SqliteNotes
from outlast.stores.sqlite.reads import RUNS_BY_ID, SLOTS_OF_RUN, get_runs, status_from
from outlast.stores.sqlite.schema import ENDED, PAGE_BITS
from outlast.stores.tables import Head

_CHANGING = """status, version, updated_at, owner, epoch, ready, wake_at, mail_count, mail_consumed,
    crashes, detail, result, ties"""
_READ_HEADS = f"SELECT r.key, r.id, workflow, priority, r.parent, {_CHANGING} FROM {RUNS_BY_ID}"
_INSERT_RUNS = f"""
    INSERT INTO outlast_runs
    (key, {_CHANGING}, namespace, id, workflow, priority, parent, tags, created_at)
    {{rows}}"""
_UPDATE_RUNS = """
    UPDATE outlast_runs SET
        status = column2, version = column3, updated_at = column4, owner = column5,
        epoch = column6, ready = column7, wake_at = column8, mail_count = column9,
        mail_consumed = column10, crashes = column11, detail = column12, result = column13,
        ties = column14
    FROM ({rows}) WHERE key = column1"""
_APPEND_ONE = f"""
    INSERT INTO outlast_journal SELECT key << {PAGE_BITS} | ?, ? FROM outlast_runs
    WHERE namespace = ? AND id = ? AND owner = ? AND epoch = ?"""
_APPEND = f"""
    INSERT INTO outlast_journal SELECT key << {PAGE_BITS} | column1, column2
    FROM ({{rows}}) CROSS JOIN outlast_runs INDEXED BY outlast_runs_id
    ON namespace = column3 AND id = column4 AND owner = column5 AND epoch = column6"""
# A consumed letter's id stays, so that a copy still counts once.
_CONSUME_MAIL = """
    UPDATE outlast_mail SET body = NULL WHERE rowid IN (
        SELECT m.rowid FROM ({rows}) CROSS JOIN outlast_mail m
        ON run = column1 AND number > column2 AND number <= column3 AND body IS NOT NULL)"""
_FORGET_MAIL = """
    DELETE FROM outlast_mail WHERE rowid IN (
        SELECT m.rowid FROM ({rows}) CROSS JOIN outlast_mail m INDEXED BY outlast_mail_id
        ON run = column1 AND id >= column2 AND id < column3 AND body IS NULL)"""
_RUNS_BY_KEY = "json_each(?) j CROSS JOIN outlast_runs r ON r.key = j.value"
_CLEAR_JOURNALS = f"""
    DELETE FROM outlast_journal WHERE slot IN (
        SELECT slot FROM {_RUNS_BY_KEY} CROSS JOIN outlast_journal ON {SLOTS_OF_RUN})"""
_DELETE_RUNS = (
    _CLEAR_JOURNALS,
    "DELETE FROM outlast_inputs WHERE run IN (SELECT value FROM json_each(?))",
    "DELETE FROM outlast_mail WHERE run IN (SELECT value FROM json_each(?))",
    f"""DELETE FROM outlast_tags WHERE (tag, run) IN (
        SELECT t.value, r.key FROM {_RUNS_BY_KEY} CROSS JOIN json_each(r.tags) t)""",
    "DELETE FROM outlast_runs WHERE key IN (SELECT value FROM json_each(?))",
)
# By id, since a run that one batch starts and deletes never has a row.
_DELETE_NOTES = """
    DELETE FROM outlast_notes INDEXED BY outlast_notes_owner
    WHERE namespace = ? AND owner IN (SELECT value FROM json_each(?))"""


class _Tables:
    def __init__(self, db: sqlite3.Connection, namespace: str) -> None:
        self.notes = SqliteNotes(db, namespace)
        self._db = db
        self._namespace = namespace
        self._last_key: int | None = None

    def heads(self, run_ids: Sequence[str]) -> Iterable[Head]:
        for row in self._db.execute(_READ_HEADS, (to_json(run_ids), self._namespace)):
            head = Head(*row)
            head.status, head.ties = status_from(row[5]), read_ties(row[-1])
            yield head

    def known_letters(self, letters: Sequence[tuple[int, str]]) -> Iterable[tuple[int, str]]:
        statement = """
            SELECT m.run, m.id FROM json_each(?) j CROSS JOIN outlast_mail m
            ON m.run = json_extract(j.value, '$[0]') AND m.id = json_extract(j.value, '$[1]')"""
        return self._db.execute(statement, (to_json(letters),))

    def unfinished_children(self, run_id: str) -> Iterable[str]:
        statement = f"""
            SELECT id FROM outlast_runs INDEXED BY outlast_runs_parent
            WHERE namespace = ? AND parent = ? AND NOT {ENDED}"""
        return [child for (child,) in self._db.execute(statement, (self._namespace, run_id))]

    def is_registered(self, worker_id: str) -> bool:
        return is_registered(self._db, worker_id)

    def next_key(self) -> int:
        if self._last_key is None:
            (highest,) = self._db.execute("SELECT max(key) FROM outlast_runs").fetchone()
            self._last_key = int(highest or 0)
        self._last_key += 1
        return self._last_key


def apply_writes(db: sqlite3.Connection, batch: Batch, now: float) -> Committed:
    """Writes about workers, and the claim, are left to the caller."""
    writes = batch.writes
    if not writes or _appended(db, batch):
        return Committed([Verdict.APPLIED] * len(writes))
    plan = Plan(batch, _Tables(db, batch.namespace), now)
    _carry_out(db, plan, batch.namespace, now)
    outcomes = plan.outcomes
    taken = {
        index: write.run_id
        for index, write in enumerate(writes)
        if outcomes[index] is Verdict.DUPLICATE and isinstance(write, Start)
    }
    if taken:
        existing = {run.id: run for run in get_runs(db, batch.namespace, list(taken.values()))}
        for index, run_id in taken.items():
            outcomes[index] = existing.get(run_id, Verdict.DUPLICATE)
    return Committed(outcomes, news=plan.news(with_ready=batch.report_ready))


def _appended(db: sqlite3.Connection, batch: Batch) -> bool:
    """The shortcut for sequential steps, which change nothing in their runs' rows. All or none."""
    pages = []
    for write in batch.writes:
        if (
            not (isinstance(write, Advance) and write.only_appends)
            or write.page_number >> PAGE_BITS
        ):
            return False
        fence = (batch.namespace, write.run_id, batch.sender, write.epoch)
        pages.append((write.page_number, write.page, *fence))
    if len(pages) == 1:
        return db.execute(_APPEND_ONE, pages[0]).rowcount == 1
    db.execute("SAVEPOINT outlast_append")
    if not (is_whole := execute_rows(db, _APPEND, pages) == len(pages)):
        db.execute("ROLLBACK TO outlast_append")
    db.execute("RELEASE outlast_append")
    return is_whole


def _carry_out(db: sqlite3.Connection, plan: Plan, namespace: str, now: float) -> None:
    if plan.deleted:
        keys = to_json([head.key for head in plan.deleted])
        for statement in _DELETE_RUNS:
            db.execute(statement, (keys,))
        db.execute(_DELETE_NOTES, (namespace, to_json([head.id for head in plan.deleted])))
    if plan.cleared:
        db.execute(_CLEAR_JOURNALS, (to_json(plan.cleared),))
    if plan.created:
        runs = [
            (
                *h.key_and_changing(),
                namespace,
                h.id,
                h.workflow,
                h.priority,
                h.parent,
                to_json(s.tags),
                now,
            )
            for h, s in plan.created.items()
        ]
        execute_rows(db, _INSERT_RUNS, runs)
        inputs = [(head.key, start.input) for head, start in plan.created.items()]
        execute_rows(db, "INSERT INTO outlast_inputs {rows}", inputs)
        tags = [(tag, head.key) for head, start in plan.created.items() for tag in start.tags]
        execute_rows(db, "INSERT OR IGNORE INTO outlast_tags {rows}", tags)
    if plan.changed:
        execute_rows(db, _UPDATE_RUNS, [head.key_and_changing() for head in plan.changed])
    if plan.pages:
        if any(number >> PAGE_BITS for _, number, _ in plan.pages):
            raise StoreError(f"A run's journal holds at most {1 << PAGE_BITS:,} writes.")
        pages = [(key << PAGE_BITS | number, text) for key, number, text in plan.pages]
        execute_rows(db, "INSERT INTO outlast_journal {rows}", pages)
    if plan.mail:
        mail = [(key, number, id, now, body) for (key, id), (number, body) in plan.mail.items()]
        execute_rows(db, "INSERT INTO outlast_mail {rows}", mail)
    if plan.consumed:
        execute_rows(db, _CONSUME_MAIL, plan.consumed)
    if plan.forgotten:
        execute_rows(db, _FORGET_MAIL, plan.forgotten)
