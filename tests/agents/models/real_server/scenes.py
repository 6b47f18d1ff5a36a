"""What is asked of llama-server, live and in replay. `connect(**settings)` gives a model."""

import json

from outlast.agents import ChatMessage, ToolCall
from tests.agents.models.asking import LOOK_UP, ask, failure_of

NAME = "SmolLM2-360M-Instruct"
KEY = "local-key-of-llama-server"
WRONG_KEY = "another-key-altogether"
OPTIONS = {"temperature": 0, "max_tokens": 60}
CONTEXT_TOKENS = 2048
TRAFFIC_FORMAT = 1

WHERE = "Where is order A-17?"


async def text_streams(connect):
    answer, pieces = await ask(connect(), "What is the capital of France?", system="Be brief.")
    assert "Paris" in answer.text
    assert len(pieces) > 1
    assert "".join(pieces) == answer.text
    assert answer.finish_reason == "stop"
    assert answer.usage.input_tokens > answer.usage.output_tokens >= len(pieces)


async def characters_of_several_tokens_arrive_whole(connect):
    model = connect(options={**OPTIONS, "grammar": 'root ::= "Grüße, 東京 🦊"'})
    answer, pieces = await ask(model, "Greet Tokyo.")
    assert "".join(pieces) == answer.text == "Grüße, 東京 🦊"


async def an_answer_is_cut_at_its_limit(connect):
    answer, _ = await ask(connect(options={**OPTIONS, "max_tokens": 4}), "Tell a long story.")
    assert (answer.finish_reason, answer.usage.output_tokens) == ("length", 4)


async def a_tool_is_called_and_its_result_is_used(connect):
    model = connect()
    answer, _ = await ask(model, WHERE, tools=[LOOK_UP])
    [call] = answer.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("look_up_order", {"order_id": "A-17"})
    assert answer.finish_reason == "tool_calls"

    asked = ChatMessage("assistant", answer.text, answer.tool_calls)
    result = ChatMessage("tool", "Order A-17 is in Lisbon.", tool_call_id=call.id)
    answer, _ = await ask(model, WHERE, asked, result, tools=[LOOK_UP])
    assert "Lisbon" in answer.text
    assert answer.tool_calls == ()


async def a_tool_call_is_required(connect):
    model = connect(options={**OPTIONS, "tool_choice": "required"})
    answer, _ = await ask(model, WHERE, tools=[LOOK_UP])
    assert [call.name for call in answer.tool_calls] == ["look_up_order"]


async def a_conversation_survives_a_malformed_call(connect):
    """Sent as it is, the call makes llama-server answer 500, every time."""
    asked = ChatMessage("assistant", "", (ToolCall("1", "look_up_order", '{"order_id": '),))
    result = ChatMessage("tool", "The arguments are not JSON.", tool_call_id="1", is_error=True)
    answer, _ = await ask(connect(), WHERE, asked, result, tools=[LOOK_UP])
    assert answer.text or answer.tool_calls


async def a_wrong_key_is_refused(connect):
    error = await failure_of(connect(api_key=WRONG_KEY))
    assert error.reason == "bad_key"


async def a_missing_key_is_refused(connect):
    error = await failure_of(connect(api_key=""))
    assert error.reason == "bad_key"
    assert "No key was sent" in error.message


async def an_overlong_context_is_refused(connect):
    error = await failure_of(connect(), "1" * (CONTEXT_TOKENS + 1))
    assert error.reason == "context_too_long"
    assert str(CONTEXT_TOKENS) in error.message


SCENES = [
    text_streams,
    characters_of_several_tokens_arrive_whole,
    an_answer_is_cut_at_its_limit,
    a_tool_is_called_and_its_result_is_used,
    a_tool_call_is_required,
    a_conversation_survives_a_malformed_call,
    a_wrong_key_is_refused,
    a_missing_key_is_refused,
    an_overlong_context_is_refused,
]
