"""The kit under each way of running tests, in processes of their own."""

import os
import subprocess
import sys
import textwrap
from functools import partial

import pytest

from tests.support import forking

SHOP = """
from outlast import Context, workflow

def charge(total: int) -> int:
    return total

@workflow
async def checkout(ctx: Context, total: int) -> int:
    await ctx.sleep("1 day")
    return await ctx.step(charge, total)
"""

WITH_THE_FIXTURE = """
import uuid
import pytest
from outlast import workflow
from outlast.testing import TestEngine
from shop import charge, checkout

{mark}
@pytest.mark.parametrize("total", [1, 2])
async def test_passes(outlast_engine: TestEngine, total):
    await outlast_engine.run(checkout, total, id="o1")
    assert (await outlast_engine.finish("o1")).output == total

class TestInAClass:
    @pytest.fixture
    def stubbed(self, outlast_engine):
        outlast_engine.stub(charge, lambda total: 7)
        return outlast_engine

    {mark}
    async def test_fails(self, stubbed):
        await stubbed.run(checkout, 1, id="o1")
        assert (await stubbed.finish("o1")).output == 1

{mark}
async def test_fails_its_last_check(outlast_engine):
    @workflow
    async def careless(ctx):
        return uuid.uuid4()

    await outlast_engine.engine.run(careless)
"""

SCENARIO = """
import sys
from outlast.testing import *
from shop import checkout

async def scenario(expected):
    async with create_test_engine() as t:
        await t.run(checkout, 7, id="o1")
        await t.finish("o1")
        await assert_output(t.store, "o1", expected)
    assert not {"pytest", "_pytest", "pluggy"} & set(sys.modules)
"""


ORDINARY = partial(subprocess.run, text=True)


@pytest.fixture
def python(tmp_path):
    def run(*arguments, forked=False, **files):
        for name, text in {"shop": SHOP, **files}.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        start = partial(forking.run, preload=["pytest"]) if forked else ORDINARY
        return start(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ).stdout

    return run


PYTEST = ["-m", "pytest", "-q", "-W", "error", "-p", "no:hypothesispytest", "-p", "no:xdist"]
ASYNCIO = ["-p", "no:anyio", "-o", "asyncio_default_fixture_loop_scope=function"]
SETUPS = {
    "no async plugin": (["-p", "no:asyncio", "-p", "no:anyio"], ""),
    "strict, unmarked": (ASYNCIO, ""),
    "strict, marked": (ASYNCIO, "@pytest.mark.asyncio"),
    "auto": ([*ASYNCIO, "--asyncio-mode=auto"], ""),
    "anyio": (["-p", "no:asyncio"], "@pytest.mark.anyio"),
}


@pytest.mark.parametrize(("options", "mark"), SETUPS.values(), ids=SETUPS)
def test_fixture_works_and_a_failure_prints_the_timeline(python, options, mark):
    if "anyio" in mark:
        pytest.importorskip("anyio")
    output = python(*PYTEST, *options, forked=True, test_shop=WITH_THE_FIXTURE.format(mark=mark))
    assert "2 failed, 2 passed" in output, output
    assert "error" not in output.splitlines()[-1]
    assert 'Timeline of run "o1" (checkout), now completed' in output
    assert "step 2 charge returned 7" in output
    assert "its replay differs" in output
    assert "contextlib.py" not in output


@pytest.fixture
async def started(outlast_engine):
    from outlast import workflow

    @workflow
    async def waiting(ctx):
        return await ctx.wait_for_signal("go")

    return await outlast_engine.run(waiting)


async def test_async_fixture_can_start_a_run_for_the_test(started, outlast_engine):
    assert (await outlast_engine.signal(started.run_id, "go", 1)).output == 1


def test_unrelated_tests_notice_nothing(python):
    unrelated = """
        import sys

        def test_little_is_imported():
            assert "outlast.testing.pytest_plugin" in sys.modules
            assert not {"pydantic", "ctypes", "outlast.testing._test_engine"} & set(sys.modules)

        async def test_async_tests_are_still_nobodys():
            pass
    """
    output = python(*PYTEST, "-p", "no:asyncio", "-p", "no:anyio", test_other=unrelated)
    assert "async def functions are not natively supported" in output
    assert "1 passed" in output, output


def test_kit_works_under_unittest(python):
    cases = """
import unittest

class Checkout(unittest.IsolatedAsyncioTestCase):
    async def test_passes(self):
        await scenario(7)

    async def test_fails(self):
        await scenario(8)
"""
    output = python("-W", "error", "-m", "unittest", test_shop=SCENARIO + cases)
    assert "Ran 2 tests" in output
    assert "FAILED (failures=1)" in output, output
    assert "step 2 charge returned 7" in output


def test_kit_works_in_a_script_and_imports_no_runner(python):
    script = """
import asyncio
asyncio.run(scenario(7))
assert "unittest" not in sys.modules
print("passed")
asyncio.run(scenario(8))
"""
    output = python("-W", "error", "script.py", script=SCENARIO + script)
    assert "passed\n" in output, output
    assert "expected: 8\n  actual:   7\nTimeline of run" in output


def test_silent_sync_handler_does_not_keep_the_process_alive(python):
    script = """
        import asyncio, threading
        from outlast import workflow
        from outlast.testing import create_test_engine

        @workflow
        async def ship(ctx):
            await ctx.remote_step("label")

        async def main():
            async with create_test_engine() as t:
                t.transport.handle("label", lambda: threading.Event().wait())
                print((await t.run(ship)).status)

        asyncio.run(main())
    """
    assert python("script.py", script=script) == "suspended\n"
