import asyncio
import threading
from decimal import Decimal
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel

from outlast import InvalidOptionError, current_step
from outlast.agents import Agents, ModelError, ToolCall, tool
from outlast.testing import ScriptedModel
from tests.agents.talk import (
    Gate,
    agent_with,
    assert_each_call_has_one_result,
    call,
    outcomes,
    said,
)


def refunder(made, **options):
    @tool(**options)
    async def refund(order: str, amount: Decimal = Decimal(1)) -> str:
        made.append((order, amount))
        return f"refunded {order}"

    return refund


def test_a_schema_comes_from_annotations_and_the_docstring():
    @tool
    def search(query: str, json: bool = False, sort: Literal["new", "old"] = "new") -> str:
        """Search the orders.

        Args:
            query: Words to
                look for.

        :param sort: Which come first.
        """
        return query

    assert search("plain call") == "plain call"
    assert (search.schema.name, search.schema.description) == ("search", "Search the orders.")
    properties = search.schema.parameters["properties"]
    assert properties["query"] == {"type": "string", "description": "Words to look for."}
    assert properties["json"] == {"type": "boolean", "default": False}
    assert properties["sort"]["enum"] == ["new", "old"]
    assert properties["sort"]["description"] == "Which come first."
    assert search.schema.parameters["required"] == ["query"]


def test_a_method_can_be_a_tool():
    class Shop:
        stock = 3

        @tool(needs_approval=True)
        def take(self, count: int) -> int:
            return self.stock - count

    take = Shop().take
    assert list(take.schema.parameters["properties"]) == ["count"]
    assert (take(1), take.needs_approval) == (2, True)


async def test_tools_that_no_model_could_call_are_refused_at_once(t):
    def spread(*orders): ...
    def opaque(lock: threading.Thread): ...
    def unresolved(order: "Missing"): ...  # noqa: F821

    for tools, complaint in (
        ([lambda: 1], "Give name="),
        ([spread], "by name"),
        ([opaque], "JSON cannot carry"),
        ([unresolved], '"Missing"'),
        ([refunder([]), refunder([])], 'a tool "refund" already'),
        (refunder([]), "Give a list"),
    ):
        with pytest.raises(InvalidOptionError, match=complaint):
            Agents(t.engine, tools=tools)
    with pytest.raises(InvalidOptionError, match="True or False"):
        refunder([], needs_approval=lambda order: True)


async def test_whatever_goes_wrong_with_a_call_is_an_error_result(t):
    made = []

    def broken():
        raise KeyError("gone")

    def exits():
        raise SystemExit(3)

    async def odd():
        return object()

    calls = {
        'no tool "re\0fund"': call("re\0fund"),
        "order: Field required": call("refund"),
        "extra: Extra inputs": call("refund", order="1", extra=2),
        "Invalid JSON": ToolCall("", "refund", '{"order":'),
        "KeyError: 'gone'": call("broken"),
        "SystemExit": call("exits"),
        "timed out after 1ms": call("hold"),
        "was made, but its result is not JSON": call("odd"),
    }
    guarded, slow = refunder(made, needs_approval=True), tool(timeout="1ms")(Gate().hold)
    script = [list(calls.values()), "Sorry"]
    agent, _ = await agent_with(t.engine, script, tools=[guarded, broken, exits, slow, odd])

    assert await agent.ask("Go") == "Sorry"
    results = [each for each in await agent.history() if each.role == "tool"]
    for expected, result in zip(calls, results, strict=True):
        assert expected in result.text
        assert result.is_error
    assert made == []


async def test_a_model_cannot_override_what_a_partial_has_fixed(t):
    def orders(customer: str) -> list[str]:
        return [customer]

    mine = tool(name="orders")(partial(orders, customer="me"))
    script = [[call("orders"), call("orders", customer="another")], "Done"]
    agent, _ = await agent_with(t.engine, script, tools=[mine])
    await agent.ask("Go")
    assert await outcomes(agent) == ["ok", "error"]
    assert said(await agent.history(), "tool")[0] == '["me"]'


async def test_calls_with_empty_or_repeated_ids_each_get_their_own_result(t):
    made = []
    calls = [
        call("refund", id, order=str(n), amount=19.99) for n, id in enumerate(["", "", "x", "x"])
    ]
    agent, _ = await agent_with(t.engine, [calls, "Done"], tools=[refunder(made)])
    await agent.ask("Go")
    history = await agent.history()
    assert made == [(str(n), Decimal("19.99")) for n in range(4)]
    assert len({each.id for each in history[1].tool_calls} - {""}) == 4
    assert_each_call_has_one_result(history)


async def test_only_parallel_calls_overlap_and_results_keep_the_models_order(t):
    trace, second_is_done = [], asyncio.Event()

    @tool(parallel=True)
    async def fetch(n: int) -> int:
        if n == 1:
            await second_is_done.wait()
        trace.append(n)
        second_is_done.set()
        return n

    async def save(n: int) -> int:
        trace.append(n)
        await agent.info()
        trace.append(n)
        return n

    calls = [call("fetch", n=1), call("fetch", n=2), call("save", n=3), call("save", n=4)]
    agent, _ = await agent_with(t.engine, [calls, "Done"], tools=[fetch, save])
    await agent.ask("Go")
    assert trace == [2, 1, 3, 3, 4, 4]
    assert said(await agent.history(), "tool") == ["1", "2", "3", "4"]


async def test_the_next_turn_waits_for_the_thread_of_a_cancelled_one(t):
    began, release, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()

    def slow() -> str:
        loop.call_soon_threadsafe(began.set)
        release.wait(30)
        return current_step().idempotency_key

    agent, model = await agent_with(t.engine, [call("slow"), "Next"], tools=[slow])
    await agent.followup("Go")
    await began.wait()
    await agent.cancel()
    await agent.followup("More")
    for _ in range(20):
        await agent.log.append("a commit in which the worker could go on")
    assert len(model.requests) == 1
    release.set()
    await agent.when_idle()
    assert len(model.requests) == 2


@pytest.mark.parametrize("parallel", [False, True])
async def test_three_approvals_answered_in_reverse_each_reach_their_own_call(t, parallel):
    made, calls = [], [call("refund", "same", order=order) for order in "abc"]
    refund = refunder(made, needs_approval=True, parallel=parallel)
    agent, _ = await agent_with(t.engine, [calls, "Done"], tools=[refund])
    await agent.followup("Refund all")
    await t.tick("90 days")

    dashboard = Agents(t.engine)
    (info,) = await dashboard.list()
    assert (info.status, made) == ("awaiting_approval", [])
    assert (await t.engine.get_run(info.run_id)).status == "suspended"
    seen = await dashboard.get(info.id)
    a, b, c = await seen.approvals()
    assert (b.tool, b.arguments) == ("refund", '{"order": "b"}')
    assert await seen.approve(c.id)
    assert await seen.deny(b.id, "Too old.")
    assert not await seen.approve(b.id)
    assert await seen.approvals() == [a]
    assert await seen.approve(a.id)
    await agent.when_idle()

    assert sorted(order for order, _ in made) == ["a", "c"]
    results = ["refunded a", "The call was denied. Too old.", "refunded c"]
    assert said(await agent.history(), "tool") == results


async def test_a_bare_signal_answers_an_approval_too(t):
    made = []
    script, refund = [call("refund", order="a"), "Done"], refunder(made, needs_approval=True)
    agent, _ = await agent_with(t.engine, script, tools=[refund])
    await agent.followup("Go")
    await t.settle()
    await t.engine.signal((await agent.info()).run_id, "approve:1.1.1", False)
    await agent.when_idle()
    assert (await outcomes(agent), made) == (["denied"], [])


async def test_a_tool_that_comes_to_need_approval_in_the_middle_of_a_turn_waits(t):
    made, script = [], [[call("refund", order="a"), call("credit", order="b")], "Done"]
    refund = refunder(made, needs_approval=True)
    model = ScriptedModel(script)
    async with Agents(t.engine, model=model, tools=[refund, refunder(made, name="credit")]) as old:
        await (await old.open("a")).followup("Go")
        await t.settle()
    credit = refunder(made, name="credit", needs_approval=True)
    agent = await Agents(t.engine, model=model, tools=[refund, credit]).open("a")
    await agent.approve("1.1.1")
    await t.settle()
    assert [each.tool for each in await agent.approvals()] == ["credit"]
    assert len(made) == 1
    await agent.approve("1.1.2")
    await agent.when_idle()
    assert len(made) == 2


@pytest.mark.parametrize("amount", ["NaN", '"nan"', "1e999"])
async def test_a_number_that_would_slip_past_any_limit_is_refused(t, amount):
    class Line(BaseModel):
        amount: float

    def pay(amount: float = 0, line: Line | None = None) -> None: ...

    arguments = [f'{{"amount": {amount}}}', f'{{"line": {{"amount": {amount}}}}}']
    script = [[ToolCall("", "pay", each) for each in arguments], "Sorry"]
    agent, _ = await agent_with(t.engine, script, tools=[pay])
    await agent.ask("Go")
    assert await outcomes(agent) == ["error", "error"]


async def test_arguments_that_an_approver_could_read_in_two_ways_are_refused(t):
    twice = ToolCall("", "refund", '{"order": "a", "amount": 1, "\\u0061mount": 9999}')
    agent, _ = await agent_with(t.engine, [twice, "Sorry"], tools=[refunder([])])
    await agent.ask("Go")
    assert '"amount" is given twice' in said(await agent.history(), "tool")[0]


def test_a_generator_is_no_tool():
    def lines():
        yield "Its body would run outside the timeout, on the event loop."

    async def pages():
        yield "Its body would never run."

    for function in (lines, pages):
        with pytest.raises(InvalidOptionError, match="Return a list"):
            tool(function)


async def test_a_reason_too_long_to_tell_the_model_is_refused(t):
    script, refund = [call("refund", order="a")], refunder([], needs_approval=True)
    agent, _ = await agent_with(t.engine, script, tools=[refund])
    await agent.followup("Go")
    await t.settle()
    with pytest.raises(InvalidOptionError, match="1,000,000"):
        await agent.deny("1.1.1", "x" * 1_000_001)


@pytest.mark.parametrize("failure", [ValueError("sk-1"), ModelError("refused", "sk-1")])
async def test_the_models_key_stays_out_of_the_log_whoever_lets_it_slip(t, failure):
    class Keyed(ScriptedModel):
        def is_key_in(self, text):
            return "sk-1" in text

    def environment() -> dict[str, str]:
        return {"KEY": "sk-1"}

    def broken() -> None:
        raise OSError("sk-1")

    model = Keyed([[call("environment"), call("broken")], failure])
    agent = await Agents(t.engine, model=model, tools=[environment, broken]).open("a")
    await agent.followup("Go")
    await agent.when_idle()
    assert await outcomes(agent) == ["ok", "error"]
    assert "sk-1" not in f"{await agent.log.events()} {await t.engine.get_history('agent:a:1')}"
