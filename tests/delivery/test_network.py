"""`SimulatedNetwork`, as a user puts it between a client and a server."""

import asyncio

import httpx
import pytest

from outlast import InvalidOptionError
from outlast.outbox import Outbox
from outlast.testing import SimulatedNetwork
from tests.outbox.support import in_virtual_time


class Server:
    def __init__(self):
        self.arrivals = []

    def __call__(self, request):
        self.arrivals.append(asyncio.get_running_loop().time())
        return httpx.Response(201, content=request.content)


def client_on(network):
    return httpx.AsyncClient(transport=network, base_url="http://localhost")


async def outcome_of(sending):
    try:
        return (await sending).status_code
    except httpx.TransportError as error:
        return type(error)


@pytest.mark.parametrize(
    ("fate", "heard", "heard_at", "arrivals"),
    [
        ("delivered", 201, 0, [0]),
        ("request_lost", httpx.ConnectError, 0, []),
        ("answer_lost", httpx.ReadError, 0, [0]),
        ("doubled", 201, 0, [0, 0]),
        ("echoed", 201, 0, [0, 5]),
        ("late", httpx.ReadTimeout, 0, [5]),
        ("slow", 201, 5, [5]),
        ("error_before", 503, 0, []),
        ("error_after", 502, 0, [0]),
    ],
)
@in_virtual_time
async def test_each_fate(fate, heard, heard_at, arrivals):
    network = SimulatedNetwork(server := Server(), delay="5s")
    network.plan(fate)
    async with client_on(network) as client:
        assert await outcome_of(client.post("/")) == heard
        assert asyncio.get_running_loop().time() == heard_at
    assert (server.arrivals, network.fates) == (arrivals, [fate])


async def test_every_copy_is_the_whole_request():
    seen = []

    async def handler(request):
        seen.append((request.method, str(request.url), request.headers["x-a"], request.content))
        return httpx.Response(200, json=1, headers={"x-b": "2"})

    async def stream():
        yield b"in "
        yield b"parts"

    network = SimulatedNetwork(handler)
    network.plan("doubled")
    answer = await client_on(network).put("/a%2Fb?c=%20", headers={"x-a": "1"}, content=stream())
    assert (answer.json(), answer.headers["x-b"]) == (1, "2")
    assert seen == [("PUT", "http://localhost/a%2Fb?c=%20", "1", b"in parts")] * 2


@in_virtual_time
async def test_a_server_goes_on_when_its_client_gives_up():
    network = SimulatedNetwork(server := Server(), delay=5)
    network.plan("slow")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client_on(network).post("/"), 1)
    await network.settle()
    assert server.arrivals == [5]


@in_virtual_time
async def test_a_seed_repeats_its_faults_and_an_outbox_gets_through_once_they_end():
    async def fates_under(seed):
        network = SimulatedNetwork(Server(), fault_rate=1, seed=seed)
        async with client_on(network) as client, Outbox("memory://", client=client) as outbox:
            for number in range(10):
                await outbox.write("POST", "/", json=number)
            assert not (await outbox.flush()).done
            network.plan("request_lost")
            network.heal()
            assert (await outbox.flush(force=True)).done
        return network.fates

    fates = await fates_under(1)
    assert ("delivered" not in fates[:10], set(fates[10:])) == (True, {"delivered"})
    assert fates == await fates_under(1) != await fates_under(2)


async def never_answers(scope, receive, send):
    pass


@pytest.mark.parametrize(
    ("server", "phrase"),
    [(lambda _: 1 / 0, "division"), (lambda _: 201, "httpx.Response"), (never_answers, "whole")],
)
async def test_a_server_that_fails_answers_500_and_its_error_is_kept(server, phrase):
    network = SimulatedNetwork(server)
    assert (await client_on(network).post("/")).status_code == 500
    [error] = network.errors
    assert phrase in str(error)


def test_mistakes_are_explained():
    for phrase, mistake in {
        "an ASGI app": lambda: SimulatedNetwork(lambda environ, start_response: []),
        "0 to 1": lambda: SimulatedNetwork(Server(), fault_rate=30),
        "whole number": lambda: SimulatedNetwork(Server(), seed=None),
        "answer_lost": lambda: SimulatedNetwork(Server()).plan("lost"),
    }.items():
        with pytest.raises(InvalidOptionError, match=phrase):
            mistake()
