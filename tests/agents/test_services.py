import sys

import pytest

from outlast import Engine, InvalidOptionError
from outlast.agents import (
    AgentLoop,
    Agents,
    NoAnswerError,
    Projections,
    ServiceError,
    Services,
    Tools,
    TurnEnded,
)
from outlast.testing import (
    ScriptedModel,
    create_test_engine,
    mount_agent_loop_test_dependencies,
    mount_agent_loop_test_harness,
)
from tests.agents.talk import Gate, call, endings, first, said
from tests.support import forking


def ping() -> str:
    return "pong"


async def test_the_dependencies_are_the_six_in_order_with_no_model_and_no_loop(services):
    assert services.mounted == ["models", "sessions", "projections", "prompt", "tools", "agents"]
    harness = await mount_agent_loop_test_harness(services)
    assert await services.agents.list() == []
    with pytest.raises(NoAnswerError, match="No model is registered"):
        await (await harness.create("a")).ask("Hello")


async def test_plugins_unwind_in_reverse_even_after_a_failed_mount_or_exit():
    unwound = []

    def before(services):
        services.on_exit(lambda: unwound.append(("before", services.mounted)))

    async def failing(services):
        services.on_exit(lambda: unwound.append(("failing", services.mounted[-1:])))
        services.on_exit(lambda: 1 / 0)
        raise LookupError

    services = Services()
    await services.mount(before)
    await mount_agent_loop_test_dependencies(services)
    await mount_agent_loop_test_harness(services)
    with pytest.raises(LookupError):
        await services.mount(failing)
    with pytest.raises(ZeroDivisionError):
        await services.close()
    assert unwound == [("failing", ["loop"]), ("before", [])]
    with pytest.raises(ServiceError, match="unwound"):
        await services.mount(before)


async def test_a_missing_or_doubled_service_is_named():
    async with Services() as services:
        with pytest.raises(ServiceError, match='"models" is not mounted'):
            await services.mount(AgentLoop())
        with pytest.raises(InvalidOptionError, match=r"such as Tools\(\)"):
            await services.mount(Tools)
        await services.mount(Tools())
        with pytest.raises(ServiceError, match='"tools" is mounted already'):
            await mount_agent_loop_test_dependencies(services)
    assert services.mounted == []


async def test_a_service_can_be_replaced():
    class Forgetful(Projections):
        def shown_to_model(self, history):
            return history[-1:]

    async with Services() as services:
        await mount_agent_loop_test_dependencies(services, replace=[Forgetful()])
        services.models.register(model := ScriptedModel(["1", "2"]))
        agent = await (await mount_agent_loop_test_harness(services)).create("a")
        await agent.ask("one")
        await agent.ask("two")
    assert said(model.requests[1].messages) == ["two"]


async def test_the_harness_brings_every_agent_to_rest(t):
    gate = Gate()
    async with Services() as services:
        await mount_agent_loop_test_dependencies(services, engine=t.engine)
        services.models.register(ScriptedModel([gate.before("never")]))
        await (await (await mount_agent_loop_test_harness(services)).create("a")).followup("Go")
        await gate.reached.wait()
    assert [run.status for run in await t.engine.list_runs()] == ["cancelled"]


async def test_sections_tools_and_listeners_of_one_agent_unwind_with_it(services, harness):
    services.models.register(model := ScriptedModel(lambda request: "Ok"))
    services.prompt.add("rules", "Be kind.", order=2)
    services.prompt.add("empty", "")
    services.prompt.add("who", lambda agent_id: f"You are {agent_id}.", order=1)
    mine, other, heard = await harness.create("a"), await harness.create("b"), []
    mine.add_tool(ping)
    mine.add_section("rules", "Be terse.", order=2)
    mine.listen(heard.append)

    await mine.ask("?")
    await other.ask("?")
    mine.close()
    await mine.ask("?")

    assert [(each.system, len(each.tools)) for each in model.requests] == [
        ("You are a.\n\nBe terse.", 1),
        ("You are b.\n\nBe kind.", 0),
        ("You are a.\n\nBe kind.", 0),
    ]
    assert sum(isinstance(each, TurnEnded) for each in heard) == 1


async def test_setup_equips_an_agent_that_this_process_never_opened(t):
    agent = await Agents(t.engine).open("a")
    await agent.followup("Go")
    model = ScriptedModel([call("ping"), "Done"])
    Agents(t.engine, model=model, setup=lambda agent: agent.add_tool(ping))
    await agent.when_idle()
    assert said(await agent.history(), "tool") == ["pong"]


async def test_a_turn_waits_while_its_engine_has_no_loop():
    async with create_test_engine(skip_backoff=False) as t:
        async with Agents(t.engine, model=ScriptedModel([])):
            with pytest.raises(ServiceError, match="another kind="):
                Agents(t.engine, model=ScriptedModel([]))
        agent = await Agents(t.engine).open("a")
        await agent.followup("Hello")
        await t.tick("1h")
        Agents(t.engine, model=ScriptedModel(["Hi"]))
        await t.tick("1h")
        assert await endings(agent) == ["completed"]


async def test_a_copy_of_an_engine_serves_agents_on_its_own_database(url):
    never_opened = Engine("memory://")
    Agents(never_opened, model=ScriptedModel(["Hi"]))
    async with never_opened.with_options(url=url) as engine:
        agent = await Agents(engine).open("a")
        await agent.followup("Hello")
        assert (await first(agent, TurnEnded)).reason == "completed"


async def test_the_pytest_fixture_opens_for_agents(outlast_engine):
    agent = await Agents(outlast_engine.engine, model=ScriptedModel(["Hi"])).open("a")
    assert await agent.ask("Hello") == "Hi"


def test_agents_need_no_openai_package():
    program = "import sys; sys.modules['openai'] = None; from outlast.agents import Agents"
    done = forking.run([sys.executable, "-c", program])
    assert done.returncode == 0, done.stderr
