import json
import sqlite3
from contextlib import aclosing, closing

import pytest

from outlast import Engine, HistoryError, InvalidOptionError, SerializationError
from outlast.agents import (
    AgentNotFoundError,
    Agents,
    CustomEvent,
    MessageClaimed,
    ModelAnswer,
    ModelAnswered,
    ModelError,
    NoAnswerError,
    Projection,
    ProjectionError,
    TextDiscarded,
    TextStreamed,
    TurnEnded,
)
from outlast.agents.models.contract import Model
from outlast.stores import SqliteStore
from outlast.testing import ScriptedModel
from tests.agents.talk import Gate, agent_with, endings, message, said


def add_points(total, event):
    return total + event.data if isinstance(event, CustomEvent) else total


POINTS = Projection("points", 0, add_points)


async def test_a_projection_can_be_registered_late(services, harness):
    agent = await harness.create("a")
    await agent.log.append("scored", 2)
    services.projections.register(POINTS)
    assert await agent.log.append("scored", 3) == 3
    assert await agent.log.project(POINTS) == 5


async def test_an_event_that_a_projection_cannot_apply_is_refused(services, harness):
    agent = await harness.create("a")
    services.projections.register(POINTS)
    with pytest.raises(ProjectionError, match=r'"points" refuses CustomEvent.*TypeError'):
        await agent.log.append("scored", "two")
    with pytest.raises(SerializationError, match="not JSON"):
        await agent.log.append("scored", {1, 2})
    with pytest.raises(SerializationError, match="100"):
        await agent.log.append("scored", json.loads("[" * 400 + "]" * 400))
    assert await agent.log.last_number() == 1


async def test_one_that_is_stored_already_is_named_by_its_number(services, harness):
    agent = await harness.create("a")
    await agent.log.append("scored", "two")
    with pytest.raises(InvalidOptionError, match="not registered"):
        await agent.log.project(POINTS)
    services.projections.register(POINTS)
    with pytest.raises(ProjectionError, match='"points" cannot apply event 2 of agent "a"'):
        await agent.log.project(POINTS)
    await agent.inbox.append("next-turn", message("the rest still works"))


async def test_a_turn_that_cannot_claim_fails_once_and_keeps_its_message(services, harness):
    def refuse_claims(state, event):
        assert not isinstance(event, MessageClaimed)

    services.models.register(ScriptedModel(["one", "two"]))
    undo = services.projections.register(Projection("picky", None, refuse_claims))
    agent = await harness.create("a")
    with pytest.raises(NoAnswerError, match="picky"):
        await agent.ask("first")
    await agent.when_idle()
    undo()
    assert await agent.ask("second") == "two"
    assert await endings(agent) == ["failed", "completed", "completed"]


async def test_listeners_hear_after_the_commit_and_their_errors_harm_nothing(harness, caplog):
    agent, stored, gate = await harness.create("a"), [], Gate()

    async def read_back(event):
        stored.extend(await agent.log.events(after=event.number - 1))
        gate.reached.set()
        raise ValueError("async")

    agent.listen(lambda event: 1 / 0)
    agent.listen(read_back)
    await agent.log.append("noted", [1])
    await gate.reached.wait()
    assert [(event.name, event.data) for event in stored] == [("noted", [1])]
    assert caplog.text.count('A listener failed on event 2 of agent "a"') == 2


class BreaksOnce(Model):
    name = "breaks once"

    def __init__(self):
        self.gates, self.attempts = [Gate(), Gate()], 0

    async def complete(self, request, on_text):
        self.attempts += 1
        on_text("It is " if self.attempts == 2 else "Maybe it")
        await self.gates[self.attempts - 1].hold()
        if self.attempts == 1:
            raise ModelError("broken_stream", "The connection broke.")
        return ModelAnswer("It is here.")


async def test_a_reader_of_a_broken_stream_ends_with_the_good_attempt_only(url_of_each_store):
    model, seen = BreaksOnce(), []
    async with Engine(url_of_each_store) as worker, Engine(url_of_each_store, work=False) as client:
        Agents(worker, model=model, backoff=0)
        agent = await Agents(client).open("a")
        await agent.followup("Where?")
        async with aclosing(agent.log.follow()) as items:
            async for item in items:
                if isinstance(item, TextStreamed | TextDiscarded):
                    seen.append(item)
                if isinstance(item, TextStreamed):
                    model.gates[model.attempts - 1].opened.set()
                if isinstance(item, TurnEnded):
                    break

        assert seen == [
            TextStreamed("Maybe it"),
            TextDiscarded("Maybe it"),
            TextStreamed("It is "),
            TextStreamed("here."),
        ]
        assert said(await agent.history()) == ["Where?", "It is here."]
        assert client.store.read_notes("default", "agent/a", "draft/", "draft0", 9) == []


async def test_a_follower_can_go_on_from_a_number(t):
    agent, _ = await agent_with(t.engine, ["one", "two"])
    await agent.ask("1")
    number = await agent.log.last_number()
    await agent.ask("2")
    async with aclosing(agent.log.follow(after=number)) as items:
        seen = [await anext(items) for _ in range(6)]
    assert seen[0].number == number + 1
    assert (seen[4], type(seen[5])) == (TextStreamed("two"), ModelAnswered)


async def test_a_turn_costs_the_same_at_message_2000_as_at_20(tmp_path):
    class Counting(SqliteStore):
        notes_read = 0

        def read_notes(self, *arguments):
            self.notes_read += len(notes := super().read_notes(*arguments))
            return notes

    def stored_bytes():
        with closing(sqlite3.connect(tmp_path / "db")) as db:
            tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return sum(
                len(str(row)) for (name,) in tables for row in db.execute(f"SELECT * FROM {name}")
            )

    async def cost_after(messages):
        while missing := min(messages - len(await agent.history()) - 2, 999):
            await agent.inbox.splice("next-step", 0, 0, [message(str(n)) for n in range(missing)])
            await agents.services.loop._claim("a", "next-step", 1)
        await agent.ask("Again?")
        await agent.when_idle()
        before = stored_bytes(), store.notes_read, len(applied)
        await agent.ask("Again?")
        await agent.when_idle()
        return stored_bytes() - before[0], store.notes_read - before[1], len(applied) - before[2]

    with closing(Counting(tmp_path / "db")) as store:
        async with Engine(store) as engine:
            agents, applied = Agents(engine, model=ScriptedModel(lambda request: "Yes.")), []
            agents.services.projections.register(Projection("n", 0, lambda *_: applied.append(1)))
            agent = await agents.open("a")
            early, late = await cost_after(20), await cost_after(2000)

    assert 0.9 < late[0] / early[0] < 1.1
    assert max(late[1:]) < 50


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ("json_set(body, '$.v', 2)", "is from a newer Outlast"),
        ("json_set(body, '$.type', 'inbox_sorted')", "is from a newer Outlast"),
        ("json_set(body, '$.target', 'next-week')", "is from a newer Outlast"),
        ("json_set(body, '$.type', 7)", "is damaged"),
        ("json_set(body, '$.target', 7)", "is damaged"),
        ("'{'", "is damaged"),
    ],
)
async def test_an_unreadable_event_is_named_and_spoils_no_other_agent(tmp_path, edit, complaint):
    async with Engine(tmp_path / "db", work=False) as engine:
        await (await Agents(engine).open("a")).inject("hello")
        with closing(sqlite3.connect(tmp_path / "db")) as db, db:
            db.execute(f"UPDATE outlast_notes SET body = {edit} WHERE key LIKE 'event/%2'")
        agents = Agents(engine)
        with pytest.raises(HistoryError, match=f'Event 2 of agent "a" {complaint}'):
            await agents.open("a")
        await agents.open("b")
        assert [each.id for each in await agents.list()] == ["a", "b"]


async def test_agents_are_listed_by_pages_and_get_creates_none(t):
    agents = Agents(t.engine)
    for id in ("b", "a/event", "a"):
        await agents.open(id)
    with pytest.raises(AgentNotFoundError, match='"c"'):
        await agents.get("c")
    assert [each.id for each in await agents.list(limit=2)] == ["a", "a/event"]
    assert [(each.id, each.status) for each in await agents.list(after="a/event")] == [
        ("b", "idle")
    ]


async def test_any_text_comes_back_as_it_was(url_of_each_store):
    text = "nul \0, half \ud83d, '); -- \U0001f600"
    async with Engine(url_of_each_store) as engine:
        agent, _ = await agent_with(engine, lambda request: request.messages[-1].text)
        assert await agent.ask(text) == text
        assert said(await (await Agents(engine).get("a")).history()) == [text, text]
