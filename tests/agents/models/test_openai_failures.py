"""Each way in which a request fails has its reason, and none shows the key."""

import logging
import socket
import sys
import traceback

import pytest

from outlast import InvalidOptionError, OutlastError
from outlast.agents import OpenAIModel
from outlast.agents.models import _events
from tests.agents.models.asking import ask, failure_of
from tests.agents.models.server import (
    DONE,
    HANG_UP,
    STREAM_HEAD,
    begun,
    delta,
    endless,
    event,
    response,
    saying,
    stream,
)

KEY = "sk-test-Zq81/mVx0Pw7LbT4yHn6"
HALF = delta(content="Half")


def error(message, **fields):
    return {"error": {"message": message, **fields}}


REFUSALS = {
    "rate_limit": [
        (429, error("Rate limit reached on tokens per min", code="rate_limit_exceeded")),
        (429, [error("You exceeded your current quota", status="RESOURCE_EXHAUSTED")]),
        (429, error("Slow down, or reduce the length of the prompt")),
    ],
    "server_error": [(500, error("Oops")), (502, "<html>Bad"), (529, ""), (408, "[" * 5000)],
    "bad_key": [(401, error("Nope")), (403, ""), (400, [error("API key not valid.")])],
    "refused": [
        (429, error("You exceeded your current quota", code="insufficient_quota")),
        (402, error("Pay up")),
        (400, error("Your credit balance is too low")),
        (400, error("Unsupported parameter: 'max_tokens'")),
        (404, {"detail": "Not Found"}),
        (200, "<!doctype html>"),
    ],
    "context_too_long": [
        (400, error("Too much", code="context_length_exceeded")),
        (400, error("Your input exceeds the context window of this model.")),
        (400, {"object": "error", "message": "This model's maximum context length is 8192"}),
        (400, error("The prompt (length 9000) is longer than the maximum model length of 8192")),
        (400, error("The input (9 tokens) is longer than the model's context length (8 tokens)")),
        (400, error("prompt is too long: 210000 tokens > 200000 maximum")),
        (400, [error("The input token count exceeds the maximum number of tokens allowed")]),
        (400, error("Please reduce the length of the messages or completion.")),
        (422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096"}),
        (500, error("Context size has been exceeded.")),
        (413, ""),
        (429, error("Request too large for gpt on tokens per min: Limit 30000, Requested 40000")),
    ],
}


@pytest.mark.parametrize("reason", REFUSALS)
async def test_a_refusal_has_its_reason_after_one_attempt(server, connect, reason):
    model = connect()
    for count, (status, content) in enumerate(REFUSALS[reason], 1):
        server.replies = [response(status, content)]
        assert (await failure_of(model)).reason == reason, (status, content)
        assert len(server.requests) == count


async def test_a_message_names_the_model_the_cause_and_the_way_out(server, connect):
    server.replies = [response(404, error("No such\n model\x1b[2J."))]
    assert str(await failure_of(connect())) == (
        f'The model "small" at {server.url.split("/")[2]} refused the request (HTTP 404): '
        "No such model\\x1b[2J. Check the model's name, and base_url, which usually ends in /v1."
    )


async def test_retry_after_is_read_in_each_form(server, connect):
    model, noon = connect(), "Wed, 21 Oct 2015 12:00:00 GMT"
    for status, headers, seconds in [
        (429, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": "Wed, 21 Oct 2015 12:01:30 GMT", "Date": noon}, 90),
        (429, {"Retry-After": "1", "retry-after-ms": "250"}, 0.25),
        (429, {"Retry-After": "2", "retry-after-ms": "nan"}, 2),
        (429, {"retry-after-ms": "9" * 400}, 3600),
        (429, {"Retry-After": noon}, None),
        (429, {"Retry-After": "-1"}, None),
        (429, {}, None),
    ]:
        server.replies = [response(status, "", headers)]
        assert (await failure_of(model)).retry_after_s == seconds, headers


BREAKS = {
    "broken_stream": [
        [*begun(HALF), HANG_UP],
        [*begun(delta("tool_calls"), HALF), HANG_UP],
        stream(HALF),
        stream(HALF, HALF[:20]),
        stream(DONE),
        stream(HALF, b"data: " + b"[" * 5000 + b"\n\n"),
        stream(HALF, event(7), delta("stop")),
        stream(delta(content=7), delta("stop")),
        stream(delta(tool_calls=[7]), delta("stop")),
        stream(HALF, delta("abort"), DONE),
    ],
    "server_error": [
        stream(HALF, event(error("Oops")), DONE),
        stream(HALF, b"event: error\ndata: Overloaded\n\n", DONE),
        [response(500, "cut short")[0][:-3], HANG_UP],
    ],
    "rate_limit": [
        stream(HALF, event(error("Wait", code=429))),
        response(200, error("rate limit")),
    ],
    "context_too_long": [stream(b'error: {"message": "exceeds the available context size"}\n\n')],
    "unreachable": [[HANG_UP], [b"SSH-2.0\r\n\r\n", HANG_UP]],
}


@pytest.mark.parametrize("reason", BREAKS)
async def test_half_an_answer_is_a_failure_and_the_next_attempt_works(server, connect, reason):
    model = connect()
    for reply in BREAKS[reason]:
        server.replies = [reply]
        assert (await failure_of(model)).reason == reason, reply
    server.replies = [saying("Whole")]
    assert (await ask(model))[1] == ["Whole"]


async def test_a_server_that_is_not_there_is_unreachable(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        failure = await failure_of(connect(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}"))
    assert failure.reason == "unreachable"
    assert "Check base_url" in failure.message


@pytest.mark.parametrize(
    "reply",
    [[], begun(HALF), [*begun(HALF), endless(b": alive\n\n")]],
    ids=["mute", "half", "alive"],
)
async def test_a_stall_is_a_passing_failure(server, connect, reply):
    server.replies = [reply]
    failure = await failure_of(connect(timeout="100ms"))
    assert failure.is_passing
    assert "sent nothing for 100ms" in failure.message


CALLS = delta(tool_calls=[{"function": {"name": "f"}}] * 100)
FLOODS = {
    "1,000,000 characters": delta(content="x" * 100_000),
    "256 tool calls": CALLS,
    "16 MiB in one event": b"x" * 2**20,
}


@pytest.mark.parametrize("limit", FLOODS)
async def test_an_endless_answer_is_refused(server, connect, limit):
    server.replies = [[STREAM_HEAD, endless(FLOODS[limit])]]
    failure = await failure_of(connect())
    assert failure.reason == "refused"
    assert f"more than {limit}" in failure.message
    await server.client_left.wait()


async def test_endless_reasoning_is_refused(server, connect, monkeypatch):
    monkeypatch.setattr(_events, "MAX_STREAM_BYTES", 2**20)
    server.replies = [[STREAM_HEAD, endless(delta(reasoning_content="x" * 100_000))]]
    assert "more than 1 MiB" in (await failure_of(connect())).message


async def test_an_endless_error_is_cut_short(server, connect):
    server.replies = [[STREAM_HEAD.replace(b"200", b"500"), endless(b"very " * 10_000)]]
    failure = await failure_of(connect())
    assert failure.reason == "server_error"
    assert len(failure.message) < 700


async def test_a_redirect_is_not_followed(server, connect):
    server.replies = [response(307, "", {"Location": f"{server.url}/elsewhere"}), saying("Hi")]
    assert "has moved" in (await failure_of(connect())).message
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "settings",
    [{"api_key": KEY}, {"headers": {"api-key": KEY}}, {"headers": {"authorization": f"Key {KEY}"}}],
    ids=["api_key", "header", "authorization"],
)
async def test_a_key_that_the_server_quotes_is_shown_nowhere(server, connect, caplog, settings):
    caplog.set_level(logging.DEBUG)
    model = connect(**settings)
    escaped = KEY.replace("/", "\\/")
    for reply in [
        response(401, error(f"Incorrect API key provided: {KEY}.")),
        response(401, error(f"Incorrect API key provided: {KEY[:3]}*******{KEY[-4:]}.")),
        response(500, f"{'x' * 490}{KEY}"),
        response(400, f'{{"header": "Bearer {escaped}", "short": "{KEY[:12]}..."}}'),
        stream(HALF, event(error(f"key={KEY}"))),
        stream(f"data: {KEY}\n\n".encode()),
    ]:
        server.replies = [reply]
        failure = await failure_of(model)
        assert "[key]" in failure.message
        assert failure.__context__ is None
        shown = f"{traceback.format_exception(failure)} {failure!r} {model!r} {caplog.text}"
        assert "Zq81" not in shown
        assert "yHn6" not in shown
        assert KEY in str(server.requests[-1].headers)


async def test_the_address_and_the_key_come_from_the_environment(server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", f"\ufeff{KEY}\r\n")
    server.replies = [saying("1"), saying("2")]
    model = connect(base_url=None)
    assert "127.0.0.1" in repr(model)

    await ask(model)
    await ask(connect(api_key=""))

    sent = [request.headers.get("authorization") for request in server.requests]
    assert sent == [f"Bearer {KEY}", None]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"base_url": "localhost:8080"}, "no HTTP address"),
        ({"base_url": ""}, "no HTTP address"),
        ({"base_url": f"http://me:{KEY}@localhost"}, "Invalid base_url"),
        ({"base_url": "http://me:Zq81@localhost"}, "would show in logs"),
        ({"base_url": f"http://localhost/v1?key={KEY}"}, "would show in logs"),
        ({"api_key": f"{KEY}\nmore"}, "not printable ASCII"),
        ({"api_key": KEY.encode()}, "must be a str"),
        ({"headers": {f"api-key: {KEY}": ""}}, "Invalid headers"),
        ({"headers": {"api-key": f"“{KEY}”"}}, "not printable ASCII"),
        ({"options": {"stream": False}}, '"stream" cannot be set'),
        ({"options": {"stop": {"a"}}}, "not JSON"),
        ({"timeout": 0}, "zero"),
    ],
)
def test_a_bad_setting_is_refused_without_being_quoted(settings, cause):
    with pytest.raises(InvalidOptionError, match=cause) as raised:
        OpenAIModel("small", **{"base_url": "http://localhost/v1", **settings})
    assert "Zq81" not in str(raised.value)


def test_a_missing_package_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(OutlastError, match=r'pip install "outlast\[openai\]"'):
        OpenAIModel("small", base_url="http://localhost/v1")
