"""The statements that apply a batch's writes to runs, journals and mail."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from outlast._model.errors import StoreError
from outlast._model.journal import to_json
from outlast.stores.contract import Advance, Batch, Outcome, Send, Start, Verdict, Write
from outlast.stores.planning import Head, Plan, letters_in
from outlast.stores.sqlite.connection import execute_rows
from outlast.stores.sqlite.reads import RUNS_BY_ID, SLOTS_OF_RUN, get_runs, status_from
from outlast.stores.sqlite.schema import PAGE_BITS

_HEAD = "key, status, version, updated_at, owner, epoch, ready, wake_at, mail_count, mail_consumed"
_READ_HEADS = f"""
    SELECT r.id, r.{_HEAD}, detail FROM {RUNS_BY_ID}"""
_INSERT_RUNS = f"""
    INSERT INTO outlast_runs
    ({_HEAD}, detail, result, namespace, id, workflow, priority, tags, created_at)
    {{rows}}"""
_UPDATE_RUNS = """
    UPDATE outlast_runs SET
        status = column2, version = column3, updated_at = column4, owner = column5,
        epoch = column6, ready = column7, wake_at = column8, mail_count = column9,
        mail_consumed = column10, detail = column11, result = column12
    FROM ({rows}) WHERE key = column1"""
_APPEND = f"""
    INSERT INTO outlast_journal SELECT key << {PAGE_BITS} | ?, ? FROM outlast_runs
    WHERE namespace = ? AND id = ? AND owner = ? AND epoch = ?"""
# A consumed letter's id stays for the run's life, so that a copy still counts once.
_CONSUME_MAIL = """
    UPDATE outlast_mail SET body = NULL WHERE rowid IN (
        SELECT m.rowid FROM ({rows}) CROSS JOIN outlast_mail m
        ON run = column1 AND number > column2 AND number <= column3 AND body IS NOT NULL)"""


def apply_writes(db: sqlite3.Connection, batch: Batch, now: float) -> list[Outcome]:
    """The outcome of each write. Those about workers are left to the caller."""
    if len(batch.writes) == 1 and _appended_alone(db, batch, batch.writes[0]):
        return [Verdict.APPLIED]
    run_ids = {w.run_id: None for w in batch.writes if isinstance(w, Start | Send | Advance)}
    if not run_ids:
        return [Verdict.APPLIED] * len(batch.writes)
    rows = db.execute(_READ_HEADS, (to_json(list(run_ids)), batch.namespace))
    heads = {row[0]: Head(row[1], status_from(row[2]), *row[3:]) for row in rows}
    next_key = 0
    if len(heads) < len(run_ids):
        next_key = db.execute("SELECT coalesce(max(key), 0) + 1 FROM outlast_runs").fetchone()[0]
    plan = Plan(batch.sender, now, heads, _known_letters(db, batch, heads), next_key)

    outcomes: list[Outcome] = []
    taken: dict[int, str] = {}
    for write in batch.writes:
        if isinstance(write, Advance):
            verdict = plan.advance(write)
        elif isinstance(write, Send):
            verdict = plan.send(write)
        elif isinstance(write, Start):
            verdict = plan.start(write)
            if verdict is Verdict.DUPLICATE:
                taken[len(outcomes)] = write.run_id
        else:
            verdict = Verdict.APPLIED
        outcomes.append(verdict)
    _carry_out(db, plan, batch.namespace, now)
    if taken:
        existing = {run.id: run for run in get_runs(db, batch.namespace, list(taken.values()))}
        for index, run_id in taken.items():
            outcomes[index] = existing[run_id]
    return outcomes


def _appended_alone(db: sqlite3.Connection, batch: Batch, write: Write) -> bool:
    """The shortcut for one sequential step, which changes nothing in its run's row."""
    if not isinstance(write, Advance) or not write.only_appends or write.page_number >> PAGE_BITS:
        return False
    fence = (batch.namespace, write.run_id, batch.sender, write.epoch)
    return db.execute(_APPEND, (write.page_number, write.page, *fence)).rowcount == 1


def _known_letters(
    db: sqlite3.Connection, batch: Batch, heads: dict[str, Head]
) -> set[tuple[int, str]]:
    wanted = [
        (heads[run_id].key, letter.id)
        for run_id, letter in letters_in(batch.writes)
        if run_id in heads
    ]
    if not wanted:
        return set()
    statement = """
        SELECT m.run, m.id FROM json_each(?) j CROSS JOIN outlast_mail m
        ON m.run = json_extract(j.value, '$[0]') AND m.id = json_extract(j.value, '$[1]')"""
    return set(db.execute(statement, (to_json(wanted),)))


def _carry_out(db: sqlite3.Connection, plan: Plan, namespace: str, now: float) -> None:
    if plan.pages:
        if any(number >> PAGE_BITS for _, number, _ in plan.pages):
            raise StoreError(f"A run's journal holds at most {1 << PAGE_BITS:,} writes.")
        pages = [(key << PAGE_BITS | number, text) for key, number, text in plan.pages]
        execute_rows(db, "INSERT INTO outlast_journal {rows}", pages)
    if plan.created:
        runs = [
            (*_columns(head), namespace, s.run_id, s.workflow, s.priority, to_json(s.tags), now)
            for head, s in plan.created.items()
        ]
        execute_rows(db, _INSERT_RUNS, runs)
        inputs = [(head.key, start.input) for head, start in plan.created.items()]
        execute_rows(db, "INSERT INTO outlast_inputs {rows}", inputs)
        tags = [(tag, head.key) for head, start in plan.created.items() for tag in start.tags]
        execute_rows(db, "INSERT OR IGNORE INTO outlast_tags {rows}", tags)
    if plan.changed:
        execute_rows(db, _UPDATE_RUNS, [_columns(head) for head in plan.changed])
    if plan.mail:
        mail = [(key, number, id, now, body) for (key, id), (number, body) in plan.mail.items()]
        execute_rows(db, "INSERT INTO outlast_mail {rows}", mail)
    if plan.consumed:
        execute_rows(db, _CONSUME_MAIL, plan.consumed)


def _columns(head: Head) -> tuple[Any, ...]:
    return (
        head.key,
        head.status.value,
        head.version,
        head.updated_at,
        head.owner,
        head.epoch,
        int(head.ready),
        head.wake_at,
        head.mail_count,
        head.mail_consumed,
        head.detail,
        head.result,
    )


def delete_runs(db: sqlite3.Connection, namespace: str, run_ids: Sequence[str]) -> None:
    for statement in (
        f"""DELETE FROM outlast_journal WHERE slot IN (
            SELECT slot FROM {RUNS_BY_ID} CROSS JOIN outlast_journal ON {SLOTS_OF_RUN})""",
        f"DELETE FROM outlast_inputs WHERE run IN (SELECT r.key FROM {RUNS_BY_ID})",
        f"DELETE FROM outlast_mail WHERE run IN (SELECT r.key FROM {RUNS_BY_ID})",
        f"""DELETE FROM outlast_tags WHERE (tag, run) IN (
            SELECT t.value, r.key FROM {RUNS_BY_ID} CROSS JOIN json_each(r.tags) t)""",
        f"DELETE FROM outlast_runs WHERE key IN (SELECT r.key FROM {RUNS_BY_ID})",
    ):
        db.execute(statement, (to_json(list(run_ids)), namespace))
