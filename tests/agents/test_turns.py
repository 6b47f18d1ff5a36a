import asyncio

import pytest

from outlast import Engine, EngineClosedError, WaitTimeoutError
from outlast.agents import (
    Agents,
    ModelAnswer,
    ModelError,
    ModelFailed,
    NoAnswerError,
    Usage,
)
from outlast.testing import ScriptedModel, create_test_engine
from tests.agents.talk import (
    Gate,
    agent_with,
    assert_each_call_has_one_result,
    call,
    endings,
    logged,
    message,
    outcomes,
    said,
)


def ping() -> str:
    return "pong"


async def test_a_conversation_is_picked_up_by_the_next_engine(url_of_each_store):
    async with Engine(url_of_each_store) as engine:
        agent, _ = await agent_with(engine, [call("ping"), "It answers."], tools=[ping])
        assert await agent.ask("Is it up?") == "It answers."
    async with Engine(url_of_each_store) as engine:
        agent, model = await agent_with(engine, ["Yes."], instructions="Be brief.")
        assert await agent.ask("Sure?") == "Yes."
    assert model.requests[0].system == "Be brief."
    assert said(model.requests[0].messages) == ["Is it up?", "", "pong", "It answers.", "Sure?"]


async def test_closing_the_engine_ends_a_wait_and_the_next_engine_answers(url):
    gate = Gate()
    async with Engine(url, drain_timeout=0) as engine:
        agent, _ = await agent_with(engine, [gate.before("never")])
        asking = asyncio.create_task(agent.ask("Hello"))
        await gate.reached.wait()
    with pytest.raises(EngineClosedError):
        await asking
    async with Engine(url) as engine:
        agent, _ = await agent_with(engine, ["Hi"])
        await agent.when_idle()
        assert said(await agent.history()) == ["Hello", "Hi"]


async def test_each_of_several_askers_gets_the_answer_of_its_own_turn(t):
    agent, _ = await agent_with(t.engine, lambda request: request.messages[-1].text.upper())
    assert await asyncio.gather(*map(agent.ask, "abc")) == ["A", "B", "C"]
    assert said(await agent.history()) == list("aAbBcC")


async def test_steering_joins_the_running_turn_and_a_followup_waits(t):
    gate = Gate()
    agent, _ = await agent_with(t.engine, [gate.before("Paris"), "Lyon", "Bye"])
    await agent.followup("A city?")
    await gate.reached.wait()
    await agent.followup("Thanks")
    await agent.steer("Not the capital")
    gate.opened.set()
    await agent.when_idle()
    expected = ["A city?", "Paris", "Not the capital", "Lyon", "Thanks", "Bye"]
    assert said(await agent.history()) == expected
    assert await endings(agent) == ["completed", "completed"]


async def test_inject_leaves_an_agent_idle_and_steer_wakes_it(t):
    agent, model = await agent_with(t.engine, ["Noted"])
    await agent.inject("A fact")
    await t.settle()
    assert model.requests == []
    await agent.steer("Go")
    await agent.when_idle()
    assert said(await agent.history()) == ["A fact", "Go", "Noted"]


async def test_a_replaced_question_is_answered_and_a_removed_one_is_not(t):
    gate = Gate()
    agent, _ = await agent_with(t.engine, [gate.before("1"), lambda r: r.messages[-1].text])
    await agent.followup("busy")
    await gate.reached.wait()
    replaced, removed = (asyncio.create_task(agent.ask(message(id))) for id in "ab")
    while len(await agent.inbox.pending("next-turn")) < 2:
        await asyncio.sleep(0)
    await agent.inbox.replace("a", message("c"))
    await agent.inbox.remove("b")
    gate.opened.set()
    assert await replaced == "c"
    with pytest.raises(NoAnswerError, match="unread"):
        await removed


@pytest.mark.parametrize(("keep_inbox", "rest"), [(False, []), (True, ["next", "Next answer"])])
async def test_cancel_ends_the_turn_and_clears_the_inbox_unless_it_is_kept(t, keep_inbox, rest):
    gate = Gate()
    agent, _ = await agent_with(t.engine, [gate.before("never"), "Next answer"])
    asking = asyncio.create_task(agent.ask("slow"))
    await gate.reached.wait()
    await agent.followup("next")
    assert await agent.cancel(keep_inbox=keep_inbox) is True
    with pytest.raises(NoAnswerError) as caught:
        await asking
    await agent.when_idle()
    assert caught.value.reason == "cancelled"
    assert said(await agent.history()) == ["slow", *rest]
    assert await agent.cancel() is False


@pytest.mark.parametrize("how", ["agent", "run", "force"])
async def test_after_a_cancel_in_a_batch_each_call_has_exactly_one_result(t, how):
    gate = Gate()
    script = [[call("ping"), call("hold"), call("ping")], "Still here"]
    agent, model = await agent_with(t.engine, script, tools=[ping, gate.hold])
    await agent.followup("Go")
    await gate.reached.wait()
    if how == "agent":
        await agent.cancel()
    else:
        await t.engine.cancel((await agent.info()).run_id, force=how == "force")
    await agent.when_idle()

    assert await agent.ask("Hello?") == "Still here"
    assert await outcomes(agent) == ["ok", "unknown", "cancelled"]
    assert await endings(agent) == ["cancelled", "completed"]
    assert_each_call_has_one_result(model.requests[-1].messages)


@pytest.mark.parametrize(
    ("budget", "reason", "requests"),
    [({"max_steps": 3}, "max_steps", 3), ({"max_tokens": 150}, "max_tokens", 2)],
)
async def test_a_budget_ends_a_turn_and_the_next_has_its_own(t, budget, reason, requests):
    endless = ModelAnswer(tool_calls=(call("ping"),), usage=Usage(90, 10))
    agent, model = await agent_with(t.engine, lambda request: endless, tools=[ping], **budget)
    for _ in range(2):
        with pytest.raises(NoAnswerError, match=reason):
            await agent.ask("Go")
    assert len(model.requests) == 2 * requests
    assert_each_call_has_one_result(await agent.history())


async def test_tokens_are_estimated_if_the_server_does_not_count_them(t):
    agent, model = await agent_with(t.engine, lambda r: call("ping"), tools=[ping], max_tokens=150)
    with pytest.raises(NoAnswerError, match="max_tokens"):
        await agent.ask("word" * 100)
    assert len(model.requests) == 2


async def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_says():
    async with create_test_engine(skip_backoff=False) as t:
        agent, model = await agent_with(t.engine, [ModelError("rate_limit", "Later", 90), "Now"])
        await agent.followup("Hello")
        await t.tick(89)
        assert len(model.requests) == 1
        assert (await t.engine.get_run((await agent.info()).run_id)).status == "suspended"
        await t.tick(1)
        assert said(await agent.history()) == ["Hello", "Now"]


@pytest.mark.parametrize(
    ("reason", "attempts"), [("bad_key", 1), ("context_too_long", 1), ("server_error", 3)]
)
async def test_a_model_that_fails_for_good_ends_the_turn_with_its_reason(t, reason, attempts):
    script = [*[ModelError(reason, "No.")] * attempts, "Back"]
    agent, _ = await agent_with(t.engine, script, attempts=3)
    with pytest.raises(NoAnswerError, match=f"{reason}: No") as caught:
        await agent.ask("One")
    assert caught.value.reason == reason
    assert len(await logged(agent, ModelFailed)) == attempts
    assert await agent.ask("Two") == "Back"
    assert said(await agent.history()) == ["One", "Two", "Back"]


async def test_a_bug_in_an_adapter_fails_the_turn_and_its_run(t):
    agent, _ = await agent_with(t.engine, [TypeError("oops"), "Fine"])
    with pytest.raises(NoAnswerError, match="failed: TypeError: oops"):
        await agent.ask("One")
    assert (await t.finish((await agent.info()).run_id)).status == "failed"
    assert await agent.ask("Two") == "Fine"


async def test_a_malformed_answer_never_reaches_the_log(t):
    agent, _ = await agent_with(t.engine, [ModelAnswer("Hi", finish_reason="eos"), "Fine"])
    with pytest.raises(NoAnswerError, match="ModelAnswered cannot be stored"):
        await agent.ask("One")
    assert await agent.ask("Two") == "Fine"


async def test_a_turn_whose_input_was_taken_back_asks_no_model(t):
    agent = await Agents(t.engine).open("a")
    await agent.inbox.remove((await agent.followup("Oops")).id)
    Agents(t.engine, model=ScriptedModel([]))
    await agent.when_idle()
    assert await endings(agent) == ["no_input"]


async def test_a_wait_that_times_out_leaves_the_question_to_be_answered(t):
    agent = await Agents(t.engine).open("a")
    with pytest.raises(WaitTimeoutError, match='agent "a" is still running'):
        await agent.ask("Anyone?", timeout="1ms")
    Agents(t.engine, model=ScriptedModel(["Yes"]))
    await agent.when_idle()
    assert said(await agent.history()) == ["Anyone?", "Yes"]


async def test_each_kind_is_served_by_its_own_loop_whoever_opens_it(t):
    sales = Agents(t.engine, model=ScriptedModel(["Buy"]), kind="sales")
    support = Agents(t.engine, model=ScriptedModel(["Reboot"]), kind="support")
    await sales.open("s")
    assert await (await support.open("s")).ask("?") == "Buy"
    assert await (await support.open("t")).ask("?") == "Reboot"


async def test_a_tool_can_talk_to_its_own_agent(t):
    async def remind() -> None:
        await agent.inject("Mind the limit")

    agent, model = await agent_with(t.engine, [call("remind"), "Ok"], tools=[remind])
    await agent.ask("Go")
    assert said(model.requests[1].messages, "user") == ["Go", "Mind the limit"]
