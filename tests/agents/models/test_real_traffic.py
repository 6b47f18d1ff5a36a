"""OpenAIModel reads what a real llama-server sent, and sends what that server accepted."""

import json
from functools import partial
from pathlib import Path

import pytest

from tests.agents.models.real_server.scenes import KEY, NAME, OPTIONS, SCENES, TRAFFIC_FORMAT
from tests.agents.models.server import HANG_UP

TRAFFIC = json.loads((Path(__file__).parent / "real_server/traffic.json").read_bytes())


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.__name__)
async def test_recorded_traffic_replays(scene, server, connect):
    assert TRAFFIC["version"] == TRAFFIC_FORMAT
    exchanges = TRAFFIC["scenes"][scene.__name__]
    server.replies = [["".join(each["response"]).encode(), HANG_UP] for each in exchanges]

    await scene(partial(connect, NAME, api_key=KEY, options=OPTIONS))

    sent = [request.body for request in server.requests]
    assert sent == [each["request"] for each in exchanges], "Run: make real-model ARGS=--record"
