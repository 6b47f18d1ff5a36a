"""Cases on writing runs and reading them back."""

import pytest

from outlast._model.errors import StoreError
from outlast.stores.contract import (
    Delete,
    Desk,
    Edit,
    Emit,
    Letter,
    Release,
    Restart,
    RunQuery,
    Send,
    Status,
    StoredRun,
    Summary,
)
from outlast.stores.notes import stream_topic
from outlast.testing.conformance._store.bench import (
    APPLIED,
    BLOCKED,
    DUPLICATE,
    ELSEWHERE,
    FINISHED,
    HERE,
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

_TEXTS = (
    "",
    "007",
    " naïve e\u0301 😀\r\n\t ",
    '{"b": 1.0, "a": "\\u0000",  "a": NaN}',
    "'; -- %s $1 ? \\x41 {a,b}",
    "x" * 300_000,
)
_NAMES = ("run", "RUN", "run ", "é", "e\u0301", "7", "007", "NULL", '{"a\\", \'%s}', "😀" * 255)


class RunCases:
    @case
    @staticmethod
    def test_any_text_comes_back_unchanged(s: Bench) -> None:
        for number, text in enumerate(_TEXTS):
            run = s.own(str(number), input=text, pages=[text], letters=[Letter("1", text)])
            s.write(advance(run, page=text, page_number=1))
            s.write(advance(run, summary=Summary(Status.COMPLETED, "1", text, text)))
            loaded = s.load(run.id)
            assert (run.input, loaded.run.detail, loaded.run.result) == (text, text, text)
            assert (loaded.pages, s.mail(run.id)) == ([text, text], [text])

    @case
    @staticmethod
    def test_names_are_exact(s: Bench) -> None:
        starts = [start(name, workflow=name, version=name, tags=(name, "t")) for name in _NAMES]
        assert s.write(*starts) == [APPLIED] * len(_NAMES)
        for name in _NAMES:
            (run,) = s.claim(workflows=[(name, name)]).runs
            assert (run.id, run.workflow, run.version, run.tags) == (name, name, name, (name, "t"))
            assert ids(s.store.get_runs(HERE, [name, "nope"])) == [name]

    @case
    @staticmethod
    def test_a_row_sums_up_its_run(s: Bench) -> None:
        began, wake_at = s.clock.now(), s.after(5)
        assert s.store.now() == began
        s.write(start("x", priority=-3, wake_at=wake_at, parent="p", tags=("b", "a")))
        assert s.run("x") == StoredRun(
            id="x",
            workflow="job",
            version="1",
            status=Status.PENDING,
            priority=-3,
            tags=("b", "a"),
            created_at=began,
            updated_at=began,
            epoch=0,
            wake_at=wake_at,
            has_mail=False,
            has_journal=False,
            detail=None,
            input="null",
            parent="p",
        )
        s.clock.advance(5)
        run = s.take("x")
        s.clock.advance(1)
        summary = Summary(Status.SUSPENDED, "2", "waits")
        s.write(advance(run, page="0", letters=[Letter("1", "m")], summary=summary))
        run = s.run("x")
        assert (run.status, run.version, run.detail) == (Status.SUSPENDED, "2", "waits")
        assert (run.created_at, run.updated_at) == (began, s.clock.now())
        assert (run.has_mail, run.has_journal) == (True, True)
        run = s.own("traced", origin="caller")
        assert (run.ties.origin, run.ties.trace) == ("caller", None)
        s.write(advance(run, summary=summary, trace="own"))
        assert (s.run("traced").ties.origin, s.run("traced").ties.trace) == (None, "own")

    @case
    @staticmethod
    def test_pages_keep_their_order(s: Bench) -> None:
        run, pages = s.own("x"), [f"page {number}" for number in range(12)]
        for number, page in enumerate(pages):
            s.write(advance(run, page=page, page_number=number))
        assert s.load("x").pages == pages

    @case
    @staticmethod
    def test_a_taken_id_gives_the_stored_run(s: Bench) -> None:
        first, twin = s.write(start("x", input="1"), start("x", input="2"))
        (late,) = s.write(start("x", input="3", letters=[Letter("1", "lost")]))
        assert (first, twin, late) == (APPLIED, s.run("x"), s.run("x"))
        assert (s.run("x").input, s.mail("x")) == ("1", [])
        racing = s.together(*[lambda: s.write(start("y"))[0]] * 8)
        assert [each for each in racing if each is not APPLIED] == [s.run("y")] * 7

    @case
    @staticmethod
    def test_a_batch_that_fails_writes_nothing(s: Bench) -> None:
        def fail(desk: Desk) -> None:
            desk.notes.put("topic", "key", "lost")
            raise StoreError("on purpose")

        run = s.own("x")
        with pytest.raises(StoreError):
            s.write(start("new"), advance(run, page="lost"), Edit(fail))
        s.write(advance(run, page="first"))
        with pytest.raises(StoreError):
            s.write(start("new"), advance(run, page="first again"))
        assert (s.store.load(HERE, "new"), s.load("x").pages, s.notes()) == (None, ["first"], [])

    @case
    @staticmethod
    def test_a_stale_epoch_is_refused_alone(s: Bench) -> None:
        stale, sound = s.own("stale"), s.own("sound")
        assert ids(s.claim(holding=["sound"]).runs) == ["stale"]  # freed, and taken again
        assert s.write(advance(stale, page="lost")) == [STALE]
        lost = park(stale, page="lost", letters=[Letter("1", "lost")])
        assert s.write(lost, advance(sound, page="kept"), start("new")) == [STALE, APPLIED, APPLIED]
        loaded = s.load("stale")
        assert (loaded.run.status, loaded.pages, loaded.mail) == (Status.RUNNING, [], [])
        assert s.load("sound").pages == ["kept"]

    @case
    @staticmethod
    def test_only_the_owner_advances_a_run(s: Bench) -> None:
        run = s.own("x")
        assert s.write(advance(run, page="foreign"), by="b") == [STALE]
        assert s.write(end(run), by="b") == [STALE]
        assert s.load("x").pages == []

    @case
    @staticmethod
    def test_the_first_ending_wins(s: Bench) -> None:
        run = s.own("x")
        assert s.write(end(run), end(run, Status.FAILED, "2")) == [APPLIED, STALE]
        assert s.write(end(run, Status.FAILED, "3"), Send("x", Letter("1", ""))) == [
            STALE,
            FINISHED,
        ]
        assert (s.run("x").status, s.run("x").result, s.due()) == (Status.COMPLETED, "1", [])

    @case
    @staticmethod
    def test_then_shares_the_fate_of_its_advance(s: Bench) -> None:
        run = s.own("x")
        s.write(start("other"))
        then = [
            start("child"),
            start("other"),
            Send("other", Letter("1", "hello")),
            Edit(lambda desk: desk.notes.put("topic", "key", "body")),
        ]
        s.write(park(run))
        assert s.write(advance(run, page="0", then=then)) == [STALE]
        assert (s.store.load(HERE, "child"), s.mail("other"), s.notes()) == (None, [], [])
        assert s.write(advance(s.own("y"), page="0", then=then)) == [APPLIED]
        assert (s.mail("other"), s.notes()) == (["hello"], [("key", "body")])
        assert s.due() == ["other", "child"]

    @case
    @staticmethod
    def test_a_next_journal_replaces_the_old(s: Bench) -> None:
        answer, *kept = Letter("event:1", ""), Letter("signal:1", ""), Letter("event:2", "unread")
        run = s.own("x", pages=["0"], letters=[answer, *kept])
        s.write(advance(run, page="1", page_number=1, trace="own"))
        s.write(advance(run, mail_consumed=2))
        pending, now = Summary(Status.PENDING, "1"), Release(s.clock.now(), 1)
        s.write(
            advance(run, page="2", page_number=2, summary=pending, release=now, next_journal=["n"])
        )
        run = s.take("x")
        assert (run.ties.origin, run.ties.trace) == ("own", None)
        s.write(advance(run, page="o", page_number=1))
        assert (s.load("x").pages, s.mail("x"), run.ties.generation) == (["n", "o"], ["unread"], 2)
        assert s.edit(lambda desk: [desk.has_received("x", each.id) for each in kept]) == [True] * 2
        assert not s.edit(lambda desk: desk.has_received("x", answer.id))

    @case
    @staticmethod
    def test_restart_begins_one_new_generation(s: Bench) -> None:
        def restart(epoch: int, id: str = "retry") -> Restart:
            then = [start("then")]
            return Restart(run_id="x", epoch=epoch, id=id, pages=["n"], mail_consumed=1, then=then)

        run = s.own("x", pages=["0", "1"], letters=[Letter("1", "read"), Letter("2", "unread")])
        assert s.write(restart(run.epoch)) == [STALE]  # it has an owner
        s.write(end(run, Status.FAILED, crashes=2))
        failed = s.run("x")
        assert (s.write(restart(failed.epoch - 1)), s.due()) == ([STALE], [])
        assert s.write(restart(failed.epoch)) == [APPLIED]
        run = s.run("x")
        assert s.write(restart(run.epoch), restart(failed.epoch, "other")) == [DUPLICATE, STALE]
        assert (run.status, run.result, run.crashes) == (Status.PENDING, None, 0)
        assert (run.ties.generation, s.load("x").pages, s.mail("x")[0]) == (2, ["n"], "unread")
        assert s.due() == ["x", "then"]

    @case
    @staticmethod
    def test_restart_takes_any_idle_run_but_a_completed_one(s: Bench) -> None:
        s.write(end(s.own("completed")), park(s.own("blocked"), summary=BLOCKED))
        s.write(start("pending", wake_at=s.after(5)))
        runs = [s.run(run_id) for run_id in ("completed", "blocked", "pending")]
        restarts = [Restart(run_id=run.id, epoch=run.epoch, id="1", pages=[]) for run in runs]
        absent = Restart(run_id="nope", epoch=0, id="1", pages=[])
        assert s.write(*restarts, absent) == [FINISHED, APPLIED, APPLIED, NOT_FOUND]
        assert s.due() == ["blocked", "pending"]

    @case
    @staticmethod
    def test_a_stream_keeps_its_order(s: Bench) -> None:
        run, values = s.own("x"), [str(number) for number in range(12)]
        assert s.write(Emit("x", values[:9]), Emit("nope", ["lost"])) == [APPLIED, NOT_FOUND]
        s.write(end(run, then=[Emit("x", values[9:])]))
        assert s.write(Emit("x", ["late"])) == [FINISHED]
        assert [value for _, value in s.notes(stream_topic("x"))] == values
        assert s.run("x").ties.emitted == len(values)

    @case
    @staticmethod
    def test_delete_removes_all_that_a_run_owns(s: Bench) -> None:
        for run_id in ("kept", "x"):
            run = s.own(run_id, tags=("t",), pages=["page"], letters=[Letter("1", "mail")])
            s.write(Emit(run_id, ["value"]))
        assert s.write(Delete("x", run.epoch - 1)) == [STALE]
        assert s.write(Delete("x", run.epoch), Delete("nope")) == [APPLIED, NOT_FOUND]
        assert (s.store.load(HERE, "x"), s.write(advance(run, page="late"))) == (None, [STALE])

        assert s.write(start("x", input="2"), Send("x", Letter("1", "new"))) == [APPLIED, APPLIED]
        assert (s.run("x").input, s.load("x").pages, s.mail("x")) == ("2", [], ["new"])
        assert (s.load("kept").pages, s.mail("kept")) == (["page"], ["mail"])
        assert [len(s.notes(stream_topic(run_id))) for run_id in ("kept", "x")] == [1, 0]
        if s.hooks.supports_tag_filter:
            assert s.listed(tag="t") == ["kept"]

    @case
    @staticmethod
    def test_one_batch_may_start_and_delete_a_run(s: Bench) -> None:
        s.write(start("x", pages=["old"]), Emit("x", ["old"]))
        brief = start("brief", pages=["page"], letters=[Letter("1", "mail")])
        writes = (
            brief,
            Emit("brief", ["value"]),
            Delete("brief"),
            Delete("x"),
            start("x", input="2"),
        )
        assert s.write(*writes) == [APPLIED] * 5
        assert (s.listed(), s.run("x").input, s.load("x").pages) == (["x"], "2", [])
        assert s.notes(stream_topic("brief")) == s.notes(stream_topic("x")) == []
        try:
            s.write(Delete("x"), start("x"), Emit("x", ["new"]))
        except StoreError:  # it may ask for two batches, but must not lose the value
            s.write(Emit("x", ["new"]))
        assert [value for _, value in s.notes(stream_topic("x"))] == ["new"]

    @case
    @staticmethod
    def test_namespaces_share_no_run(s: Bench) -> None:
        s.join("c", ELSEWHERE)
        s.write(start("x", input="1"), start("only here"))
        writes = start("x", input="2"), Send("only here", Letter("1", "")), Delete("only here")
        assert s.write(*writes, by="c", namespace=ELSEWHERE) == [APPLIED, NOT_FOUND, NOT_FOUND]
        assert s.store.load(ELSEWHERE, "only here") is None
        assert ids(s.store.list_runs(ELSEWHERE, RunQuery())) == ["x"]
        assert [run.input for run in s.store.get_runs(ELSEWHERE, ["x", "only here"])] == ["2"]
        assert [run.input for run in s.claim("c", ELSEWHERE).runs] == ["2"]
        assert ids(s.store.live_workers(ELSEWHERE)) == ["c"]

    @case
    @staticmethod
    def test_lists_go_newest_first_in_pages(s: Bench) -> None:
        s.write(end(s.own("m")), start("z"), start("a", priority=5))
        s.own("k")
        s.write(start("b"))
        assert s.listed() == ["b", "k", "a", "z", "m"]
        pages = [s.listed(limit=2, after=after) for after in (None, "k", "z", "m")]
        assert pages == [["b", "k"], ["a", "z"], ["m"], []]
        listed = s.store.list_runs(HERE, RunQuery())
        assert {(run.input, run.result) for run in listed} == {(None, None)}

    @case
    @staticmethod
    def test_list_filters_are_literal_and_combine(s: Bench) -> None:
        s.write(end(s.own("done", parent="a_c")))
        for name in ("abc", "a_c", "a%", "ABC"):
            s.write(start(name, workflow=name, parent=name))
        for name in ("abc", "a%"):
            assert s.listed(workflow=name) == s.listed(parent=name) == [name]
        assert (s.listed(workflow="a_c"), s.listed(parent="a_c")) == (["a_c"], ["a_c", "done"])
        assert s.listed(statuses=[Status.COMPLETED, Status.FAILED]) == ["done"]
        assert s.listed(parent="a_c", statuses=[Status.COMPLETED], limit=1) == ["done"]
        assert s.listed(parent="a_c", after="a_c") == ["done"]
        assert s.listed(parent="abc", workflow="job") == s.listed(statuses=[]) == []

    @case
    @staticmethod
    def test_the_tag_filter_is_literal(s: Bench) -> None:
        if not s.hooks.supports_tag_filter:
            pytest.skip("this store has no tag filter")
        tags = ("abc", "a_c", "a%", "ABC", "ab", 'a","b')
        s.write(*(start(tag, tags=(tag, "all")) for tag in tags))
        s.write(start("foreign", tags=tags), by="c", namespace=ELSEWHERE)
        assert [s.listed(tag=tag) for tag in tags] == [[tag] for tag in tags]
        assert s.listed(tag="all", after="ABC", limit=2) == ["a%", "a_c"]
        assert s.listed(tag="all", statuses=[Status.RUNNING]) == []

    @case
    @staticmethod
    def test_ended_runs_go_by_time_and_then_id(s: Bench) -> None:
        runs = {run_id: s.own(run_id) for run_id in ("late", "c", "b", "first", "running")}
        s.write(end(runs["first"], Status.DEAD))
        s.clock.advance(1)
        tie = s.clock.now()
        s.write(end(runs["c"]), end(runs["b"], Status.FAILED))
        s.clock.advance(1)
        s.write(end(runs["late"], Status.CANCELLED))
        ended, now = s.store.ended_runs, s.clock.now()
        assert ids(ended(HERE, (0.0, ""), now + 1, 9)) == ["first", "b", "c", "late"]
        assert ids(ended(HERE, (0.0, ""), now + 1, 2)) == ["first", "b"]
        assert [(run.id, run.result) for run in ended(HERE, (tie, "b"), now, 9)] == [("c", None)]
        assert ended(ELSEWHERE, (0.0, ""), now + 1, 9) == []
