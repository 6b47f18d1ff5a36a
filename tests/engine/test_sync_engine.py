"""`SyncEngine`, from threads and across forks."""

import asyncio
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from outlast import (
    EngineClosedError,
    RunNotFoundError,
    StoreError,
    SyncEngine,
    WaitTimeoutError,
    workflow,
)
from tests.support.engines import doubling, listening
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    asyncio.run(until(lambda: set(threading.enumerate()) <= before, "the threads to end"))


def test_it_offers_the_engine_with_blocking_calls(url):
    with SyncEngine(url, workflows=[doubling]) as engine:
        engine.register(listening)
        run = engine.start(listening, id="x")
        assert engine.wait_for_run("x", terminal=False).status == run.status() == "suspended"
        run.signal("go", "now")
        assert run.result() == engine.get_run("x").output == "now"
        assert engine.run(doubling, 2, id="y") == 4
        assert [step.name for step in engine.get_history("y").steps()] == ["double"]
        assert [run.id for run in engine.list_runs()] == ["y", "x"]
        assert engine.drain() is True


def test_many_threads_may_make_the_first_call(url):
    engine = SyncEngine(url, workflows=[doubling])
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda number: engine.run(doubling, number), range(40)))
    engine.close()
    assert outputs == list(range(0, 80, 2))


def test_errors_arrive_as_themselves(url):
    @workflow
    async def failing(ctx):
        raise KeyError("tea")

    with SyncEngine(url, workflows=[failing, listening]) as engine:
        with pytest.raises(KeyError, match="tea"):
            engine.run(failing)
        with pytest.raises(WaitTimeoutError):
            engine.start(listening).result(timeout=0)
        with pytest.raises(RunNotFoundError):
            engine.signal("nope", "go")


def test_a_failed_open_can_be_tried_again(tmp_path):
    engine = SyncEngine(tmp_path / "new" / "runs.db")
    with pytest.raises(StoreError, match="does not exist"):
        engine.open()
    (tmp_path / "new").mkdir()
    with engine:
        assert engine.list_runs() == []


def test_once_closed_it_stays_closed_until_it_is_opened(url):
    with SyncEngine(url, workflows=[doubling]) as engine:
        run = engine.start(doubling, 1)
    with pytest.raises(EngineClosedError, match="open"):
        run.result()
    with engine:
        assert run.result() == 2


def test_threads_that_call_or_close_while_it_closes_get_a_clear_answer(url):
    def call_until_closed(engine, started):
        started.wait()
        with pytest.raises((EngineClosedError, StoreError)):  # noqa: PT012
            while True:
                engine.list_runs()

    def close(engine, started):
        started.wait()
        engine.close()

    for _ in range(10):
        engine, started = SyncEngine(url), threading.Barrier(7)
        engine.open()
        with ThreadPoolExecutor(7) as pool:
            jobs = [
                pool.submit(job, engine, started) for job in [call_until_closed] * 4 + [close] * 3
            ]
        for job in jobs:
            job.result()


def test_a_sync_step_may_call_it_and_an_async_step_is_told_not_to(url):
    def on_a_thread():
        return engine.run(doubling, 2)

    async def on_the_loop():
        for call in (engine.list_runs, engine.close):
            with pytest.raises(EngineClosedError, match="from a sync step"):
                call()

    @workflow
    async def job(ctx):
        await ctx.step(on_the_loop)
        return await ctx.step(on_a_thread)

    with SyncEngine(url, workflows=[job, doubling]) as engine:
        assert engine.run(job) == 4


def run_script(script, url, pytestconfig):
    start = f"""
        import os, outlast
        from tests.support.engines import doubling
        engine = outlast.SyncEngine({url!r}, workflows=[doubling])
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_it_may_be_forked_before_its_first_call_and_says_so_after(url, pytestconfig):
    script = """
        def in_a_child():
            if os.fork() == 0:
                try:
                    print(engine.run(doubling, 1), flush=True)
                except outlast.EngineClosedError as error:
                    print(error, flush=True)
                engine.close()
                os._exit(0)
            assert os.wait()[1] == 0

        in_a_child()
        engine.open()
        in_a_child()
        print(engine.run(doubling, 2))  # and exits without closing it
    """
    before, after, parent = run_script(script, url, pytestconfig)
    assert (before, parent) == ("2", "4")
    assert "Open it after the fork" in after
