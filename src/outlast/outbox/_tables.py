"""The outbox's tables in SQLite, and the statements on them. The caller holds the transaction."""

import json
import math
from collections.abc import Collection
from dataclasses import replace
from sqlite3 import Connection
from typing import Any, TypeVar

from outlast.outbox._items import DAMAGED, UNREADABLE, Item, KeptAnswer, State
from outlast.outbox.contract import Census, Due, Rule
from outlast.stores.sqlite.files import version_in

T = TypeVar("T")

VERSION = 1

# Shelves keep every query off the items that it does not want. One index cannot give "due by now,
# oldest first", so an item whose time has come is moved from resting to ready.
_HELD, _RESTING, _READY, _SENT = range(4)  # held: stuck, or behind another in its line

# Every name starts with `outlast_outbox`, so that the file can hold other tables too.
_SCHEMA = (
    "CREATE TABLE outlast_outbox_schema (version INTEGER NOT NULL)",
    f"INSERT INTO outlast_outbox_schema VALUES ({VERSION})",
    """CREATE TABLE outlast_outbox (
        position INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE,
        state TEXT NOT NULL,
        shelf INTEGER NOT NULL,
        line TEXT,
        due_at REAL,
        changed_at REAL NOT NULL,
        item TEXT NOT NULL,
        answer BLOB
    )""",
    # Apart from the item, because SQLite writes a whole row again at each change.
    "CREATE TABLE outlast_outbox_contents (position INTEGER PRIMARY KEY, content BLOB NOT NULL)",
    """CREATE TABLE outlast_outbox_census (
        waiting INTEGER, sending INTEGER, sent INTEGER, stuck INTEGER, last_position INTEGER
    )""",
    "INSERT INTO outlast_outbox_census VALUES (0, 0, 0, 0, 0)",
    "CREATE INDEX outlast_outbox_state ON outlast_outbox (state)",
    "CREATE INDEX outlast_outbox_due ON outlast_outbox (shelf, due_at)",
    "CREATE INDEX outlast_outbox_line ON outlast_outbox (line) WHERE line IS NOT NULL",
    f"CREATE INDEX outlast_outbox_ready ON outlast_outbox (position) WHERE shelf = {_READY}",
    f"CREATE INDEX outlast_outbox_changed ON outlast_outbox (changed_at) WHERE shelf = {_RESTING}",
)
_RESTED = (
    f"INDEXED BY outlast_outbox_due {{}} WHERE shelf = {_RESTING} AND due_at <= ?",
    f"INDEXED BY outlast_outbox_changed {{}} WHERE shelf = {_RESTING} AND changed_at > ?",
)
_EXPIRED = f"FROM outlast_outbox WHERE shelf = {_SENT} AND due_at <= ?"
_ROW = "position, item, answer, key, state, line, due_at, changed_at"
# These names are in users' files. A renamed field of `Item` must keep its name here.
_IN_JSON = (
    *("key", "method", "url", "relative", "headers", "order_key", "digest", "written_at"),
    *("state", "touched", "token", "changed_at", "due_at", "aged_from", "approve_after_s"),
    *("tries", "attempts", "cause", "cause_since", "reason"),
)


def exist(db: Connection, where: str) -> bool:
    """Tables from a newer Outlast are refused."""
    return bool(version_in(db, "outlast_outbox_schema", VERSION, "an outbox", where))


def create(db: Connection, where: str) -> None:
    if not exist(db, where):
        for statement in _SCHEMA:
            db.execute(statement)


def update(
    db: Connection, key: str, rule: Rule[T], content: bytes
) -> tuple[Item | None, T] | Exception:
    """What the rule raises is returned, so that it does not spoil a shared transaction."""
    row = _first(db, f"SELECT shelf, {_ROW} FROM outlast_outbox WHERE key = ?", key)
    try:
        old = _item(*row[1:]) if row else None
        new, result = rule(old)
    except Exception as error:
        return error
    if new == old:
        return new, result
    if old is None:
        assert new is not None
        [position] = _first(db, "SELECT last_position + 1 FROM outlast_outbox_census")
        _insert(db, new := replace(new, position=position), content)
    elif new is None:
        _delete(db, old.position)
    else:
        # Only of one that was held need it be asked whether its line still holds it.
        _replace(db, new, behind=row[0] == _HELD and _is_behind(db, new))
    _count(db, old.state if old else None, new.state if new else None)
    if old and (line := _line(old)) is not None and (new is None or _line(new) is None):
        _advance(db, line)
    return new, result


def _insert(db: Connection, item: Item, content: bytes) -> None:
    db.execute(
        "INSERT INTO outlast_outbox (state, shelf, line, due_at, changed_at, item, answer,"
        " position, key) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*_columns(item, _is_behind(db, item)), item.position, item.key),
    )
    db.execute("INSERT INTO outlast_outbox_contents VALUES (?, ?)", (item.position, content))
    db.execute("UPDATE outlast_outbox_census SET last_position = ?", (item.position,))


def _replace(db: Connection, item: Item, behind: bool) -> None:
    db.execute(
        "UPDATE outlast_outbox SET state = ?, shelf = ?, line = ?, due_at = ?, changed_at = ?,"
        " item = coalesce(?, item), answer = ? WHERE position = ?",
        (*_columns(item, behind), item.position),
    )


def _delete(db: Connection, position: int) -> None:
    db.execute("DELETE FROM outlast_outbox WHERE position = ?", (position,))
    db.execute("DELETE FROM outlast_outbox_contents WHERE position = ?", (position,))


def _count(db: Connection, left: State | None, entered: State | None, items: int = 1) -> None:
    if left != entered:
        db.execute(
            "UPDATE outlast_outbox_census SET waiting = waiting + ?, sending = sending + ?,"
            " sent = sent + ?, stuck = stuck + ?",
            [items * ((state == entered) - (state == left)) for state in State],
        )


def _line(item: Item) -> str | None:
    return None if item.state is State.SENT else item.order_key


def _is_behind(db: Connection, item: Item) -> bool:
    first = None if item.order_key is None else first_in_line(db, item.order_key)
    return first is not None and first.position < item.position


def _advance(db: Connection, line: str) -> None:
    if first := first_in_line(db, line):
        db.execute(
            f"UPDATE outlast_outbox SET shelf = {_RESTING}"
            f" WHERE position = ? AND shelf = {_HELD} AND state != 'stuck'",
            (first.position,),
        )


def get(db: Connection, key: str) -> Item | None:
    row = _first(db, f"SELECT {_ROW} FROM outlast_outbox WHERE key = ?", key)
    return _item(*row) if row else None


def content(db: Connection, key: str) -> bytes | None:
    row = _first(
        db,
        "SELECT CAST(content AS BLOB) FROM outlast_outbox"
        " JOIN outlast_outbox_contents USING (position) WHERE key = ?",
        key,
    )
    return (row[0] or b"") if row else None


def items(db: Connection, states: Collection[State], after: int, limit: int) -> list[Item]:
    # State by state, since `IN` would sort all of their items to find the first.
    of_state = "SELECT position FROM outlast_outbox WHERE state = ? AND position > ? ORDER BY 1"
    positions = sorted(
        position
        for state in set(states)
        for (position,) in db.execute(f"{of_state} LIMIT ?", (state.value, after, limit))
    )
    read = f"SELECT {_ROW} FROM outlast_outbox WHERE position = ?"
    return [_item(*_first(db, read, position)) for position in positions[:limit]]


def any_rested(db: Connection, now: float) -> bool:
    """Whether `wake` would write."""
    return any(
        _first(db, f"SELECT 1 FROM outlast_outbox {each.format('')} LIMIT 1", now)
        for each in _RESTED
    )


def wake(db: Connection, now: float) -> None:
    for each in _RESTED:
        db.execute(f"UPDATE outlast_outbox {each.format(f'SET shelf = {_READY}')}", (now,))


def due(db: Connection, now: float, after: int, limit: int) -> list[Due]:
    """Of those that `wake` has moved. It may have gone by another clock."""
    rows = db.execute(
        "SELECT position, key FROM outlast_outbox INDEXED BY outlast_outbox_ready"
        f" WHERE shelf = {_READY} AND position > ? AND (due_at <= ? OR changed_at > ?)"
        " ORDER BY position LIMIT ?",
        (after, now, now, limit),
    )
    return [Due(*row) for row in rows]


def free_to_go(db: Connection, after: int, limit: int) -> list[Due]:
    """Due or not. Waking them all would leave `due` to read past those that are in a pause."""
    of_state = (
        "SELECT position, key FROM outlast_outbox INDEXED BY outlast_outbox_state"
        f" WHERE state = ? AND position > ? AND shelf != {_HELD} ORDER BY position LIMIT ?"
    )
    states = (State.WAITING, State.SENDING)
    rows = (row for state in states for row in db.execute(of_state, (state.value, after, limit)))
    return [Due(*row) for row in sorted(rows)[:limit]]


def first_in_line(db: Connection, order_key: str) -> Due | None:
    first = "SELECT position, key FROM outlast_outbox WHERE line = ? ORDER BY position LIMIT 1"
    return Due(*row) if (row := _first(db, first, order_key)) else None


def census(db: Connection) -> Census:
    *counts, last_position = _first(db, "SELECT * FROM outlast_outbox_census")
    earliest = "SELECT min(due_at) FROM outlast_outbox WHERE shelf = ?"
    times = [_first(db, earliest, shelf)[0] for shelf in (_RESTING, _READY)]
    next_due_at = min((each for each in times if each is not None), default=None)
    return Census(dict(zip(State, counts, strict=True)), last_position, next_due_at)


def any_expired(db: Connection, now: float) -> bool:
    return bool(_first(db, f"SELECT 1 {_EXPIRED} LIMIT 1", now))


def prune(db: Connection, now: float, limit: int) -> int:
    rows = db.execute(f"SELECT position {_EXPIRED} LIMIT ?", (now, limit)).fetchall()
    for (position,) in rows:
        _delete(db, position)
    _count(db, State.SENT, None, len(rows))
    return len(rows)


def _first(db: Connection, query: str, *values: object) -> tuple[Any, ...]:
    rows = db.execute(query, values).fetchall()
    return rows[0] if rows else ()


def _columns(item: Item, behind: bool) -> tuple[object, ...]:
    held = behind or item.state is State.STUCK
    shelf = _SENT if item.state is State.SENT else _HELD if held else _RESTING
    record = {name: getattr(item, name) for name in _IN_JSON}
    if answer := item.answer:
        record["answer"] = [answer.status, answer.headers, answer.truncated]
    times = (item.due_at, item.changed_at)
    # What is left of an unreadable item stays, for whoever can mend it.
    text = None if item.digest == UNREADABLE else json.dumps(record, separators=(",", ":"))
    return (item.state.value, shelf, _line(item), *times, text, answer and answer.content)


def _item(position: int, text: str, answer_content: bytes | None, *columns: Any) -> Item:
    try:
        record = json.loads(text)
        record["state"] = State(record["state"])
        if "answer" in record:
            status, headers, truncated = record["answer"]
            record["answer"] = KeptAnswer(status, headers, answer_content or b"", truncated)
        return Item(position=position, **record)
    except (ValueError, TypeError, KeyError):
        return _unreadable(position, *columns)


def _unreadable(
    position: int, key: str, state: str, line: str | None, due_at: float | None, changed_at: float
) -> Item:
    """Enough of it to be listed and discarded."""
    return Item(
        key=key,
        method="",
        url="",
        order_key=line,
        digest=UNREADABLE,
        written_at=changed_at,
        position=position,
        state=State(state),
        touched=True,
        changed_at=changed_at,
        due_at=due_at,
        aged_from=changed_at,
        approve_after_s=math.inf,
        reason=DAMAGED,
    )
