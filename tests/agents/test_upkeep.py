"""What operators do to turns and agents, and what a long-lived process keeps."""

import asyncio
import sqlite3
import weakref
from contextlib import aclosing, closing

import pytest

from outlast import Engine, StoreUnavailableError
from outlast._engine import topics
from outlast.agents import (
    AgentNotFoundError,
    Agents,
    ApprovalRequested,
    CustomEvent,
    NoAnswerError,
    Projection,
    _registry,
    _sessions,
    tool,
)
from outlast.stores.planning import Plan
from outlast.testing import ScriptedModel, create_test_engine, simulate
from tests.agents.talk import Gate, agent_with, call, endings, first, message, said
from tests.support import soak


@tool(needs_approval=True)
def refund() -> str:
    return "refunded"


async def awaiting_approval(engine, *then):
    agent, model = await agent_with(engine, [call("refund"), *then], tools=[refund])
    await agent.followup("My secret")
    await first(agent, ApprovalRequested)
    return agent, model


# Runs that end, or come back, behind their turn's back


@pytest.mark.parametrize("send", ["followup", "steer"])
async def test_input_behind_a_turn_that_is_forced_to_end_goes_on_unwatched(url_of_each_store, send):
    gate = Gate()
    async with Engine(url_of_each_store) as engine:
        agent, _ = await awaiting_approval(engine, gate.before("Hello"))
        await getattr(agent, send)("Hello?")
        await engine.cancel("agent:a:1", force=True)
        await asyncio.wait_for(gate.reached.wait(), 20)
        gate.opened.set()
        await agent.when_idle()
        assert await endings(agent) == ["cancelled", "completed"]


def test_input_behind_a_forced_cancel_is_answered_once_under_faults():
    async def scenario(t):
        answered = asyncio.Event()
        agent, _ = await awaiting_approval(t.engine, lambda request: answered.set() or "Hello")
        await agent.followup("Hello?")
        await t.engine.cancel("agent:a:1", force=True)
        await answered.wait()
        await agent.when_idle()
        assert said(await agent.history(), "user") == ["My secret", "Hello?"]

    simulate(scenario, runs=5 * soak.SOAK, workers=3)


async def test_turns_that_end_by_themselves_leave_no_other_run(t):
    agent, _ = await awaiting_approval(t.engine, "Done", "Bye")
    await agent.steer("Hurry")
    await agent.followup("Thanks")
    await agent.approve("1.1.1")
    await agent.when_idle()
    assert [run.id for run in await t.engine.list_runs()] == ["agent:a:2", "agent:a:1"]


@pytest.mark.parametrize("look", ["list", "info", "approvals"])
async def test_a_turn_whose_run_has_ended_is_never_shown_as_waiting(t, look):
    agent, _ = await awaiting_approval(t.engine)
    await t.engine.cancel("agent:a:1", force=True)
    if look == "approvals":
        assert await agent.approvals() == []
    else:
        info = await agent.info() if look == "info" else (await Agents(t.engine).list())[0]
        assert info.status == "idle"


@pytest.mark.parametrize("turns_between", [0, 1])
async def test_retrying_the_run_of_a_closed_turn_holds_up_no_later_one(t, turns_between):
    agent, _ = await awaiting_approval(t.engine, "Yes", "Yes")
    await agent.cancel()
    await agent.when_idle()
    for _ in range(turns_between):
        await agent.ask("Still there?")
    await t.engine.retry("agent:a:1")
    await t.settle()
    assert await agent.ask("Still there?") == "Yes"


async def test_a_conversation_outlives_the_runs_of_its_turns():
    async with create_test_engine(retention="1h") as t:
        agent, _ = await agent_with(t.engine, ["One", "Two"])
        await agent.ask("1")
        await t.tick("2h")
        assert await t.engine.list_runs() == []
        await agent.when_idle()
        await agent.ask("2")
        assert said(await agent.history()) == ["1", "One", "2", "Two"]


async def test_a_question_waits_out_a_store_that_is_away(t, monkeypatch):
    gate, failures = Gate(), [StoreUnavailableError("Away.")]
    agent, _ = await agent_with(t.engine, [gate.before("Yes")])
    read = t.engine.store.read_notes

    def flaky(namespace, topic, start, *rest):
        # Not the look at the log's end, but the reading of what was found to be new.
        if failures and read(namespace, topic, start, *rest):
            raise failures.pop()
        return read(namespace, topic, start, *rest)

    monkeypatch.setattr(t.engine.store, "read_notes", flaky)
    asking = asyncio.create_task(agent.ask("There?"))
    await gate.reached.wait()
    gate.opened.set()
    assert (await asking, failures) == ("Yes", [])


async def test_a_failure_of_the_store_inside_a_write_is_left_to_the_store(t, monkeypatch):
    agent, _ = await awaiting_approval(t.engine)
    status_of, failures = Plan.status_of, [StoreUnavailableError("Away.")]

    def flaky(plan, run_id):
        if failures:
            raise failures.pop()
        return status_of(plan, run_id)

    monkeypatch.setattr(Plan, "status_of", flaky)
    sent = await agent.inject("A note")
    assert (await agent.inbox.pending("next-step"), failures) == ([sent], [])


# Deleting


async def test_deleting_leaves_no_word_in_any_process_and_frees_the_id(url_of_each_store):
    counted = Projection("notes", 0, lambda n, event: n + isinstance(event, CustomEvent))
    async with Engine(url_of_each_store) as worker, Engine(url_of_each_store, work=False) as other:
        agent, model = await awaiting_approval(worker, "Who?")
        agents = Agents(other)
        agents.services.projections.register(counted)
        await (await agents.get("a")).log.append("secret")
        asking = asyncio.create_task(agent.ask(message("secret")))
        while not await agent.inbox.pending("next-turn"):
            await asyncio.sleep(0)

        assert await agents.delete("a") is True
        assert [await agents.delete("a"), await agents.delete("b")] == [False, False]
        with pytest.raises(NoAnswerError, match="deleted"):
            await asking
        assert "secret" not in str(other.store.read_notes("default", "agent/a", "", "~", 99))
        assert (await agents.list(), await agent.history()) == ([], [])
        for refused in (agents.get("a"), agent.followup("Late")):
            with pytest.raises(AgentNotFoundError, match='"a"'):
                await refused

        anew = await agents.open("a")
        assert await anew.ask("Remember me?") == "Who?"
        assert said(model.requests[-1].messages) == ["Remember me?"]
        assert await anew.log.project(counted) == 0


async def test_deleting_takes_the_runs_too_and_can_be_done_again(tmp_path):
    async with Engine(tmp_path / "db") as engine:
        agents = Agents(engine, model=ScriptedModel(lambda request: ValueError("secret")))
        for _ in range(2):
            agent = await agents.open("a")
            await agent.followup("secret")
            await agent.when_idle()
            async with aclosing(agent.log.follow(after=await agent.log.last_number())) as items:
                await agents.delete("a")
                assert await agent.log.events() == [await anext(items)]
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        assert "secret" not in "".join(db.iterdump())


def test_a_deletion_survives_faults():
    async def scenario(t):
        await awaiting_approval(t.engine)
        await t.engine.cancel("agent:a:1", force=True)
        agents = Agents(t.engine)
        assert await agents.delete("a")
        assert await (await agents.open("a")).history() == []

    simulate(scenario, runs=30 * soak.SOAK, workers=2)


async def test_a_tool_that_outlasts_the_deletion_writes_nothing(t):
    gate = Gate()

    async def look_up() -> str:
        with pytest.raises(asyncio.CancelledError):
            await gate.hold()
        await gate.opened.wait()
        return "secret"

    agents = Agents(t.engine, model=ScriptedModel([call("look_up"), "Hi"]), tools=[look_up])
    await (await agents.open("a")).followup("Go")
    await gate.reached.wait()
    await agents.delete("a")
    await (agent := await agents.open("a")).followup("Hello")
    gate.opened.set()
    await agent.when_idle()
    assert said(await agent.history()) == ["Hello", "Hi"]


# Crowds


async def test_a_crowd_of_followers_does_not_read_at_each_change_elsewhere(url, monkeypatch):
    monkeypatch.setattr(topics, "_FEW_TOPICS", 0, raising=False)
    monkeypatch.setattr(topics, "_PAUSE_PER_TOPIC_S", 3600, raising=False)
    async with Engine(url, work=False) as engine:
        agent, reads = await Agents(engine).open("a"), []
        read = engine.store.read_notes
        monkeypatch.setattr(engine.store, "read_notes", lambda *a: reads.append(a) or read(*a))
        following = asyncio.create_task(first(agent, CustomEvent, after=1))
        for _ in range(20):
            engine._session.waiters.check_others()  # as at a poll, or another process's commit
            await engine.list_runs()
        assert len(reads) <= 4
        await agent.log.append("from this process, which is heard at once")
        await following


async def test_a_worker_keeps_the_setups_of_only_so_many_agents(t, monkeypatch):
    monkeypatch.setattr(_registry, "_SETUPS_KEPT", 2, raising=False)
    met, gate = weakref.WeakSet(), Gate()

    def setup(agent):
        met.add(agent)
        agent.add_section("who", agent.id)

    script = [gate.before("Late"), *[lambda request: request.system] * 6]
    worker = Agents(t.engine, model=ScriptedModel(script), setup=setup)
    client = Agents(t.engine)
    await worker.open("opened")
    await (await client.open("busy")).followup("Go")
    await gate.reached.wait()
    for id in "abcdea":
        assert await (await client.open(id)).ask("Who?") == id
    assert {agent.id for agent in met} == {"opened", "busy", "e", "a"}
    gate.opened.set()


async def test_a_process_remembers_only_so_much_text(t, monkeypatch):
    monkeypatch.setattr(_sessions, "_CHARS_REMEMBERED", 2_500, raising=False)
    agents, applied = Agents(t.engine, model=ScriptedModel(lambda request: "Ok")), []
    agents.services.projections.register(Projection("n", 0, lambda *_: applied.append(1)))
    for id in "abc":
        await (await agents.open(id)).ask("x" * 1_000)
    await t.settle()
    applied.clear()
    await (await agents.open("b")).history()
    assert not applied
    await (await agents.open("a")).history()
    assert applied
