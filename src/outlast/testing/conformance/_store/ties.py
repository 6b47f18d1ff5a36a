"""Cases on what ties runs together: followers, cancelling, and singletons."""

from functools import partial
from itertools import permutations
from typing import Any

from outlast._model.mail import event_in
from outlast.stores.contract import (
    Abandon,
    Cancel,
    Delete,
    Follow,
    Follower,
    Letter,
    Release,
    Restart,
    Send,
    Start,
    Status,
    Summary,
)
from outlast.testing.conformance._store.bench import (
    APPLIED,
    BLOCKED,
    DUPLICATE,
    ELSEWHERE,
    FINISHED,
    NOT_FOUND,
    STALE,
    Bench,
    advance,
    case,
    end,
    ids,
    park,
    start,
)

_PENDING = Summary(Status.PENDING, "1")


def _command(n: int, run_id: str = "parent") -> Follower:
    return Follower(run_id, "nonce", n)


def _child(run_id: str, n: int, parent: str = "parent") -> Start:
    return start(run_id, parent=parent, follower=_command(n, parent))


def _endings(s: Bench, run_id: str = "parent") -> list[tuple[int | None, Any]]:
    """What a run has been told: for each command, the output, or else the status."""
    events = [event_in(mail) for mail in s.load(run_id).mail]
    return [(each.n, each.data["status"] if each.data else each.value) for each in events]


def _kinds(s: Bench, run_id: str) -> list[str]:
    return [event_in(mail).kind for mail in s.load(run_id).mail]


def _retry(s: Bench, run_id: str) -> Restart:
    return Restart(run_id=run_id, epoch=s.run(run_id).epoch, id="retry", pages=[])


def _turns(s: Bench) -> list[str]:
    """Complete the due runs until there are none. They must come one at a time."""
    order = []
    while runs := s.claim().runs:
        assert len(runs) == 1
        s.write(end(runs[0]))
        order.append(runs[0].id)
    return order


class TieCases:
    @case
    @staticmethod
    def test_an_ending_reaches_each_follower_once(s: Bench) -> None:
        s.write(park(s.own("parent"), then=[_child("good", 1), _child("bad", 2)]))
        follow = Follow("good", _command(7, "other"))
        s.write(park(s.own("other"), then=[follow, follow]), Follow("good", _command(1, "nope")))
        good, bad = s.take("good"), s.take("bad")
        assert s.due() == []
        s.write(end(good, result='"out"'), end(bad, Status.FAILED, '{"type":"E","message":""}'))
        assert (_endings(s), _endings(s, "other")) == (
            [(1, '"out"'), (2, "failed")],
            [(7, '"out"')],
        )
        assert s.due() == ["parent", "other"]
        s.write(_retry(s, "bad"))
        s.write(end(s.take("bad")))
        assert len(_endings(s)) == 2

    @case
    @staticmethod
    def test_a_late_follower_is_told_at_once(s: Bench) -> None:
        s.write(end(s.own("done")))
        follows = Follow("done", _command(1)), Follow("nope", _command(2))
        s.write(park(s.own("parent"), then=follows))
        assert s.write(*follows) == [FINISHED, NOT_FOUND]
        assert (_endings(s), s.due()) == ([(1, "1"), (2, None)], ["parent"])

    @case
    @staticmethod
    def test_no_ending_is_lost_to_a_race(s: Bench) -> None:
        # Each order in turn, and then all at once.
        for number, order in enumerate([*permutations(range(3)), *[None] * 8]):
            parent = s.own(f"parent {number}")
            s.write(_child(f"child {number}", 1, parent.id))
            child, other = s.take(f"child {number}"), s.own(f"other {number}")
            parking = park(parent, then=[Follow(other.id, _command(2, parent.id))])
            writes = [partial(s.write, each) for each in (end(child), parking, end(other))]
            if order is None:
                s.together(*writes)
            for index in order or ():
                writes[index]()
            assert (sorted(_endings(s, parent.id)), s.due()) == ([(1, "1"), (2, "1")], [parent.id])

    @case
    @staticmethod
    def test_cancel_asks_a_run_that_has_begun(s: Bench) -> None:
        s.write(park(s.own("asleep")), end(s.own("done")))
        s.write(park(s.own("put off"), s.after(5), summary=_PENDING))
        s.own("owned")
        cancels = [Cancel(run_id, "1") for run_id in ("asleep", "put off", "owned", "done", "nope")]
        assert s.write(*cancels) == [APPLIED, APPLIED, APPLIED, FINISHED, NOT_FOUND]
        assert s.write(cancels[0]) == [DUPLICATE]
        assert _kinds(s, "asleep") == _kinds(s, "owned") == ["cancel"]
        assert (s.run("owned").status, s.due()) == (Status.RUNNING, ["asleep", "put off"])

    @case
    @staticmethod
    def test_cancel_ends_a_run_that_has_not_begun(s: Bench) -> None:
        s.write(park(s.own("parent"), then=[_child("x", 1)]), start("later", wake_at=s.after(5)))
        s.write(Cancel("x", "1"), Cancel("later", "1"))
        s.clock.advance(5)
        assert s.listed(statuses=[Status.CANCELLED]) == ["later", "x"]
        assert (_endings(s), s.due()) == ([(1, "cancelled")], ["parent"])

    @case
    @staticmethod
    def test_force_ends_a_run_and_its_awaited_children(s: Bench) -> None:
        parent = s.own("parent")
        s.write(_child("child", 1), _child("done", 2), _child("retried", 3))
        s.write(start("detached", parent="parent", detached=True))
        s.write(_child("foreign", 1), by="c", namespace=ELSEWHERE)
        s.write(park(s.take("child"), summary=BLOCKED, then=[_child("grandchild", 1, "child")]))
        s.write(end(s.take("done")), end(s.take("retried"), Status.FAILED))
        s.write(_retry(s, "retried"), _child("new", 4), Cancel("parent", "1", force=True), by="b")
        cancelled = set(s.listed(statuses=[Status.CANCELLED]))
        assert cancelled == {"parent", "child", "grandchild", "retried", "new"}
        assert (s.write(advance(parent, page="late")), s.due()) == ([STALE], ["detached"])
        assert [run.status for run in s.store.get_runs(ELSEWHERE, ["foreign"])] == [Status.PENDING]

    @case
    @staticmethod
    def test_abandon_cancels_only_the_followers_own_child(s: Bench) -> None:
        parent = s.own("parent")
        s.write(_child("child", 1), start("other"), start("own", parent="parent", detached=True))
        s.write(Follow("other", _command(2)), Follow("own", _command(3)))
        runs = [s.take(run_id) for run_id in ("child", "other", "own")]
        s.write(advance(parent, then=[Abandon(r.id, _command(n)) for n, r in enumerate(runs, 1)]))
        assert [_kinds(s, run.id) for run in runs] == [["cancel"], [], ["cancel"]]
        s.write(*map(end, runs))
        assert _endings(s) == [(2, "cancelled"), (1, "1"), (3, "1")]

    @case
    @staticmethod
    def test_nothing_waits_for_a_deleted_run(s: Bench) -> None:
        s.write(park(s.own("parent"), then=[_child("x", 1)]))
        s.write(start("holder", singleton="key"), start("next", singleton="key"))
        s.write(Send("x", Letter("deleted", "")), Delete("x"), Delete("holder"))
        assert (_endings(s), s.due()) == ([(1, "cancelled")], ["parent", "next"])

    @case
    @staticmethod
    def test_singletons_take_turns_in_order_of_arrival(s: Bench) -> None:
        line = [str(number) for number in range(12)]
        s.write(*(start(run_id, singleton="key", priority=int(run_id)) for run_id in line))
        s.write(start("other key", singleton="KEY"))
        assert s.due(only=["other key", "1"]) == ["other key"]
        s.write(start("foreign", singleton="key"), by="c", namespace=ELSEWHERE)
        assert [run.ties.held for run in s.store.get_runs(ELSEWHERE, ["foreign"])] == [False]
        assert _turns(s) == line
        s.together(*(partial(s.write, start(f"racer {n}", singleton="key")) for n in range(8)))
        assert len(_turns(s)) == 8

    @case
    @staticmethod
    def test_a_singleton_keeps_its_turn_until_it_ends(s: Bench) -> None:
        wake_at = s.after(5)
        s.write(park(s.own("x", singleton="key"), wake_at, singleton="key"))
        s.write(start("next", singleton="key", wake_at=s.after(9)))
        s.clock.advance(5)
        s.write(park(s.take("x"), wake_at, summary=_PENDING, next_journal=[], singleton="key"))
        s.write(park(s.take("x"), summary=BLOCKED))
        s.write(_retry(s, "x"))
        assert (s.run("next").ties.held, _turns(s)) == (True, ["x"])
        s.clock.advance(4)
        assert _turns(s) == ["next"]

    @case
    @staticmethod
    def test_a_run_that_leaves_the_line_loses_its_place(s: Bench) -> None:
        line = ("first", "cancelled", "retried", "deleted", "last")
        s.write(*(start(run_id, singleton="key") for run_id in line))
        s.write(Cancel("cancelled", "1"), Cancel("retried", "1"), Delete("deleted"))
        s.write(_retry(s, "retried"), start("deleted", singleton="key"))
        assert _turns(s) == ["first", "last", "retried", "deleted"]

    @case
    @staticmethod
    def test_nothing_wakes_a_run_that_awaits_its_turn(s: Bench) -> None:
        holder = s.own("holder", singleton="key")
        s.write(advance(s.own("x"), summary=_PENDING, release=Release(0.0, 0), singleton="key"))
        s.write(park(s.own("asleep"), singleton="key"))
        s.write(_retry(s, "x"), Send("asleep", Letter("1", "")))
        assert ids(s.claim().runs) == []
        s.write(end(holder))
        assert _turns(s) == ["x", "asleep"]
