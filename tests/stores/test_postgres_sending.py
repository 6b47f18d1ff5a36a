"""Small batches go to PostgreSQL from the event loop, which never waits for their answers."""

import asyncio
import contextlib

import pytest

from outlast import Engine, workflow
from outlast._engine import lanes, listening
from outlast.stores import PostgresStore
from outlast.stores.contract import Advance, Batch, Follow, Follower, Verdict
from outlast.stores.postgres.flights import Flight
from tests.support.engines import NoPolls
from tests.support.postgres import Relay, Store, finish, held_at, meanwhile, start
from tests.support.postgres import wait_until_blocked as blocked
from tests.support.waiting import PATIENCE_S, until


@pytest.fixture
def calls():
    return []


@pytest.fixture
def chain(calls):
    async def work(number: int) -> int:
        calls.append(number)
        return number

    @workflow
    async def chain(ctx) -> list[int]:
        return [await ctx.step(work, number) for number in (1, 2, 3)]

    return chain


@pytest.fixture
def on_threads(monkeypatch):
    """The batches with writes that a thread has committed or finished."""
    batches, commit = [], lanes.Lanes._commit_in_parts

    def noting(self, batch, *rest):
        batches.extend([batch] if batch.writes and batch.claim is None else [])
        return commit(self, batch, *rest)

    monkeypatch.setattr(lanes.Lanes, "_commit_in_parts", noting)
    return batches


@pytest.mark.parametrize("route", ["postgres_url", "pooled_url"])
async def test_a_lone_run_needs_no_thread(route, request, chain, on_threads, monkeypatch):
    monkeypatch.setattr(listening, "_PATIENCE_S", PATIENCE_S)
    url = request.getfixturevalue(route)
    async with Engine(url, workflows=[chain], _runtime=NoPolls()) as engine:
        assert await engine.run(chain) == [1, 2, 3]
        assert on_threads == []


async def test_a_loop_without_readers_uses_a_thread(postgres_url, chain, on_threads, monkeypatch):
    def refuse(*arguments):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.get_running_loop(), "add_reader", refuse)
    async with Engine(postgres_url, workflows=[chain]) as engine:
        assert await engine.run(chain) == [1, 2, 3]
        assert on_threads


@pytest.mark.parametrize("place", [(PostgresStore, "send"), (Flight, "poll")])
def test_ctrl_c_in_a_commit_repeats_no_step(postgres_url, chain, calls, place, monkeypatch):
    def interrupt(*arguments):
        outcome = usual(*arguments)
        if len(calls) < 2:
            return outcome
        monkeypatch.undo()
        if isinstance(outcome, Flight):
            outcome.finish()
        raise KeyboardInterrupt

    async def work():
        async with Engine(postgres_url, workflows=[chain], _runtime=NoPolls()) as engine:
            return await engine.run(chain, id="x")

    usual = getattr(*place)
    monkeypatch.setattr(*place, interrupt)
    monkeypatch.setattr(listening, "_PATIENCE_S", PATIENCE_S)
    with asyncio.Runner() as runner:
        task = runner.get_loop().create_task(work())
        with pytest.raises(KeyboardInterrupt):
            runner.get_loop().run_until_complete(task)
        assert runner.run(asyncio.wait_for(task, PATIENCE_S)) == calls == [1, 2, 3]


def test_what_the_socket_has_no_room_for_is_left_to_a_thread(postgres_url):
    with Relay(postgres_url) as relay, Store(relay.url) as store:
        relay.freeze()
        sent = store.send(Batch("here", "a", [start("x", input="x" * 20_000_000)]))
        assert sent.socket is None
        relay.thaw()
        assert sent.finish().outcomes == [Verdict.APPLIED]


async def test_a_store_with_a_commit_of_its_own_sees_every_batch(postgres_url, chain):
    class Watched(PostgresStore):
        def commit(self, batch):
            writes.extend(batch.writes)
            return super().commit(batch)

    writes = []
    with contextlib.closing(Watched(postgres_url)) as store:
        async with Engine(store, workflows=[chain]) as engine:
            await engine.run(chain)
    assert sum(isinstance(write, Advance) for write in writes) >= 3


@pytest.mark.parametrize("action", ["cut before", "cut after"])
@pytest.mark.parametrize("entry", ['"started"', '"value":2', '"end"'])
async def test_a_run_outlives_a_connection_that_breaks(postgres_url, chain, calls, entry, action):
    with Relay(postgres_url) as relay:
        async with Engine(relay.url, workflows=[chain]) as engine:
            relay.once(entry, action)
            armed = relay.on_request
            assert await engine.run(chain) == calls == [1, 2, 3]
            assert relay.on_request is not armed


async def test_the_loop_goes_on_while_the_server_is_slow(postgres_url, chain, calls, on_threads):
    async with Engine(postgres_url, workflows=[chain]) as engine:
        with held_at(postgres_url, "UPDATE OF result", "outlast_runs"):
            running = asyncio.create_task(engine.run(chain))
            await until(lambda: on_threads and len(calls) == 3)
            assert not running.done()
        assert await running == calls == [1, 2, 3]


def test_an_ending_tells_a_follower_that_came_while_it_waited(postgres_url):
    with Store(postgres_url) as store, Store(postgres_url) as other:
        run = store.own("x")
        store.write(start("follower"))
        with held_at(postgres_url, "UPDATE OF ties", "outlast_runs") as gate:
            following = meanwhile(other.write, Follow("x", Follower("follower", "nonce", 1)))
            follows = blocked(postgres_url, gate, following)
            ending = meanwhile(store.write, finish(run), sender="a")
            blocked(postgres_url, follows, ending)
        assert ending.result(PATIENCE_S) == [Verdict.APPLIED]
        assert len(store.mail("follower")) == 1


def test_a_worker_that_is_being_reaped_takes_no_new_run(postgres_url):
    begun = start("x", first=Advance(run_id="x", epoch=1, page="1"))
    with Store(postgres_url) as store, Store(postgres_url) as other:
        store.join("a", lease_s=0)
        other.join("b")
        with held_at(postgres_url, "DELETE", "outlast_workers") as gate:
            reaping = meanwhile(other.claim, "b", reap=True)
            reaper = blocked(postgres_url, gate, reaping)
            starting = meanwhile(store.commit, Batch("here", "a", [begun]))
            blocked(postgres_url, reaper, starting)
        assert starting.result(PATIENCE_S).outcomes == [Verdict.STALE]
