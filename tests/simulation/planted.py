"""Bugs to plant in the engine, each as an edit to the source of one of its functions.

`python -m tests.simulation.planted` prints the figures for docs/simulation.md.
"""

import inspect
import re
import textwrap
from dataclasses import dataclass

import pytest

from outlast._engine import head_starts, loading
from outlast._engine.driver import Driver
from outlast._engine.effects import Effects
from outlast._engine.feed import Feed
from outlast._engine.limiter import Limiter
from outlast._engine.worker import Worker
from outlast._workflow.body import Body
from outlast.admission.rules import Gate
from outlast.stores import singletons
from outlast.stores.planning import Plan
from outlast.stores.sqlite import writes
from outlast.stores.sqlite.lending import Loan
from outlast.testing import SimulationFailure, simulate
from tests.simulation import generated

MOST_RUNS = 3_000


@dataclass(frozen=True)
class Bug:
    title: str
    owner: object
    function: str
    old: str
    new: str

    def plant(self, monkeypatch):
        function = getattr(self.owner, self.function)
        source = textwrap.dedent(inspect.getsource(function))
        assert source.count(self.old) == 1, f"{self.function} has changed: plant this bug anew"
        names = {}
        exec(source.replace(self.old, self.new), function.__globals__, names)
        monkeypatch.setattr(function, "__code__", names[self.function].__code__)

    def catch(self, seed, runs):
        """The first of these seeds that fails with the bug in place, and its failure."""
        with pytest.MonkeyPatch.context() as monkeypatch:
            self.plant(monkeypatch)
            try:
                explore(seed, runs)
            except SimulationFailure as failure:
                return int(re.search(r", seed=(\d+), ", str(failure))[1]), failure
        return None


def explore(seed, runs):
    options = {"seed": seed, "runs": runs, "shrink": False, **generated.OPTIONS}
    return simulate(generated.scenario, *generated.WORKFLOWS, **options)


BUGS = [
    Bug(
        "No epoch check",
        *(Plan, "_advance"),
        "head is None or head.epoch != write.epoch or head.owner != self._sender",
        "head is None",
    ),
    Bug(
        "No epoch check in `ctx.transaction`",
        *(Loan, "transact"),
        "AND owner = ? AND epoch = ?",
        "AND ? IS NOT NULL AND ? IS NOT NULL",
    ),
    Bug(
        "An effect before its commit",
        *(Effects, "await_commit"),
        "self._held = {}",
        "self._held = {}; self.release()",
    ),
    Bug(
        "A commit with an unknown outcome counts as landed",
        *(Driver, "written"),
        "    if isinstance(outcome, StoreError):",
        "    if isinstance(outcome, CommitUnknownError): outcome = Verdict.APPLIED\n"
        "    if isinstance(outcome, StoreError):",
    ),
    Bug(
        "A claim with an unknown outcome is never put right",
        *(Worker, "take_claim"),
        "list(self.drivers) if self._audit_wanted else None",
        "None",
    ),
    Bug(
        "A first turn counts although its run's id was taken",
        *(head_starts._HeadStart, "written"),
        "elif outcome is Verdict.APPLIED:\n        self._caller.written(outcome)",
        "elif not isinstance(outcome, StoreError):\n        self._caller.written(outcome); "
        "outcome = Verdict.APPLIED",
    ),
    Bug(
        "Parking without the mail check",
        *(Plan, "_advance"),
        "head.mail_count - own_letters > seen",
        "False",
    ),
    Bug(
        "Mail is consumed twice",
        *(Plan, "_consume"),
        "self.consumed.append((head.key, head.mail_consumed, up_to))",
        "pass",
    ),
    Bug(
        "The ids of consumed mail are forgotten",
        *(writes, "_carry_out"),
        "execute_rows(db, _CONSUME_MAIL, plan.consumed)",
        "execute_rows(db, _CONSUME_MAIL.replace('= NULL', '= NULL, id = rowid'), plan.consumed)",
    ),
    Bug(
        "A timer is lost on reload",
        *(Body, "_open"),
        "self.calls.add(call)",
        "self.calls.add(call) if not self.is_replaying else "
        "self.calls.by_number.setdefault(call.n, call)",
    ),
    Bug(
        "A timer fires without a look at the mail",
        *(Feed, "run"),
        "due_at > mail_as_of or ",
        "",
    ),
    Bug(
        "`continue_as_new` drops unread signals",
        *(Body, "next_journal"),
        "*self.signals.unread(), ",
        "",
    ),
    Bug(
        "A parent is not told of a child that has already ended",
        *(Plan, "_follow"),
        "self._tell(follower, ending_letter(answer_id, follower, status, result))",
        "pass",
    ),
    Bug(
        "A forced cancel overwrites an ending",
        *(Plan, "_cancel"),
        "    if verdict is not Verdict.APPLIED:",
        "    if force and verdict is Verdict.FINISHED: head.status = Status.RUNNING\n"
        "    elif verdict is not Verdict.APPLIED:",
    ),
    Bug(
        "A new idempotency key after a crash",
        *(Effects, "_begin_attempt"),
        "call.identity",
        "f'{call.identity}:{self._run.epoch}'",
    ),
    Bug(
        "Undo passes over a step that a crash cut off",
        *(loading, "note_steps_in_doubt"),
        'call.kind == "remote_step" or not was_idle',
        'call.kind == "remote_step"',
    ),
    Bug(
        "A limit grants one place too many",
        *(Gate, "__init__"),
        "limit.concurrency",
        "limit.concurrency and limit.concurrency + 1",
    ),
    Bug(
        "A dead worker keeps its places",
        *(Limiter, "_review"),
        "if gone:",
        "if False:",
    ),
    Bug(
        "A singleton's turn is given twice",
        *(singletons, "next_in_line"),
        "notes.remove(topic, [place, _PLACE_OF + run_id])",
        "notes.remove(topic, [place, _PLACE_OF + run_id, _TAKEN])",
    ),
]


if __name__ == "__main__":
    for bug in BUGS:
        seed, failure = bug.catch(0, MOST_RUNS)
        print(f"| {bug.title} | {seed + 1} | {str(failure.__cause__).splitlines()[0]:.120} |")
