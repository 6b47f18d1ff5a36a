"""The engine's guarantees, checked against the database as each step begins and each commit lands.

A worker that has lost a run cannot know it at once, so what it still executes for that run is held
to no guarantee. Only its writes are.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING

from outlast._engine.registry import Registry
from outlast._model.flow import Limit
from outlast._model.journal import STEPS, Command, Entry, Event, from_pages
from outlast._model.mail import event_in
from outlast._workflow.calls import StepCall
from outlast.stores.contract import Advance, Batch, Delete, Edit, LoadedRun, Restart, Verdict
from outlast.testing._simulation.database import Database, Row
from outlast.testing._simulation.setup import Setup
from outlast.testing._simulation.trace import Commit, Execution

if TYPE_CHECKING:
    from outlast.testing._simulation.node import Node

FINAL = ("result", "failure", "cancelled")
_BEGINNINGS = ("started", "resumed")


class BrokenGuarantee(AssertionError):
    """The engine itself is at fault."""


class Auditor:
    def __init__(
        self,
        database: Database,
        registry: Registry,
        setup: Setup,
        fail: Callable[[BaseException], None],
    ) -> None:
        self.replaced: list[LoadedRun] = []  # as they were before a new generation or a deletion
        self._database = database
        self._registry = registry
        self._limits: Mapping[str, Limit] = setup.engine_options.get("limits") or {}
        self._has_retention = setup.engine_options.get("retention") is not None
        self._fail = fail
        self._about_to_go: dict[str, LoadedRun | None] = {}
        self._journals: dict[str, tuple[list[str], list[Entry]]] = {}
        self._keys: dict[tuple[str, int], str | None] = {}  # by nonce and step
        self._steps_by_key: dict[tuple[str | None, str], int] = {}  # and by nonce
        self._attempts: set[tuple[str, int, int, int]] = set()  # by nonce, epoch and step
        self._transactions: set[tuple[str, int]] = set()
        self._rightful: list[Execution] = []  # begun by the owners of their runs
        self._let_go: defaultdict[str, dict[object, float]] = defaultdict(dict)  # by limit

    def _report(self, problems: Iterator[str]) -> None:
        if (problem := next(problems, None)) is not None:
            self._fail(BrokenGuarantee(problem))

    # Steps

    def step_begins(self, execution: Execution) -> None:
        row, call = self._database.rows.get(execution.run_id), execution.call
        if call is None or row is None or row.epoch != execution.epoch:
            return
        self._rightful = [each for each in self._rightful if each in each.node.executions]
        # After a forced cancel and a retry, a step takes over the place of its abandoned self.
        self._rightful = [
            each
            for each in self._rightful
            if each.key != execution.key or each.epoch == execution.epoch
        ]
        loaded = self._database.loaded(execution.run_id)
        assert loaded is not None
        journal = self._journal_of(loaded)
        beginnings = [e for e in journal if isinstance(e, Event) and e.kind in _BEGINNINGS]
        execution.nonce = (beginnings[-1].data or {})["nonce"] if beginnings else ""
        mail = [event for event in map(event_in, loaded.mail) if event.name == execution.nonce]
        problems = chain(
            _against_journal(execution, call, [*journal, *mail]),
            self._against_others(execution, call),
        )
        self._report(f'Step {call.n} "{call.name}" of run "{row.id}" {each}.' for each in problems)
        self._rightful.append(execution)

    def worker_lost(self, node: "Node") -> None:
        self._rightful = [each for each in self._rightful if each.node is not node]

    def _journal_of(self, loaded: LoadedRun) -> list[Entry]:
        pages, entries = self._journals.get(loaded.run.id, ([], []))
        if loaded.pages[: len(pages)] != pages:
            pages, entries = [], []
        entries += from_pages(loaded.pages[len(pages) :])
        self._journals[loaded.run.id] = loaded.pages, entries
        return entries

    def _against_others(self, execution: Execution, call: StepCall) -> Iterator[str]:
        if self._keys.setdefault((execution.nonce, call.n), execution.key) != execution.key:
            yield "ran again with another idempotency key"
        if self._steps_by_key.setdefault((execution.key, execution.nonce), call.n) != call.n:
            yield "has the idempotency key of another step"
        if (attempt := (execution.nonce, execution.epoch, call.n, call.attempt)) in self._attempts:
            yield f"made attempt {call.attempt} twice, though its worker kept the run"
        self._attempts.add(attempt)
        others = [(each, each.call) for each in self._rightful if each.call is not None]
        for other, other_call in others:
            if (other.run_id, other.epoch) == (execution.run_id, execution.epoch):
                if other_call.n == call.n:
                    yield "began while its earlier attempt was still running"
                if call.undoes is not None:
                    yield f'is an undo, and began while step "{other.name}" was still running'
        if call.limit is not None:
            at_once = 1 + sum(other_call.limit == call.limit for _, other_call in others)
            yield from self._against_limit(execution, call, call.limit, at_once)
        rows = self._database.rows
        workflow = rows[execution.run_id].workflow
        if (newest := self._registry.find(workflow)) is not None and newest.concurrency:
            executing = {execution.run_id, *(each.run_id for each, _ in others)}.intersection(rows)
            if sum(rows[each].workflow == workflow for each in executing) > newest.concurrency:
                yield f"made more runs execute at once than concurrency={newest.concurrency}"

    def _against_limit(
        self, execution: Execution, call: StepCall, name: str, at_once: int
    ) -> Iterator[str]:
        limit = self._limits[name]
        if limit.concurrency is not None and at_once > limit.concurrency:
            yield f'made {at_once} at once under the limit "{name}" of {limit.concurrency}'
        if limit.window is not None:
            # Each was let go between its request and its beginning, however long it then took.
            count, span_s = limit.window
            let_go, since = self._let_go[name], self._database.now() - span_s + 1e-6
            let_go[execution.nonce, call.n, execution.attempt] = call.issued_at
            if sum(issued_at > since for issued_at in let_go.values()) > count:
                yield f'went past the rate {limit.rate} of the limit "{name}"'

    # Commits

    def batch_comes(self, batch: Batch) -> None:
        self._about_to_go = {}
        for write in batch.writes:
            if isinstance(write, Restart | Delete) or getattr(write, "next_journal", None):
                run_ids = [getattr(write, "run_id", "")]
            elif isinstance(write, Edit) and self._has_retention:
                run_ids = list(write.runs)
            else:
                continue
            self._about_to_go.update((each, self._database.loaded(each)) for each in run_ids)

    def committed(self, node: "Node", commit: Commit, before: Mapping[str, Row]) -> None:
        rows = self._database.rows
        changed = [row for row in rows.values() if row != before.get(row.id)]
        self._report(self._against_fence(node, commit, before))
        self._report(self._against_rows(changed, before))
        for run_id, loaded in self._about_to_go.items():
            generation = rows[run_id].ties.generation if run_id in rows else None
            if loaded is not None and generation != loaded.run.ties.generation:
                self.replaced.append(loaded)
        self._about_to_go = {}
        if self._rightful:
            members = self._database.members()
            self._rightful = [each for each in self._rightful if each.node.id in members]

    def _against_fence(
        self, node: "Node", commit: Commit, before: Mapping[str, Row]
    ) -> Iterator[str]:
        written = []
        if (execution := commit.transaction) is not None and (call := execution.call) is not None:
            written.append((execution.run_id, execution.epoch))
            if (execution.nonce, call.n) in self._transactions:
                yield f'Transaction "{call.name}" of run "{execution.run_id}" committed twice.'
            self._transactions.add((execution.nonce, call.n))
        elif commit.committed is not None:
            for write, outcome in zip(commit.writes, commit.committed.outcomes, strict=True):
                if isinstance(write, Advance) and outcome is Verdict.APPLIED:
                    written.append((write.run_id, write.epoch))
        for run_id, epoch in written:
            if (row := before.get(run_id)) is None or (row.owner, row.epoch) != (node.id, epoch):
                yield f'A worker wrote to run "{run_id}" after it had lost it.'

    def _against_rows(self, changed: list[Row], before: Mapping[str, Row]) -> Iterator[str]:
        for row in changed:
            old = before.get(row.id)
            had_ended = old and old.has_ended and old.ties.generation == row.ties.generation
            if old and had_ended and (old.status, old.result) != (row.status, row.result):
                yield f'Run "{row.id}" had ended as {old.status}, and is now {row.status}.'
            if row.status == "suspended" and row.owner is None and not row.ready:
                if row.has_mail:
                    yield f'A wake-up was lost: run "{row.id}" sleeps with unread mail.'
                deadline = row.deadline
                if deadline is not None and (row.wake_at is None or row.wake_at > deadline):
                    yield f'A timer was lost: nothing will wake run "{row.id}" when it is due.'
        if any(row.ties.singleton is not None for row in changed):
            turns = (r.ties for r in self._database.rows.values() if not r.has_ended)
            holders = Counter(ties.singleton for ties in turns if ties.singleton and not ties.held)
            for key, count in holders.items():
                if count > 1:
                    yield f'{count} runs have the turn under the singleton key "{key}".'


def _against_journal(execution: Execution, call: StepCall, entries: list[Entry]) -> Iterator[str]:
    open_steps, failed_attempts = set[int](), 0
    for entry in entries:
        if isinstance(entry, Command) and entry.kind in STEPS:
            open_steps.add(entry.n)
        elif entry.kind in FINAL:
            open_steps.discard(entry.n)
            if entry.n == call.n:
                yield f"ran again after its {entry.kind} was recorded"
        elif entry.kind == "resumed":
            failed_attempts = 0
        elif isinstance(entry, Event) and (entry.kind, entry.n) == ("retry", call.n):
            failed_attempts = entry.attempt or 0
    if call.n not in open_steps:
        yield "began before the request for it was on disk"
    if failed_attempts >= execution.attempt:
        yield f"made attempt {execution.attempt} again after its failure was recorded"
    if call.undoes is not None and open_steps - {call.n}:
        yield "is an undo, and began before every other step had an outcome"
