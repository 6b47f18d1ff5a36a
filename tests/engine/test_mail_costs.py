"""Claims and mail cost in proportion to the job, counted in rows and in SQLite's instructions."""

import asyncio
import contextlib
import sqlite3
from collections import Counter

import pytest

from outlast import Engine, workflow
from outlast._model.mail import signal_letter
from outlast.stores.contract import Advance, Batch, Claim, Delete, Join, Release, Send, Start
from tests.support.engines import doubling, on_postgres, reaches, sql
from tests.support.faulty_store import FaultyStore, advances_in
from tests.support.postgres import JOB, eventually, start
from tests.support.services import split_schema
from tests.support.waiting import PATIENCE_S, until


class MailCounting(FaultyStore):
    letters_read = 0

    def commit(self, batch):
        committed = super().commit(batch)
        if committed.claimed is not None:
            self.letters_read += sum(map(len, committed.claimed.mail.values()))
        return committed


@workflow
async def collecting(ctx, count: int) -> list[int]:
    numbers = []
    for _ in range(count):
        numbers.append(await ctx.wait_for_signal("number"))
        ctx.set_state("count", len(numbers))  # a write with this in it takes a claim along
    return numbers


def piled_up(run_id, numbers):
    """One write, where a call of `signal` for each would take a commit each."""
    letters = [signal_letter(str(number), "number", str(number)) for number in numbers]
    options = {"workflow": "collecting", "version": "1", "input": str(len(letters))}
    return Start(run_id=run_id, letters=letters, **options)


def write(store, *writes):
    store.commit(Batch("default", "client", writes))


@pytest.fixture
def short_writes(monkeypatch):
    """So that a small pile of mail takes many writes to consume."""
    monkeypatch.setattr("outlast._engine.feed._MAX_UNWRITTEN_ENTRIES", 20)


@pytest.mark.usefixtures("short_writes")
async def test_a_pile_of_mail_is_read_once(url):
    with contextlib.closing(MailCounting(url)) as store:
        async with Engine(store, workflows=[collecting]) as engine:
            for size in (100, 400):
                store.letters_read = 0
                write(store, piled_up(str(size), range(size)))
                assert (await engine.wait_for_run(str(size))).output == list(range(size))
                assert store.letters_read == size


@pytest.mark.usefixtures("short_writes")
async def test_a_new_run_under_the_id_of_one_with_a_pile_of_mail_gets_all_its_own(store):
    async with Engine(store, workflows=[collecting]) as engine:
        held, go_on = store.hold_once(
            lambda batch: batch.claim and any(each.mail_consumed for each in advances_in(batch))
        )
        write(store.inner, piled_up("x", range(100)))
        assert await asyncio.to_thread(held.wait, PATIENCE_S)
        write(store.inner, Delete("x"))
        write(store.inner, piled_up("x", range(1_000, 1_150)))
        go_on.set()
        assert (await reaches(engine, "x", "completed")).output == list(range(1_000, 1_150))


@workflow
async def endless(ctx, generations: int) -> None:
    if generations:
        await ctx.all(doubling, range(3))
    else:
        generations = 1 + await ctx.wait_for_signal("more")
    ctx.continue_as_new(generations - 1)


async def test_an_endless_run_keeps_the_ids_of_its_signals_and_not_of_its_childrens_endings(url):
    async def has_all_its_children(count):
        runs = await engine.list_runs(workflow="doubling", status="completed")
        return len(runs) == count and not (await engine.get_history("x")).steps()

    async with Engine(url, workflows=[endless, doubling]) as engine:
        await engine.start(endless, 0, id="x")
        children = 0
        for signals, generations in enumerate((2, 8), 1):
            await engine.signal("x", "more", 2, id="2")  # a copy, the second time
            await engine.signal("x", "more", generations, id=str(generations))
            children += 3 * generations
            await until(lambda: has_all_its_children(children), "the last generation")  # noqa: B023
            await reaches(engine, "x", "suspended")
            assert sql(url, "SELECT count(*) FROM outlast_mail") == [(signals,)]


@pytest.fixture
def work_of(url, monkeypatch):
    """Does something on a new store. Gives PostgreSQL's rows read, or SQLite's instructions."""
    counts, connect = Counter(), sqlite3.connect

    def connect_and_count(*args, **options):
        db = connect(*args, **options)
        db.set_progress_handler(lambda: counts.update(instructions=10), 10)
        return db

    def total():
        if not on_postgres(url):
            return counts["instructions"]
        # A backend reports its counts as it ends.
        alive = "SELECT 1 FROM pg_stat_activity WHERE application_name = ?"
        eventually(lambda: not sql(url, alive, schema))
        rows = """SELECT sum(seq_tup_read + (
                SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid))
            FROM pg_stat_user_tables t WHERE schemaname = ? AND relname !~ 'workers|sightings'"""
        return int(sql(url, rows, schema)[0][0] or 0)

    def work_of(*writes, claim=None):
        before = total()
        with contextlib.closing(FaultyStore(named_url)) as store:
            store.open()
            committed = store.commit(Batch("here", "a", [Join(JOB, (), 3_600), *writes], claim))
        return total() - before, committed.claimed

    monkeypatch.setattr(sqlite3, "connect", connect_and_count)
    schema = split_schema(url)[1] if on_postgres(url) else None
    named_url = url.replace("schema=", f"application_name={schema}&schema=")
    return work_of


def test_a_claim_does_not_pass_over_the_mail_that_it_leaves_out(work_of):
    def work_with(first, last):
        work_of(*(Send("x", signal_letter(str(n), "", "")) for n in range(first, last)))
        work, claimed = work_of(claim=Claim(workflows=JOB, limit=1, mail_known={"x": last - 1}))
        assert [mail.number for mail in claimed.mail["x"]] == [last]
        return work

    work_of(start("x"), claim=Claim(workflows=JOB, limit=1))
    small = work_with(0, 100)
    assert work_with(100, 1_000) < 1.5 * small


def test_a_new_generation_does_not_pass_over_the_ids_that_are_kept(work_of):
    def work_with(first, last):
        letters = (Send("x", signal_letter(str(n), "", "")) for n in range(first, last))
        (run,) = work_of(*letters, claim=Claim(workflows=JOB, limit=1))[1].runs
        fence = {"run_id": "x", "epoch": run.epoch}
        work_of(Advance(**fence, mail_consumed=last))
        return work_of(Advance(**fence, next_journal=["page"], release=Release(0, last)))[0]

    work_of(start("x"))
    small = work_with(0, 100)
    assert work_with(100, 1_000) < 1.5 * small


@pytest.mark.parametrize("parent", [None, "root"], ids=["backlog", "family"])
def test_a_claim_for_one_family_does_not_grow_with_the_runs_that_are_due(work_of, parent):
    def work_with(first, last):
        work_of(*(start(str(n), parent=parent) for n in range(first, last)))
        work_of(start(f"child-{last}", parent="root", wake_at=1e10))
        work_of(start(f"grandchild-{last}", parent=f"child-{last}", priority=1))
        work_of(start(f"stranger-{last}", parent="another", priority=2))
        claim = Claim(workflows=JOB, limit=1, only=["root"], descendants=True)
        work, claimed = work_of(claim=claim)
        assert [run.id for run in claimed.runs] == [f"grandchild-{last}"]
        return work

    small = work_with(0, 600)
    assert work_with(600, 3_000) < 2 * small
