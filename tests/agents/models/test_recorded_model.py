"""Traffic is recorded once, and replayed with no server."""

import asyncio
import json
import os
from dataclasses import replace

import pytest

from outlast import Context, HistoryError, InvalidOptionError, workflow
from outlast.agents import ChatMessage, ToolCall
from outlast.testing import RecordedModel, crash_everywhere
from tests.agents.models.asking import LOOK_UP, ask, failure_of
from tests.agents.models.server import DONE, HANG_UP, begun, delta, event, response, saying, stream

KEY = "sk-test-Zq81mVx0Pw7LbT4yHn6"
SETTING = {"system": "Be brief.", "tools": [LOOK_UP]}
WHERE = "Where is my order, café?"
CALL = ToolCall("c1", "look_up_order", "{}")
HISTORY = [WHERE, ChatMessage("assistant", "", (CALL,)), ChatMessage("tool", "Lisbon", (), "c1")]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recordings" / "order.json"


@pytest.fixture
def recorder(file, connect):
    return RecordedModel(file, connect(api_key=KEY), record=True)


@pytest.fixture
async def recorded(recorder, server):
    """What two requests of one conversation were answered."""
    call = {"id": "c1", "function": {"name": "look_up_order", "arguments": "{}"}}
    usage = event({"usage": {"prompt_tokens": 7, "completion_tokens": 2}})
    server.replies = [
        stream(delta("stop", tool_calls=[call]), usage, DONE),
        saying("In ", "Lisbon"),
    ]
    return [await ask(recorder, WHERE, **SETTING), await ask(recorder, *HISTORY, **SETTING)]


async def test_answers_replay_with_their_pieces_in_any_order_and_any_number(file, recorded):
    assert recorded[0][0].tool_calls == (CALL,)
    assert recorded[1][1] == ["In ", "Lisbon"]
    model = RecordedModel(file)
    assert model.name == "small"
    for _ in range(2):
        assert await ask(model, *HISTORY, **SETTING) == recorded[1]
        assert await ask(model, WHERE, **SETTING) == recorded[0]


async def test_the_file_is_readable_says_each_thing_once_and_has_no_key(file, recorded):
    text = file.read_text("utf-8")
    assert json.loads(text)["version"] == 1
    assert [text.count(each) for each in (WHERE, "Be brief.", KEY, "127.0.0.1")] == [1, 1, 0, 0]


async def test_the_source_is_asked_only_on_demand_and_only_once(file, server, connect, monkeypatch):
    server.replies = [saying("Hi")]
    failure = await failure_of(RecordedModel(file, connect()))
    assert str(failure) == f'Nothing is recorded in "{file}". To record, run with OUTLAST_RECORD=1.'

    monkeypatch.setenv("OUTLAST_RECORD", "1")
    await failure_of(RecordedModel(file, connect(), record=False))
    assert server.requests == []
    for _ in range(2):
        assert (await ask(RecordedModel(file, connect()), "Odd \ud800"))[1] == ["Hi"]
    assert len(server.requests) == 1


async def test_a_request_that_is_not_recorded_shows_how_it_differs(file, recorded, connect):
    model = RecordedModel(file, connect())
    failure = await failure_of(model, *HISTORY[:2], replace(HISTORY[2], text="Porto"), **SETTING)
    assert not failure.is_passing
    assert str(failure).splitlines() == [
        f'This request is not recorded in "{file}". The nearest, number 2, differs in message 3:',
        '  recorded: tool "Lisbon" tool_call_id="c1"',
        '  now:      tool "Porto" tool_call_id="c1"',
        "If the change is meant, run with OUTLAST_RECORD=1. "
        "Delete the file first to drop the old answers.",
    ]
    for messages, change, shown in [
        (
            [WHERE],
            {"system": "Be kind."},
            'number 1, differs in the system prompt:\n  recorded: "Be',
        ),
        ([WHERE], {"tools": []}, 'its tools:\n  recorded: ["look_up_order"]\n  now:      []'),
        ([WHERE], {"tools": [replace(LOOK_UP, description="Find.")]}, 'the tool "look_up_order"'),
        ([*HISTORY, "Thanks"], {}, 'message 4:\n  recorded: (none)\n  now:      user "Thanks"'),
    ]:
        assert shown in str(await failure_of(model, *messages, **{**SETTING, **change}))


async def test_a_difference_deep_in_a_long_text_is_shown(file, recorder, server):
    server.replies = [saying("Hi")]
    await ask(recorder, f"{'a' * 5000} Monday {'z' * 5000}")
    message = str(await failure_of(RecordedModel(file), f"{'a' * 5000} Friday {'z' * 5000}"))
    assert "Monday" in message
    assert "Friday" in message
    assert len(message) < 1000


async def test_of_failures_only_an_overlong_context_is_recorded(file, recorder, server):
    broken = [*begun(delta(content="Half")), HANG_UP]
    server.replies = [broken, response(401, ""), saying("Whole"), response(413, "")]
    assert (await failure_of(recorder)).reason == "broken_stream"
    assert (await failure_of(recorder)).reason == "bad_key"
    await ask(recorder)
    too_long = await failure_of(recorder, "Long")

    assert (await ask(RecordedModel(file)))[1] == ["Whole"]
    assert (await failure_of(RecordedModel(file), "Long")).args == too_long.args


async def test_a_conversation_that_holds_the_key_is_not_recorded(file, recorder, server):
    server.replies = [saying(KEY[:10], KEY[10:])]
    for text in (f"My key is {KEY}", "What is my key?"):
        message = str(await failure_of(recorder, text))
        assert "holds the model's key" in message
        assert KEY not in message
    assert not file.exists()


async def test_recorders_of_one_file_agree_and_lose_nothing(file, server, connect):
    server.replies = [saying("1"), saying("2"), saying("3")]
    questions = ["Same", "Same", "Other"]
    models = [RecordedModel(file, connect(), record=True) for _ in questions]
    heard = await asyncio.gather(*map(ask, models, questions))
    assert [await ask(RecordedModel(file), each) for each in questions] == heard


async def test_a_failed_write_leaves_the_file_as_it_was(
    file, recorded, recorder, server, monkeypatch
):
    def fail(_):
        raise OSError(28, "No space left on device")

    before = file.read_bytes()
    server.replies = [saying("More")]
    monkeypatch.setattr(os, "fsync", fail)
    monkeypatch.setattr("sys.platform", "linux")  # macOS syncs in another way
    assert "cannot be written: No space left" in str(await failure_of(recorder))
    assert [each.read_bytes() for each in file.parent.iterdir()] == [before]


async def test_a_file_saved_by_another_editor_replays(file, recorded):
    file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode("utf-16"))
    assert await ask(RecordedModel(file), WHERE, **SETTING) == recorded[0]


async def test_a_file_that_cannot_serve_is_refused_and_left_alone(file, recorded, connect):
    good, source = file.read_text("utf-8"), connect()
    for text, cause in [
        (good.replace('"version": 1', '"version": 2'), "Upgrade Outlast"),
        (good[:200], "is damaged"),
        ("[" * 5000, "is damaged"),
        (good.replace('"user"', '"boss"'), r"exchanges\.0\.messages\.0\.role"),
        (good.replace('"continues": 1', '"continues": 9'), "continues one that is missing"),
        (good.replace('"answer"', '"reply"'), "must have one outcome"),
        (good.replace('"small"', '"large"'), "of the model 'large', not of 'small'"),
        ('{"name": "my package"}', "is not a recording"),
    ]:
        file.write_text(text, "utf-8")
        with pytest.raises(HistoryError, match=cause):
            RecordedModel(file, source, record=True)
        assert file.read_text("utf-8") == text
    with pytest.raises(HistoryError, match="cannot be read"):
        RecordedModel(file.parent)


async def test_bad_arguments_are_refused(file, connect):
    with pytest.raises(InvalidOptionError, match=r"RecordedModel\(path, source\)"):
        RecordedModel(connect(), file)
    with pytest.raises(InvalidOptionError, match="Give a model"):
        RecordedModel(file, "small")
    with pytest.raises(InvalidOptionError, match="no model to record"):
        RecordedModel(file, record=True)


async def test_a_recording_serves_every_crash_of_a_workflow(file, recorded):
    model, asked = RecordedModel(file), []

    async def reply() -> str:
        asked.append(True)
        return (await ask(model, *HISTORY, **SETTING))[0].text

    @workflow
    async def support(ctx: Context) -> str:
        return await ctx.step(reply)

    async def scenario(t):
        assert (await t.run(support)).output == "In Lisbon"

    await asyncio.to_thread(crash_everywhere, scenario, support)
    assert len(asked) > 2
