import asyncio
import random

import pytest

from outlast import Engine, InvalidOptionError
from outlast.agents import Agents, InboxChanged, InboxError, Message, MessageClaimed
from outlast.testing import create_inbox_stub, unsupported_inbox
from tests.agents.talk import logged, message, said

TURN, STEP = "next-turn", "next-step"
A, B, C, D = map(message, "abcd")


@pytest.fixture(params=["stub", "real"])
async def inbox(request):
    if request.param == "stub":
        yield create_inbox_stub()
    else:
        async with Engine("memory://", work=False) as engine:
            yield (await Agents(engine).open("a")).inbox


async def ids(inbox):
    return ["".join(each.id for each in await inbox.pending(queue)) for queue in (TURN, STEP)]


async def test_append_and_prepend_keep_two_queues_in_order(inbox):
    await inbox.append(TURN, A)
    await inbox.append(TURN, B)
    await inbox.prepend(TURN, C)
    await inbox.prepend(STEP, D)
    assert await ids(inbox) == ["cab", "d"]
    await inbox.clear()
    assert await ids(inbox) == ["", ""]


async def test_replace_and_remove_find_a_message_in_either_queue(inbox):
    await inbox.splice(TURN, 0, 0, [A, B])
    await inbox.append(STEP, C)
    assert await inbox.replace("a", D) is True
    assert await inbox.replace("b", message("b", "edited")) is True
    assert await inbox.remove("c") is True
    assert await inbox.replace("a", A) is False
    assert await inbox.remove("c") is False
    assert await inbox.pending(TURN) == [D, message("b", "edited")]
    assert await inbox.pending(STEP) == []


async def test_an_id_is_unique_over_both_queues_while_it_is_pending(inbox):
    await inbox.splice(TURN, 0, 0, [A, B])
    for change in (
        lambda: inbox.append(TURN, A),
        lambda: inbox.prepend(STEP, A),
        lambda: inbox.replace("b", A),
        lambda: inbox.splice(TURN, 0, 1, [C, A, A]),
    ):
        with pytest.raises(InboxError, match=r'^message "a" is already pending$'):
            await change()
        assert await ids(inbox) == ["ab", ""]
    await inbox.remove("a")
    await inbox.append(STEP, A)
    assert await ids(inbox) == ["b", "a"]


async def test_splice_does_what_it_would_to_a_list(inbox):
    luck, expected = random.Random(1), []
    for round in range(30):
        start, count = luck.randint(-6, 6), luck.randint(0, 3)
        new = [message(f"{round}.{n}") for n in range(luck.randint(0, 3))]
        tail = expected[start:]
        assert await inbox.splice(STEP, start, count, new) == tail[:count]
        expected[start:] = new + tail[count:]
        assert await inbox.pending(STEP) == expected


async def test_bad_input_is_refused_and_changes_nothing(inbox):
    with pytest.raises(InvalidOptionError, match='"next-turn" or "next-step"'):
        await inbox.append("later", A)
    with pytest.raises(InvalidOptionError, match="no message"):
        await inbox.append(TURN, "hello")
    with pytest.raises(InvalidOptionError, match="count of 0 or more"):
        await inbox.splice(TURN, 0, -1)
    with pytest.raises(InboxError, match="at most 1,000"):
        await inbox.splice(TURN, 0, 0, [message(str(n)) for n in range(1001)])
    with pytest.raises(InvalidOptionError, match="Shorten it"):
        Message(id="long", text="x" * 1_000_001)
    assert await ids(inbox) == ["", ""]


async def test_the_unsupported_inbox_is_empty_and_refuses_every_change():
    inbox = unsupported_inbox()
    for change in (
        inbox.append(TURN, A),
        inbox.prepend(STEP, A),
        inbox.replace("a", B),
        inbox.remove("a"),
        inbox.splice(TURN, 0, 0),
        inbox.clear(),
    ):
        with pytest.raises(InboxError, match=r"^this test Agent does not support Inbox mutations$"):
            await change
    assert await ids(inbox) == ["", ""]


async def test_only_effective_changes_are_logged_and_then_notified(harness):
    agent, heard = await harness.create("a"), []
    agent.listen(heard.append)
    await agent.inbox.clear()
    await agent.inbox.append(TURN, A)
    await agent.inbox.append(STEP, B)
    await agent.inbox.remove("unknown")
    await agent.inbox.replace("a", A)
    await agent.inbox.clear()

    assert heard == await logged(agent, InboxChanged)
    assert [(each.target, each.inserted, each.removed) for each in heard] == [
        (TURN, (A,), ()),
        (STEP, (B,), ()),
        (STEP, (), ("b",)),
        (TURN, (), ("a",)),
    ]
    assert (await agent.info()).turns == 0


async def test_a_claim_takes_the_step_queue_and_then_one_turn(harness):
    agent, heard = await harness.create("a"), []
    await agent.inbox.splice(TURN, 0, 0, [A, B])
    await agent.inbox.splice(STEP, 0, 0, [C, D])
    agent.listen(heard.append)

    assert await harness.claim(agent, TURN, 7) == [C, D, A]
    assert await harness.claim(agent, STEP, 7) == []
    assert [(type(each), each.turn) for each in heard] == [(MessageClaimed, 7)] * 3
    assert said(await agent.history()) == ["c", "d", "a"]
    assert await ids(agent.inbox) == ["b", ""]


async def test_racing_engines_keep_ids_unique_and_the_log_gapless(url_of_each_store):
    async with (
        Engine(url_of_each_store, work=False) as one,
        Engine(url_of_each_store, work=False) as other,
    ):
        agents = await asyncio.gather(Agents(one).open("a"), Agents(other).open("a"))
        tries = [
            agent.inbox.append(queue, message(str(n)))
            for n in range(15)
            for agent, queue in zip(agents, (TURN, STEP), strict=True)
        ]
        errors = [e for e in await asyncio.gather(*tries, return_exceptions=True) if e]

        assert sorted(map(str, errors)) == sorted(
            f'message "{n}" is already pending' for n in range(15)
        )
        assert [event.number for event in await agents[0].log.events()] == list(range(1, 17))
        assert await ids(agents[0].inbox) == await ids(agents[1].inbox)
