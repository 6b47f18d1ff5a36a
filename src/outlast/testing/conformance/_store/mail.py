"""Cases on mail, and on the wake-ups that it causes."""

from functools import partial

from outlast.stores.contract import Letter, Mail, Send
from outlast.testing.conformance._store.bench import (
    APPLIED,
    BLOCKED,
    DUPLICATE,
    NOT_FOUND,
    Bench,
    advance,
    case,
    end,
    park,
    start,
)


def _send(run_id: str, text: str = "hello") -> Send:
    return Send(run_id, Letter(text, text))


class MailCases:
    @case
    @staticmethod
    def test_mail_is_numbered_in_order_of_arrival(s: Bench) -> None:
        run, began = s.own("x", letters=[Letter("z", "z")]), s.clock.now()
        s.clock.advance(1)
        s.write(_send("x", "b"), advance(run, letters=[Letter("a", "a")]))
        now = s.clock.now()
        assert s.load("x").mail == [Mail(1, began, "z"), Mail(2, now, "b"), Mail(3, now, "a")]
        s.together(*(partial(s.write, _send("x", str(n)), by="b") for n in range(9)))
        assert [mail.number for mail in s.load("x").mail] == list(range(1, 13))
        assert s.claim().mail == {"x": s.load("x").mail}

    @case
    @staticmethod
    def test_a_letter_counts_once_for_each_run(s: Bench) -> None:
        run, _ = s.own("x"), s.own("y")
        sent = s.write(_send("x"), _send("x"), _send("y"), _send("nope"))
        assert sent == [APPLIED, DUPLICATE, APPLIED, NOT_FOUND]
        s.write(advance(run, mail_consumed=1))
        assert (s.write(_send("x")), s.mail("x")) == ([DUPLICATE], [])
        racing = s.together(*[partial(s.write, _send("x", "race"))] * 8)
        assert (racing.count([APPLIED]), racing.count([DUPLICATE])) == (1, 7)
        assert s.write(end(run), _send("x")) == [APPLIED, DUPLICATE]

    @case
    @staticmethod
    def test_mail_is_offered_to_the_owner_until_it_is_consumed(s: Bench) -> None:
        run = s.own("x")
        s.write(_send("x", "p"), _send("x", "q"), by="b")
        for _ in range(2):
            assert [mail.body for mail in s.claim(limit=0).mail["x"]] == ["p", "q"]
        assert [mail.body for mail in s.claim(mail_known={"x": 1, "y": 2}).mail["x"]] == ["q"]
        assert s.claim(mail_known={"x": 2}).mail == {}
        assert [mail.body for mail in s.claim().mail["x"]] == ["p", "q"]
        s.write(advance(run, page="0", mail_consumed=1))
        assert [mail.body for mail in s.claim().mail["x"]] == s.mail("x") == ["q"]
        assert s.claim("b").mail == {}
        s.write(_send("x", "r"), advance(run, mail_consumed=3))
        assert (s.claim().mail, s.mail("x"), s.run("x").has_mail) == ({}, [], False)

    @case
    @staticmethod
    def test_mail_wakes_only_a_suspended_run(s: Bench) -> None:
        wake_at = s.after(5)
        s.write(park(s.own("asleep"), wake_at), park(s.own("blocked"), wake_at, summary=BLOCKED))
        s.write(start("delayed", wake_at=wake_at))
        blocking = park(s.own("blocking"), wake_at, summary=BLOCKED)
        s.own("owned")
        s.write(*map(_send, ("asleep", "blocked", "delayed", "blocking", "owned")), blocking)
        assert s.due() == ["asleep"]
        s.clock.advance(5)
        assert s.due() == ["blocked", "delayed", "blocking"]

    @case
    @staticmethod
    def test_parking_loses_no_mail_that_races_it(s: Bench) -> None:
        seen, unseen, own = s.own("seen"), s.own("unseen"), s.own("own")
        s.write(_send("seen"), _send("unseen"), by="b")
        s.write(park(seen, mail_known=1), park(unseen), park(own, letters=[Letter("1", "")]))
        assert s.due() == ["unseen"]
        for number in range(15):
            run = s.own(str(number))
            s.together(partial(s.write, park(run)), partial(s.write, _send(run.id), by="b"))
            assert s.due() == [run.id]
