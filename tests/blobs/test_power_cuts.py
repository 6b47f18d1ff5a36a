"""What a blob store has acknowledged survives a power cut, and no blob is ever partly there."""

import asyncio
import os
import random

import pytest

from outlast.blobs import FileBlobStore, SqliteBlobStore
from outlast.testing import SimulationFailure, cut_power_everywhere
from tests.support.soak import SOAK
from tests.testing.power.tools import scratch_in_memory

STORES = {
    "file": lambda directory: FileBlobStore(directory / "not/yet/there"),
    "sqlite": lambda directory: SqliteBlobStore(directory / "blobs.db"),
}
# What each key holds, change by change. None is absent.
LIVES = {
    "Replaced/é": [None, random.Random(1).randbytes(5000), b"shorter"],
    "deleted": [None, b"", None],
}


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    with scratch_in_memory(monkeypatch):
        yield


def cut_power(new_store):
    async def workload(directory, ack):
        async def live(key):
            for value in LIVES[key][1:]:
                await (store.delete(key) if value is None else store.write(key, value))
                ack(key)

        async with new_store(directory) as store:
            await asyncio.gather(*map(live, LIVES))

    async def check(directory, acked):
        async with new_store(directory) as store:
            for key, values in LIVES.items():
                done = acked.count(key)
                assert await store.read(key) in values[done : done + 2]
            await store.write("afterwards", b"still works")
            assert await store.read("afterwards") == b"still works"

    return cut_power_everywhere(workload, check, states_per_point=12 * SOAK)


@pytest.mark.parametrize("kind", STORES)
def test_acknowledged_writes_and_deletes_survive(kind):
    report = cut_power(STORES[kind])
    assert len(report.acked) == 4
    assert [note for note in report.unseen if "-shm" not in note] == []


def test_a_file_store_whose_syncs_do_nothing_is_caught(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    with pytest.raises(SimulationFailure, match="<- LOST"):
        cut_power(STORES["file"])
