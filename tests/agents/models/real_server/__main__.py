"""Checks OpenAIModel against llama-server, which it installs and starts."""

import argparse
import asyncio
import json
import signal
import socket
import sys
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

from outlast.agents import OpenAIModel
from tests.agents.models.real_server import llama
from tests.agents.models.real_server.scenes import (
    KEY,
    NAME,
    OPTIONS,
    SCENES,
    TRAFFIC_FORMAT,
    WRONG_KEY,
)
from tests.agents.models.server import HANG_UP, Server

MOST_REQUESTS_IN_A_SCENE = 5


async def play(scene, url):
    async with AsyncExitStack() as stack:

        def connect(**settings):
            usual = {"base_url": url, "api_key": KEY, "options": OPTIONS}
            model = OpenAIModel(NAME, **{**usual, **settings})
            stack.push_async_callback(model.close)
            return model

        await scene(connect)


async def record(scene, port):
    """Plays the scene through a relay, which keeps each response as it was on the wire."""
    exchanges = []

    async def relay(client):
        request = server.requests[-1]
        content = json.dumps(request.body).encode()
        headers = {**request.headers, "content-length": len(content), "connection": "close"}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(f"{request.line}\r\n{head}\r\n".encode() + content)
            raw = await reader.read()
        lines = [line.decode() for line in raw.splitlines(keepends=True)]
        exchanges.append({"request": request.body, "response": lines})
        client.write(raw)

    async with Server() as server:
        server.replies = [[relay, HANG_UP]] * MOST_REQUESTS_IN_A_SCENE
        await play(scene, server.url)
    return exchanges


async def check(port, is_recording):
    scenes = {}
    for scene in SCENES:
        await play(scene, f"http://127.0.0.1:{port}/v1")
        if is_recording:
            scenes[scene.__name__] = await record(scene, port)
        print("passed:", scene.__name__.replace("_", " "), flush=True)
    if is_recording:
        text = json.dumps({"version": TRAFFIC_FORMAT, "scenes": scenes}, indent=1)
        assert KEY not in text
        assert WRONG_KEY not in text
        (llama.HERE / "traffic.json").write_text(text + "\n")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, default=Path(".outlast/llama"), help="install here")
    parser.add_argument("--port", type=int, help="a free one by default")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--record", action="store_true", help="also rewrite traffic.json")
    mode.add_argument("--serve", action="store_true", help="only serve, until interrupted")
    given = parser.parse_args()
    home, port = given.home.absolute(), given.port or free_port()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the server is stopped too

    llama.install(home)
    with llama.serving(home, port) as process:
        if given.serve:
            url = f"http://127.0.0.1:{port}/v1"
            print(f'OpenAIModel("{NAME}", base_url="{url}", api_key="{KEY}")', flush=True)
            with suppress(KeyboardInterrupt):
                process.wait()
        else:
            asyncio.run(check(port, given.record))


main()
