"""What the forms do, and what they say when they cannot."""

from outlast import RunResult, Status
from tests.dashboard.support import (
    agent_awaiting_approval,
    chain,
    checkout,
    counting,
    form_in,
    link_in,
    text_of,
)
from tests.support.engines import reaches
from tests.support.waiting import until


async def post(web, run_id, **form):
    return await web.post("/run", params={"id": run_id}, data=form)


async def test_a_bad_payload_is_told_and_kept_and_a_form_counts_once(engine, web):
    await engine.start(counting, id="r")
    await reaches(engine, "r", "suspended")
    refused = await post(web, "r", action="signal", name="go", payload="{oops\r\n")
    assert "JSON" in text_of(refused, 400).partition("checkout")[0]
    assert ">{oops\n</textarea>" in refused.text

    wrong = {"action": "signal", "name": "go", "payload": '"seven"', "once": "1"}
    assert "The signal was sent" in text_of(await post(web, "r", **wrong))
    assert "counts once" in text_of(await post(web, "r", **wrong))

    async def rejection_is_at_the_top():
        return 'It rejected the signal "go"' in text_of(await web.get("/run?id=r"))

    await until(rejection_is_at_the_top)
    await post(web, "r", **wrong | {"payload": "7"})  # as after Back: the same form, corrected
    assert await engine.wait_for_run("r") == RunResult("r", Status.COMPLETED, 7)


async def test_only_force_cancels_a_run_that_no_worker_serves(engine, web):
    await engine.start(counting, id="r")
    await reaches(engine, "r", "suspended")
    await engine.drain()
    asked = text_of(await post(web, "r", action="cancel"))
    assert "No running worker serves" in asked
    assert "It was told to stop" in asked
    assert "r cancelled" in text_of(await post(web, "r", action="cancel", force="on"))
    assert "has already ended" in text_of(await post(web, "r", action="cancel"), 409)

    retried = await post(web, "r", action="retry")
    assert "r pending" in text_of(retried)
    assert "was asked to cancel" not in text_of(retried)
    assert "was asked to cancel" in text_of(await web.get(link_in(retried, "Generation 1")))


async def test_a_fork_leads_to_the_new_run(engine, web):
    await engine.run(chain, 3, id="r")
    fork = {"action": "fork", "from_step": "2", "new_id": "twig"}
    forked = await post(web, "r", **fork)
    assert forked.url.params["id"] == "twig"
    await engine.wait_for_run("twig")
    assert 'forked from run "r" here' in text_of(await web.get(forked.url))
    assert "Give the fork another id" in text_of(await post(web, "r", **fork), 409)
    assert "nothing" in text_of(await post(web, "r", action="fork", from_step="nothing"), 400)
    assert "Fork it" in text_of(await post(web, "r", action="retry"), 409)
    assert "no action 'erase'" in text_of(await post(web, "r", action="erase"), 400)


async def test_a_fork_that_is_sent_twice_makes_one_run(engine, web):
    await engine.run(chain, 3, id="r")
    form = form_in(await web.get("/run?id=r"), "fork") | {"from_step": "2"}
    first, second = await post(web, "r", **form), await post(web, "r", **form)
    assert "counts once" in text_of(second)
    assert first.url.params["id"] == second.url.params["id"]
    await post(web, "r", **form | {"from_step": "3"})
    assert len(await engine.list_runs()) == 3


async def test_a_retry_from_a_page_that_is_out_of_date_runs_nothing(engine, web):
    await engine.start(checkout, "nowhere", id="r")
    await reaches(engine, "r", "failed")
    form = form_in(await web.get("/run?id=r"), "retry")
    assert "The run was retried" in text_of(await post(web, "r", **form))
    await reaches(engine, "r", "failed")
    assert "has been retried since" in text_of(await post(web, "r", **form), 409)
    assert (await engine.get_run("r")).generation == 2


async def test_a_turns_page_denies_a_call_and_the_first_answer_stands(engine, web):
    agent, turn = await agent_awaiting_approval(engine, id="a:1"), "agent:a:1:1"
    await reaches(engine, turn, "suspended")
    assert "The agent asks to call pay_back" in text_of(await web.get(f"/run?id={turn}"))
    call = {"agent": "a:1", "call": (await agent.approvals())[0].id}
    await post(web, turn, action="deny", reason="Too late.", **call)
    assert "first answer stands" in text_of(await post(web, turn, action="approve", **call), 409)
    await agent.when_idle()
    (result,) = [message for message in await agent.history() if message.role == "tool"]
    assert "Too late." in result.text
