"""`outlast worker --health` answers probes, also while its loop or its database does not."""

import re
import socket

import httpx
import pytest

from outlast import SyncEngine
from tests.cli.support import GATED, finish, read_until
from tests.support.waiting import until

BLOCKING = """
import logging, threading
from outlast import Engine

async def block():
    logging.getLogger("shop").warning("about to block")
    threading.Event().wait()

@workflow
async def job(ctx):
    await ctx.step(block)

engine = Engine(workflows=[job], max_stall="1s")
"""


def serve(project, *args):
    worker = project.start("worker", *args, "--health", "0", bufsize=0)
    [base] = re.findall(r"(http://127\.0\.0\.1:\d+)/health", read_until(worker, "/health"))
    return worker, lambda path, method="GET": httpx.request(method, base + path, trust_env=False)


def verdicts(probe):
    health = probe("/health")
    return health.json()["state"], health.status_code, probe("/live").status_code


async def test_it_is_healthy_while_it_serves_and_alive_while_it_drains(project):
    project.write(GATED)
    worker, probe = serve(project, "app.py")
    read_until(worker, " serves ")
    assert probe("/health?from=test").json() == {"state": "ok", "ok": True, "alive": True}
    assert (probe("/live", "HEAD").status_code, probe("/").status_code) == (200, 404)
    with SyncEngine(work=False) as client:
        client.start("job")
    await until(lambda: "x2" in project.marks(), "the second step")
    worker.terminate()
    await until(lambda: verdicts(probe) == ("draining", 503, 200), "the drain")
    project.open_gate()
    done = finish(worker)
    assert (done.code, "GET" in done.err) == (0, False)


async def test_a_blocked_loop_fails_both_probes(project):
    project.write(BLOCKING)
    worker, probe = serve(project, "app.py:engine")
    read_until(worker, " serves ")
    with SyncEngine(work=False) as client:
        client.start("job", id="r")
    assert "[r] about to block" in read_until(worker, "about to block")
    await until(lambda: verdicts(probe) == ("stalled", 503, 503), "the stall")


def test_a_worker_that_waits_for_its_database_is_alive(project):
    project.write(GATED)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://127.0.0.1:{deaf.getsockname()[1]}/shop"
        worker, probe = serve(project, "app.py", "--url", url)
        read_until(worker, "Waiting for the database")
        assert verdicts(probe) == ("starting", 503, 200)


@pytest.mark.parametrize("address", ["http", "70000", ":", "a:b:80", "taken"])
def test_an_address_that_cannot_be_used_is_refused(project, address):
    project.write(GATED)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        given = str(taken.getsockname()[1]) if address == "taken" else address
        project.outlast("worker", "app.py", "--health", given).assert_refused(2, "--health")
    assert list(project.files()) == ["app.py"]
