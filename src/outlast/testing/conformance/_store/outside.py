"""Cases on a store as a whole: watching it, closing it, reopening it, running an engine on it."""

import asyncio
import threading
import time

import pytest

from outlast._engine.engine import Engine
from outlast._model.errors import StoreError
from outlast._workflow.context import Context
from outlast._workflow.decorator import workflow
from outlast.stores.contract import Batch, Emit, Letter, Send, StateStore, Status
from outlast.stores.notes import stream_topic
from outlast.testing.conformance._own_loop import on_own_loop
from outlast.testing.conformance._store.bench import (
    DUPLICATE,
    HERE,
    LEASE_S,
    Bench,
    advance,
    case,
    end,
    park,
    start,
)

_QUIET_S = 0.02
_LOOK_EVERY_S = 0.002


class OutsideCases:
    @case
    @staticmethod
    def test_a_watcher_hears_of_other_senders(s: Bench) -> None:
        heard, heard_after_stopping = threading.Event(), threading.Event()
        other = s.reopened() or s.store
        other.open()
        s.cleanup.callback(s.store.watch("a", heard.set))
        s.store.watch("c", heard_after_stopping.set)()
        give_up_at = time.monotonic() + s.hooks.patience_s
        for number, store in enumerate((other, s.store, other)):
            # A call that nothing caused, as on connecting, must not pass for the next.
            while heard.wait(_QUIET_S) and time.monotonic() < give_up_at:
                heard.clear()
            heard_after_stopping.clear()
            store.commit(Batch(HERE, "b", [start(str(number))]))
            assert heard.wait(s.hooks.patience_s)
        assert not heard_after_stopping.is_set()

    @case
    @staticmethod
    def test_a_closed_store_raises_store_error(s: Bench) -> None:
        s.write(start("x"))
        s.store.open()
        assert s.run("x").id == "x"
        s.store.close()
        with pytest.raises(StoreError):
            s.load("x")
        with pytest.raises(StoreError):
            s.write(start("y"))

    @case
    @staticmethod
    def test_everything_survives_a_restart(s: Bench) -> None:
        if (reopened := s.reopened()) is None:
            pytest.skip("this store keeps nothing once it is closed")
        run = s.own("x", tags=("t",), singleton="key", letters=[Letter("1", "read")])
        s.write(advance(run, page="0", mail_consumed=1), Send("x", Letter("2", "unread")))
        s.write(Emit("x", ["value"]), park(s.own("asleep"), s.after(5)), end(s.own("done")))
        s.write(start("next", singleton="key"))
        before = [s.load(run_id) for run_id in s.listed()], s.notes(stream_topic("x"))
        s.store.close()
        s.store = reopened
        reopened.open()
        assert ([s.load(run_id) for run_id in s.listed()], s.notes(stream_topic("x"))) == before
        assert s.write(Send("x", Letter("1", "again"))) == [DUPLICATE]
        s.clock.advance(LEASE_S + 1)
        s.join("c")
        taken, asleep = s.claim("c", reap=True).runs
        assert (taken.id, taken.epoch > run.epoch, asleep.id) == ("x", True, "asleep")
        s.write(end(taken), by="c")
        assert [run.id for run in s.claim("c").runs] == ["next"]

    @case
    @staticmethod
    @on_own_loop
    async def test_an_engine_resumes_a_run(s: Bench) -> None:
        charges: list[int] = []

        def charge(amount: int) -> int:
            charges.append(amount)
            return amount

        @workflow(name="checkout")
        async def checkout(ctx: Context, amount: int) -> int:
            charged = await ctx.step(charge, amount)
            return charged + await ctx.wait_for_signal("tip", int)

        def engine_on(store: StateStore) -> Engine:
            return Engine(store, workflows=[checkout], drain_timeout=s.hooks.patience_s)

        async with engine_on(s.store) as engine, asyncio.timeout(s.hooks.patience_s):
            run = await engine.start(checkout, 10, id="order")
            while await run.status() is not Status.SUSPENDED:
                await asyncio.sleep(_LOOK_EVERY_S)
            await engine.drain()
            await run.signal("tip", 2)
        if (reopened := s.reopened()) is not None:
            s.store.close()
        async with engine_on(reopened or s.store) as engine, asyncio.timeout(s.hooks.patience_s):
            assert (await engine.wait_for_run("order")).output == 12
        assert charges == [10]
