"""Which blobs exist, who holds them, and when the others are swept. It is written on notes.

A writer records its intent, writes the blob, and then commits what names it. That commit takes a
hold, and is refused if the sweep came first. One topic has it all, so its lock orders the two.

    blob/<key>                  a `_Record`
    due/<time>/<key>            when to sweep a blob that has no holds
    held/<run>/<place>/<key>    a hold of that run
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from outlast._model.errors import StoreError
from outlast._model.event_matching import digest
from outlast._model.journal import to_json
from outlast._model.references import BlobSweptError
from outlast.stores.notes import Notes, each_under, timed, under

TOPIC = "blobs"
LINGER_S = 60.0  # for whoever has just read a reference that is then replaced

_SWEPT = -1
_SWEEP_AGAIN_S = 300.0
_LONGEST_WRITE_S = 365 * 86_400.0


class _Record(NamedTuple):
    holds: int  # or _SWEPT, after which it can never be held
    due: str | None = None  # its key under "due/"
    writing_since: float | None = None  # while its writer has not been heard of again


def with_hash(sha256: str) -> tuple[str, str]:
    """The `start` and `stop` of the records of the blobs that have this content."""
    return under(f"blob/{sha256}-")


def held_among(notes: Iterable[tuple[str, str]]) -> list[str]:
    return [key.removeprefix("blob/") for key, body in notes if _read(body).holds > 0]


def due_by(seconds: float) -> tuple[str, str]:
    return "due/", under(_due_key(seconds, ""))[1]


# Writers


def intend(notes: Notes, keys: Sequence[str], now: float, until: float) -> None:
    """These are about to be written. Unless they are held by `until`, they are swept."""
    known = _records(notes, keys)
    for key in keys:
        if key not in known:
            _put(notes, key, None, _Record(0, _due_key(until, key), now))


def withdraw(notes: Notes, keys: Sequence[str], now: float) -> None:
    """These have been written, and their writer will name them no more."""
    for key, record in _records(notes, keys).items():
        if record.writing_since is not None:
            _put(notes, key, record, _Record(record.holds, _due_key(now, key)))


# Holders


def take(notes: Notes, keys: Sequence[str]) -> None:
    records = _records(notes, keys)
    for key, more in Counter(keys).items():
        if (record := records.get(key)) is None or record.holds == _SWEPT:
            raise BlobSweptError(
                f'The blob "{key}" has been deleted with the last run that had it, so nothing '
                "that needs it was written."
            )
        _put(notes, key, record, _Record(record.holds + more))


def give_up(notes: Notes, keys: Sequence[str], sweep_at: float) -> None:
    counts = Counter(keys)
    for key, record in _records(notes, keys).items():
        if record.holds > 0:
            left = max(record.holds - counts[key], 0)
            _put(notes, key, record, _Record(left, None if left else _due_key(sweep_at, key)))


def hold(notes: Notes, run_id: str, place: str, keys: Iterable[str]) -> None:
    """A place in a run holds each blob once, however often it names it."""
    wanted = {f"held/{digest(run_id)}/{place}/{key}": key for key in keys}
    known = notes.get(TOPIC, list(wanted))
    new = {note: key for note, key in wanted.items() if note not in known}
    take(notes, list(new.values()))
    for note in new:
        notes.put(TOPIC, note, "")


def release(
    notes: Notes, run_id: str, prefix: str, sweep_at: float, chosen: Callable[[str], bool] = bool
) -> None:
    """Let go of what the run holds in the `chosen` of the places that begin with `prefix`."""
    own = f"held/{digest(run_id)}/"
    found = [note for note, _ in each_under(notes, TOPIC, own + prefix)]
    if gone := [note for note in found if chosen(note.removeprefix(own).rpartition("/")[0])]:
        notes.remove(TOPIC, gone)
        give_up(notes, [note.rpartition("/")[2] for note in gone], sweep_at)


# The sweep


def condemn(notes: Notes, now: float, limit: int) -> dict[str, bool]:
    """The blobs to delete now, and for each whether that will be the last time.

    A writer that was never heard of again may only be paused, and write its blob after the
    deletion. So such a key is deleted again and again, at intervals that double.
    """
    due = [note for note, _ in notes.scan(TOPIC, *due_by(now), limit)]
    notes.remove(TOPIC, due)
    condemned = {}
    for key, record in _records(notes, [note.rpartition("/")[2] for note in due]).items():
        if record.holds <= 0:
            age_s = _LONGEST_WRITE_S if record.writing_since is None else now - record.writing_since
            condemned[key] = is_last = age_s >= _LONGEST_WRITE_S
            again = _due_key(now + max(0.0 if is_last else age_s, _SWEEP_AGAIN_S), key)
            _put(notes, key, None, _Record(_SWEPT, again, record.writing_since))
    return condemned


def forget(notes: Notes, keys: Sequence[str]) -> None:
    """These have been deleted for the last time."""
    for key, record in _records(notes, keys).items():
        notes.remove(TOPIC, [f"blob/{key}", *filter(None, [record.due])])


def _records(notes: Notes, keys: Sequence[str]) -> dict[str, _Record]:
    """In the order of the keys."""
    found = notes.get(TOPIC, [f"blob/{key}" for key in dict.fromkeys(keys)]) if keys else {}
    return {key: _read(found[f"blob/{key}"]) for key in keys if f"blob/{key}" in found}


def _read(body: str) -> _Record:
    try:
        return _Record(*json.loads(body))
    except (ValueError, TypeError) as error:
        raise StoreError(f"The record of a blob is damaged: {error}") from None


def _put(notes: Notes, key: str, old: _Record | None, new: _Record) -> None:
    if old is not None and old.due is not None:
        notes.remove(TOPIC, [old.due])
    if new.due is not None:
        notes.put(TOPIC, new.due, "")
    notes.put(TOPIC, f"blob/{key}", to_json(new))


def _due_key(seconds: float, key: str) -> str:
    return f"due/{timed(seconds)}/{key}"
