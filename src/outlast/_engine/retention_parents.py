"""Tells which ended runs must stay, because their parents would start them again.

Only the journal of a parent that has not ended can say. A long one is parsed once, as it grows. A
store gives it only whole, so it is read again only when enough children, or time, pay for that.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from outlast._model.carrying import kept_command
from outlast._model.errors import HistoryError
from outlast._model.journal import Command, Entry, Event, from_pages
from outlast._model.status import Status
from outlast.stores.contract import LoadedRun, StateStore, StoredRun

_ROWS_PER_READ = 256  # they come with their values
_SHORT_CHARS = 16_000  # such a journal is not worth remembering
_CHARS_PER_CHILD = 8_000
_CHARS_PER_S = 64_000
_MOST_PARENTS = 4_096
_MOST_CHILDREN = 100_000  # of all but the parent that was last asked about

Ending = tuple[str, float]  # a child's id, and when it ended


@dataclass(slots=True)
class _Reading:
    """What one generation of a parent's journal says, as far as it has been read."""

    generation: tuple[float, int]
    at: float = 0.0
    pages: int = 0
    chars: int = 0
    first_page: int = 0  # its hash
    is_damaged: bool = False
    awaited: dict[int, str] = field(default_factory=dict)
    to_come: set[str] = field(default_factory=set)  # that a retry has cut off, and not yet reached
    asked: set[Ending] = field(default_factory=set)  # since it was read
    freed: set[Ending] = field(default_factory=set)  # by that reading, and yet to be asked again

    @property
    def children(self) -> int:
        return len(self.awaited) + len(self.to_come) + len(self.asked) + len(self.freed)

    def is_due(self, now: float) -> bool:
        earned = len(self.asked) * _CHARS_PER_CHILD + max(now - self.at, 0) * _CHARS_PER_S
        return bool(self.asked) and earned >= self.chars

    def is_continued_by(self, parent: LoadedRun) -> bool:
        is_same = self.generation == _generation_of(parent.run)
        return is_same and self.first_page == hash(tuple(parent.pages[:1]))

    def read_on(self, pages: Sequence[str], now: float) -> None:
        new = pages[self.pages :]
        self.at, self.pages, self.chars = now, len(pages), self.chars + sum(map(len, new))
        self.first_page = hash(tuple(pages[:1]))
        try:
            for entry in from_pages(new):
                self._note(entry)
        except HistoryError:
            self.is_damaged = True
        needed = {*self.awaited.values(), *self.to_come}
        known = () if self.is_damaged else self.asked | self.freed
        self.asked, self.freed = set(), {each for each in known if each[0] not in needed}

    def _note(self, entry: Entry) -> None:
        if isinstance(entry, Command) and entry.kind in ("child", "start_child"):
            self.awaited[entry.n] = entry.key or ""
            self.to_come.discard(self.awaited[entry.n])
        elif not isinstance(entry, Event):
            return
        elif entry.kind in ("result", "failure", "cancelled"):
            self.awaited.pop(entry.n, None)
        elif entry.kind == "kept" and entry.value is None:
            self.to_come.add(kept_command(entry).key or "")
        elif entry.kind == "resumed":
            renamed = (entry.data or {}).get("keys", {})
            self.awaited = {n: renamed.get(str(n), key) for n, key in self.awaited.items()}


class Parents:
    """It blocks, and is for one thread."""

    def __init__(self, store: StateStore, namespace: str) -> None:
        self._store = store
        self._namespace = namespace
        self._readings: dict[str, _Reading] = {}  # the last to be asked about comes last
        self._children = 0  # in those

    def unneeded(self, runs: Sequence[StoredRun], now: float) -> list[StoredRun]:
        families = defaultdict[str, set[Ending]](set)
        for run in runs:
            if run.parent is not None:
                families[run.parent].add((run.id, run.updated_at))
        staying = set[Ending]()
        for parent_id, parent in self._rows(list(families)):
            reading, children = self._forget(parent_id), families[parent_id]
            if parent is not None and not parent.status.terminal:
                staying |= self._needed_by(parent, children, reading, now)
            elif _may_be_retried(parent):
                staying |= children
        return [run for run in runs if (run.id, run.updated_at) not in staying]

    def _rows(self, run_ids: list[str]) -> Iterator[tuple[str, StoredRun | None]]:
        for start in range(0, len(run_ids), _ROWS_PER_READ):
            some = run_ids[start : start + _ROWS_PER_READ]
            found = {run.id: run for run in self._store.get_runs(self._namespace, some)}
            yield from ((run_id, found.get(run_id)) for run_id in some)

    def _needed_by(
        self, parent: StoredRun, children: set[Ending], reading: _Reading | None, now: float
    ) -> set[Ending]:
        if reading is None or reading.generation != _generation_of(parent):
            reading = _Reading(_generation_of(parent))
        reading.asked |= children - reading.freed
        if reading.is_due(now):
            loaded = self._store.load(self._namespace, parent.id)
            if loaded is None or loaded.run.status.terminal:
                return children if loaded and _may_be_retried(loaded.run) else set()
            if not reading.is_continued_by(loaded):
                reading = _Reading(_generation_of(loaded.run), asked=set(children))
            reading.read_on(loaded.pages, now)
        needed = children - reading.freed
        reading.freed -= children
        if reading.chars > _SHORT_CHARS:
            self._remember(parent.id, reading)
        return needed

    def _remember(self, parent_id: str, reading: _Reading) -> None:
        while len(self._readings) >= _MOST_PARENTS or self._children > _MOST_CHILDREN:
            self._forget(next(iter(self._readings)))
        self._readings[parent_id] = reading
        self._children += reading.children

    def _forget(self, parent_id: str) -> _Reading | None:
        if (reading := self._readings.pop(parent_id, None)) is not None:
            self._children -= reading.children
        return reading


def _generation_of(run: StoredRun) -> tuple[float, int]:
    return run.created_at, run.ties.generation


def _may_be_retried(ended: StoredRun | None) -> bool:
    return ended is not None and ended.status is not Status.COMPLETED
