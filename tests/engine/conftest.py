import asyncio
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support import forking
from tests.support.engines import Clock
from tests.support.every_commit import FAULTS, fail_each_commit
from tests.support.faulty_store import FaultyStore
from tests.support.worker_program import open_gate


@pytest.fixture
def url(url_of_each_store):
    return url_of_each_store


@pytest.fixture
def path(url):
    """The file behind `url`. A test that takes it runs on SQLite alone."""
    return Path(url.removeprefix("sqlite:///"))


@pytest.fixture
def store(url):
    store = FaultyStore(url)
    yield store
    store.close()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def timed_store(url, clock):
    """A store whose time is `clock`."""
    store = FaultyStore(url, clock=clock)
    yield store
    store.close()


@pytest.fixture(params=FAULTS, ids="-".join)
def at_every_commit(request):
    """`await at_every_commit(scenario, *workflows)`, for each kind of fault and of store."""
    backend, fault = request.param
    url = "memory://" if backend == "memory" else request.getfixturevalue(f"{backend}_url")
    return partial(fail_each_commit, url, fault)


@pytest.fixture
def start_worker(url, tmp_path, pytestconfig):
    """Starts a process that serves the workflows of `worker_program`. Its `log` is a path."""
    processes = []

    async def start(**options):
        log = tmp_path / f"worker-{len(processes)}.log"
        with log.open("w") as errors:
            process = forking.Popen(
                [sys.executable, "-m", "tests.support.worker_program", url, json.dumps(options)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=pytestconfig.rootpath,
            )
        process.log = log
        processes.append(process)
        assert await asyncio.to_thread(process.stdout.readline), log.read_text()
        return process

    yield start
    open_gate(tmp_path)
    for process in processes:
        with process:
            process.kill()
