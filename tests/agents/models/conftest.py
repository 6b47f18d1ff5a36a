import os
import ssl
from contextlib import AsyncExitStack

import pytest

from outlast.agents import OpenAIModel
from tests.agents.models.server import Server


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "OUTLAST_RECORD")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # No test here uses TLS, and each client would spend most of a test on loading certificates.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)


@pytest.fixture
async def server():
    async with Server() as server:
        yield server


@pytest.fixture
async def connect(server):
    """Makes models that talk to `server`."""
    async with AsyncExitStack() as stack:

        def connect(name="small", **settings):
            model = OpenAIModel(name, **{"base_url": server.url, **settings})
            stack.push_async_callback(model.close)
            return model

        yield connect
