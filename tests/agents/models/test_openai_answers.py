"""What OpenAIModel sends, and how it reads the dialects of servers."""

import asyncio
import json
import random

import pytest

from outlast.agents import ChatMessage, ModelAnswer, ToolCall, Usage
from tests.agents.models.asking import LOOK_UP, ask, request_of
from tests.agents.models.server import (
    DONE,
    HANG_UP,
    LAST_CHUNK,
    begun,
    delta,
    event,
    framed,
    response,
    saying,
    stream,
)

USAGE = event({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}})


def part(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


async def test_the_request_has_the_whole_conversation(server, connect):
    server.replies = [saying("Sorry")]
    model = connect(api_key="secret", options={"temperature": 0}, headers={"x-team": "help"})
    asked = ChatMessage("assistant", "", (ToolCall("c1", "look_up_order", '{"order_id": "7"}'),))
    result = ChatMessage("tool", "No such order.", tool_call_id="c1", is_error=True)

    await ask(model, "Where?", asked, result, system="Be brief.", tools=[LOOK_UP])

    [request] = server.requests
    assert request.line == "POST /v1/chat/completions HTTP/1.1"
    assert request.headers["authorization"] == "Bearer secret"
    assert request.headers["x-team"] == "help"
    function = {"name": "look_up_order", "arguments": '{"order_id": "7"}'}
    call = {"id": "c1", "type": "function", "function": function}
    assert request.body == {
        "model": "small",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Where?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": "Error: No such order."},
        ],
        "tools": [{"type": "function", "function": vars(LOOK_UP)}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
    }


async def test_what_a_server_may_refuse_is_left_out(server, connect):
    server.replies = [saying("Hi")]
    await ask(connect(options={"stream_options": None, "tool_choice": "required"}), "Hi \ud800")

    [request] = server.requests
    messages = [{"role": "user", "content": "Hi \ufffd"}]
    assert request.body == {"model": "small", "messages": messages, "stream": True}
    assert "authorization" not in request.headers


async def test_malformed_calls_in_the_history_are_sent_well_formed(server, connect):
    server.replies = [saying("Hi")]
    texts = ['{"a": ', "[1]", '{"a": NaN}', '{"a": "\\ud800"}', "[" * 5000]
    calls = [ToolCall("c", "look up!", text) for text in [" ", *texts]]
    await ask(connect(), "Go", ChatMessage("assistant", "", tuple(calls)))

    sent = [call["function"] for call in server.requests[0].body["messages"][1]["tool_calls"]]
    assert {each["name"] for each in sent} == {"look_up_"}
    wrapped = [{"invalid_arguments": text} for text in texts]
    assert [json.loads(each["arguments"]) for each in sent] == [{}, *wrapped]


async def test_text_is_passed_on_before_the_answer_ends(server, connect):
    heard = asyncio.Event()
    rest = framed(delta(content="lo") + delta("stop") + USAGE + DONE)
    server.replies = [[*begun(delta(content="Hel")), lambda _: heard.wait(), rest, LAST_CHUNK]]

    answer = await connect(timeout=20).complete(request_of("Hi"), lambda _: heard.set())

    assert answer == ModelAnswer("Hello", usage=Usage(7, 2))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_a_stream_may_be_cut_into_chunks_anywhere(server, connect, newline):
    raw = (
        '\ufeff: hello\n\nid: 1\ndata:{"choices": [{"delta":\n'
        'data: {"content": "é\u2028東"}}]}\n\n'.encode()
        + delta(content="\ud83e")
        + delta(content="\udd8a")
        + delta("stop").rstrip()
    ).replace(b"\n", newline)
    model, chance = connect(), random.Random(1)
    for cuts in (range(1, len(raw)), sorted(chance.sample(range(1, len(raw)), 20))):
        chunks = [raw[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        server.replies = [[b"".join(stream(*chunks))]]
        answer, pieces = await ask(model)
        assert (answer.text, pieces) == ("é\u2028東🦊", ["é\u2028東", "🦊"])


TWO_CALLS = {
    "interleaved": [
        part("", "f", index=0, id="a"),
        part('{"y"', "g", index=1, id="b"),
        part('{"x": 1}', index=0),
        part(": 2}", index=1),
    ],
    "all numbered 0": [
        part('{"x": 1}', "f", index=0, id="a"),
        part('{"y"', "g", index=0, id="b"),
        part(": 2}", index=0),
    ],
    "not numbered": [part('{"x"', "f", id="a"), part(": 1}"), part('{"y": 2}', "g", id="b")],
    "name and id repeated": [
        part('{"x"', "f", index=0, id="a"),
        part(": 1}", "f", index=0, id="a"),
        part('{"y": 2}', "g", index=1, id="b"),
    ],
    "as objects": [part({"x": 1}, "f", index=0, id="a"), part({"y": 2}, "g", index=1, id="b")],
}


@pytest.mark.parametrize("dialect", TWO_CALLS)
async def test_tool_calls_are_put_together(server, connect, dialect):
    server.replies = [stream(*TWO_CALLS[dialect], delta("stop"), DONE)]
    calls = (ToolCall("a", "f", '{"x": 1}'), ToolCall("b", "g", '{"y": 2}'))
    assert await ask(connect()) == (ModelAnswer("", calls, None, "tool_calls"), [])


async def test_a_server_that_does_not_stream_is_understood(server, connect):
    call = {"function": {"name": "f", "arguments": "{}"}}
    choice = {"message": {"content": "Hi", "tool_calls": [call, call]}, "finish_reason": "stop"}
    server.replies = [response(200, json.dumps({"choices": [choice]}, indent=2))]
    answer, pieces = await ask(connect())
    assert (pieces, answer.tool_calls) == (["Hi"], (ToolCall("", "f", "{}"),) * 2)


HI = delta(content="Hi")
PARTS = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]
ENDINGS = {
    "length": (stream(HI, delta("length"), delta(), DONE), "length"),
    "filtered": (stream(HI, delta("content_filter"), DONE), "content_filter"),
    "refusal": (stream(delta(refusal="Hi"), delta("stop"), DONE), "stop"),
    "reasoning": (stream(delta(reasoning_content="Hm"), delta("stop", content=PARTS)), "stop"),
    "no reason": (stream(HI, DONE), "stop"),
    "unknown reason": (stream(HI, delta("eos_token")), "stop"),
    "odd usage": (stream(HI, delta("stop"), event({"usage": {"prompt_tokens": "7"}})), "stop"),
    "broken after the end": ([*begun(HI, delta("stop")), HANG_UP], "stop"),
    "more after the end": (stream(HI, delta("stop"), DONE, HI), "stop"),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_whole_answer_is_kept_however_it_ends(server, connect, ending):
    reply, reason = ENDINGS[ending]
    server.replies = [reply]
    assert await ask(connect()) == (ModelAnswer("Hi", finish_reason=reason), ["Hi"])


async def test_one_connection_serves_until_the_model_is_closed(server, connect):
    server.replies = [saying("1"), saying("2"), saying("3")]
    model = connect()
    await ask(model)
    await ask(model)
    assert server.connections == 1

    await model.close()
    await server.client_left.wait()
    assert (await ask(model))[1] == ["3"]


async def test_one_model_serves_two_event_loops(server, connect):
    server.replies = [saying("1"), saying("2"), saying("3")]
    model = connect(timeout=20)

    async def ask_and_close():
        try:
            return await ask(model)
        finally:
            await model.close()

    await ask(model)
    assert (await asyncio.to_thread(asyncio.run, ask_and_close()))[1] == ["2"]
    await ask(model)
    assert server.connections == 2


async def test_cancelling_hangs_up_so_that_the_server_stops_working(server, connect):
    server.replies = [begun(HI)]
    heard = asyncio.Event()
    asking = asyncio.create_task(connect().complete(request_of("Hi"), lambda _: heard.set()))
    await heard.wait()

    asking.cancel()

    with pytest.raises(asyncio.CancelledError):
        await asking
    await server.client_left.wait()


async def test_an_error_of_the_listener_is_not_blamed_on_the_model(server, connect):
    server.replies = [begun(HI)]
    with pytest.raises(ZeroDivisionError):
        await connect().complete(request_of("Hi"), lambda _: 1 / 0)
    await server.client_left.wait()


@pytest.fixture
async def skip_ahead(monkeypatch):
    """Moves the event loop's clock on, once the code that calls it has come to wait."""
    loop, skips = asyncio.get_running_loop(), []
    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(skips))
    return lambda seconds: loop.call_soon(skips.append, seconds)


async def test_an_answer_may_take_longer_than_the_timeout(server, connect, skip_ahead):
    heard = asyncio.Semaphore(0)
    piece = [framed(HI), lambda _: heard.acquire()]
    server.replies = [[*begun(), *piece * 3, framed(delta("stop")), LAST_CHUNK]]

    def on_text(_):
        skip_ahead(40)
        heard.release()

    assert (await connect(timeout=60).complete(request_of("Hi"), on_text)).text == "HiHiHi"


async def test_a_stream_left_open_after_its_end_is_not_waited_for(server, connect, skip_ahead):
    server.replies = [begun(HI + delta("stop") + DONE)]
    async with asyncio.timeout(60):
        answer = await connect().complete(request_of("Hi"), lambda _: skip_ahead(2))
    assert answer.text == "Hi"
