"""Imports each public name, tries each optional part, and prints what each said, as JSON."""

import asyncio
import importlib
import json

import outlast
from outlast import MissingExtraError

# Nothing connects to these: making a backend does no I/O.
POSTGRES, REDIS = "postgresql://127.0.0.1/unused", "redis://127.0.0.1/0"


def named(path):
    module, _, name = f"outlast.{path}".rpartition(".")
    return getattr(importlib.import_module(module), name)


async def write_to_an_outbox():
    async with named("outbox.Outbox")("memory://") as outbox:
        await outbox.write("POST", "https://api.example/notes", json={})  # and never sent


PARTS = {
    "postgres store": lambda: named("stores.PostgresStore")(POSTGRES),
    "postgres blobs": lambda: named("blobs.PostgresBlobStore")(POSTGRES),
    "postgres idempotency": lambda: named("idempotency.PostgresIdempotencyStore")(POSTGRES),
    "redis transport": lambda: named("transports.RedisTransport")(REDIS),
    "redis admission": lambda: named("admission.RedisAdmission")(REDIS),
    "http outbox": lambda: asyncio.run(write_to_an_outbox()),
    "http network": lambda: named("testing.SimulatedNetwork")(lambda request: None),
    "openai model": lambda: named("agents.OpenAIModel")("model", api_key="unused"),
    "dashboard app": lambda: named("dashboard.Dashboard")(outlast.Engine("memory://")),
}


def outcome(part):
    try:
        part()
    except MissingExtraError as error:
        return str(error)
    return "works"


for package in ("outlast", "outlast.testing", "outlast.agents", "outlast.outbox"):
    exec(f"from {package} import *", {})
print(json.dumps({name: outcome(part) for name, part in PARTS.items()}))
