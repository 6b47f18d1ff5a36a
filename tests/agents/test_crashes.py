import asyncio
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from outlast import Engine, current_step
from outlast.agents import (
    AgentLoop,
    Agents,
    ApprovalRequested,
    InboxError,
    MessageClaimed,
    ModelAnswered,
    ModelError,
    ModelRequested,
    Services,
    SessionStore,
    TextStreamed,
    ToolFinished,
    TurnEnded,
    TurnStarted,
    tool,
)
from outlast.testing import (
    ScriptedModel,
    crash_everywhere,
    mount_agent_loop_test_dependencies,
    simulate,
)
from tests.agents.talk import (
    Gate,
    agent_with,
    assert_each_call_has_one_result,
    call,
    endings,
    first,
    logged,
    message,
    outcomes,
    said,
)
from tests.support import forking, soak
from tests.support.waiting import until

PROGRAM = Path(__file__).with_name("paying_program.py")


def test_a_conversation_survives_a_crash_anywhere():
    seen = Counter()

    async def scenario(t):
        runs, repeats = Counter(), []

        async def note_run(name):
            runs[name] += 1
            repeats.extend(e for e in await logged(agent, ToolFinished) if e.tool == name)

        @tool(idempotent=True)
        async def look_up() -> str:
            await note_run("look_up")
            return "lost"

        @tool(needs_approval=True)
        async def refund() -> str:
            await note_run("refund")
            return "refunded"

        def line(answers_before, answer):
            async def checked(request):
                repeats.extend((await logged(agent, ModelAnswered))[answers_before:])
                return answer

            return checked

        script = [
            line(0, [call("look_up"), call("refund")]),
            line(1, ["Half", ModelError("broken_stream", "Broke.")]),
            line(1, "Refunded."),
            line(2, "Bye."),
        ]
        agent, _ = await agent_with(t.engine, script, tools=[look_up, refund])
        await agent.followup("Where is it?")
        approval = await first(agent, ApprovalRequested)
        await agent.steer("Hurry")
        await agent.followup("Thanks")
        await agent.approve(approval.id)
        await agent.when_idle()

        history = await agent.history()
        assert said(history, "user") == ["Where is it?", "Hurry", "Thanks"]
        assert said(history, "assistant") == ["", "Refunded.", "Bye."]
        assert await endings(agent) == ["completed", "completed"]
        assert_each_call_has_one_result(history)
        assert repeats == []
        looked_up, refunded = await outcomes(agent)
        assert looked_up == "ok"
        assert (refunded, runs["refund"]) in {("ok", 1), ("unknown", 1), ("unknown", 0)}
        seen.update([(refunded, runs["refund"]), ("look_up", runs["look_up"])])

    assert crash_everywhere(scenario).points > 40
    assert seen.keys() >= {("ok", 1), ("unknown", 1), ("look_up", 2)}


def test_three_workers_take_one_turn_at_a_time():
    async def scenario(t):
        sent = Counter()

        def send(to: str) -> str:
            sent[to] += 1
            return "sent"

        async def reply(request):
            await asyncio.sleep(0.1)  # of virtual time, in which the next message comes
            last = request.messages[-1]
            return call("send", to=last.text) if last.role == "user" else "Done"

        agent = await Agents(t.engine, model=ScriptedModel(reply), tools=[send]).open("a")
        await agent.followup("1")
        await agent.followup("2")
        await agent.steer("3")
        await agent.followup("4")
        await agent.when_idle()

        turn = None
        for event in await agent.log.events():
            if isinstance(event, TurnStarted):
                assert turn is None
                turn = event.turn
            elif isinstance(event, MessageClaimed | ModelRequested | ModelAnswered | TurnEnded):
                assert event.turn == turn
                turn = None if isinstance(event, TurnEnded) else turn
        assert await endings(agent) in (["completed"] * 3, ["completed"] * 4)
        assert sorted(said(await agent.history(), "user")) == list("1234")
        assert_each_call_has_one_result(await agent.history())
        assert set(sent.values()) <= {1}

    simulate(scenario, runs=20 * soak.SOAK, workers=3)


def test_cancels_and_approvals_under_faults_leave_each_call_one_result():
    async def scenario(t):
        paid = Counter()

        @tool(needs_approval=True, parallel=True)
        async def pay(to: str) -> None:
            paid[to] += 1
            await asyncio.sleep(0.1)

        def reply(request):
            if (last := request.messages[-1]).role == "user":
                return [call("pay", to=last.text + n) for n in "123"]
            return "Done"

        agent = await Agents(t.engine, model=ScriptedModel(reply), tools=[pay]).open("a")
        for name in "ab":
            number = await agent.log.last_number()
            await agent.followup(name)
            await first(agent, ApprovalRequested, number)
            one, two, three = await agent.approvals()
            assert await agent.approve(three.id)
            assert await agent.deny(two.id)
            assert await (agent.cancel() if name == "a" else agent.approve(one.id))
        await agent.when_idle()

        assert await endings(agent) == ["cancelled", "completed"]
        assert_each_call_has_one_result(await agent.history())
        assert paid.keys() <= {"a3", "b1", "b3"}
        assert set(paid.values()) <= {1}

    simulate(scenario, runs=10 * soak.SOAK, workers=3)


@pytest.mark.parametrize("held_in", ["model", "tool"])
async def test_a_worker_that_lost_its_turn_spoils_nothing_when_it_goes_on(url, held_in):
    stalled, working, zombies = Gate(), Gate(), []

    async def stall_through_cancel():
        zombies.append(asyncio.current_task())
        while not stalled.opened.is_set():
            with suppress(asyncio.CancelledError):
                await stalled.hold()
        asyncio.current_task().uncancel()

    class Stalling(SessionStore):
        async def _read(self, *arguments):
            if held_in == "tool" and not zombies and current_step().name == "tool:hold":
                await stall_through_cancel()
            return await super()._read(*arguments)

    async def answer(request):
        if held_in == "tool":
            return call("hold")
        await stall_through_cancel()
        return "Late"

    async with Engine(url) as old, Engine(url, work=False) as client, Services() as services:
        await mount_agent_loop_test_dependencies(services, replace=[Stalling(old)])
        services.models.register(ScriptedModel(answer))
        services.tools.register(working.hold)
        await services.mount(AgentLoop())
        await (await Agents(client).open("a")).followup("Go")
        await stalled.reached.wait()
        await old.drain(0)
        async with Engine(url) as new:
            script = ["Done"] if held_in == "tool" else [call("hold"), "Done"]
            agent, _ = await agent_with(new, script, tools=[working.hold])
            await working.reached.wait()
            stalled.opened.set()
            await asyncio.wait(zombies)
            working.opened.set()
            await agent.when_idle()
            assert said(await agent.history()) == ["Go", "", "null", "Done"]


async def test_another_process_is_followed_live_and_taken_over_after_sigkill(url, tmp_path):
    ledger = tmp_path / "ledger"
    async with Engine(url, work=False) as client:
        agent = await Agents(client).open("a")
        await agent.followup("Pay all three")
        with forking.Popen([sys.executable, PROGRAM, url, ledger]) as worker:
            try:
                assert await first(agent, TextStreamed) == TextStreamed("One moment.")
                assert await logged(agent, ModelAnswered) == []
                with pytest.raises(InboxError, match='message "theirs" is already pending'):
                    await agent.inbox.append("next-turn", message("theirs"))
                await agent.followup("And then?")
                await agent.log.append("go on")
                await until(lambda: worker.poll() == -signal.SIGKILL)
            finally:
                worker.kill()

    def pay(to: str) -> None:
        ledger.write_text(ledger.read_text() + to)

    async with Engine(url) as engine:
        agent, model = await agent_with(engine, ["Check b.", "Nothing."], tools=[pay])
        await agent.when_idle()
        assert ledger.read_text() == "abc"
        assert await outcomes(agent) == ["ok", "unknown", "ok"]
        assert "outcome is unknown" in said(model.requests[0].messages, "tool")[1]
        assert said(await agent.history(), "user") == ["Pay all three", "A note", "And then?"]
        assert_each_call_has_one_result(await agent.history())
