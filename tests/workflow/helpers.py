"""Short ways to take one run, "r", through several deployments of its code."""

import contextlib
import inspect

import pytest

from outlast import Engine, RunBlockedError, Status
from tests.support.waiting import PATIENCE_S, until


def echo(value):
    return value


def fail(message="no"):
    raise ValueError(message)


@contextlib.asynccontextmanager
async def serving(url, body, **options):
    """An engine on which `body` is the workflow "shop"."""
    engine = Engine(url, **options)
    engine.register(body, name="shop")
    async with engine:
        yield engine


async def start(engine, input=None):
    return await engine.start("shop", input, id="r")


async def run(body, input=None):
    async with serving("memory://", body) as engine:
        return await (await start(engine, input)).result(PATIENCE_S)


async def suspended(engine, run_id="r"):
    result = await engine.wait_for_run(run_id, terminal=False, timeout=PATIENCE_S)
    assert result.status is Status.SUSPENDED, result


async def park(url, body, input=None):
    """Run `body` until it waits for the signal "go", and stop the worker."""
    async with serving(url, body) as engine:
        await start(engine, input)

        async def waits_for_go():
            info = await engine.get_run("r")
            assert info.status is not Status.BLOCKED, info.blocked_reason
            assert not info.status.terminal, info.error
            return any(wait.name == "go" for wait in info.waiting_for)

        await until(waits_for_go)


async def resume(url, body, payload=None):
    """Send "go" to a worker that has `body`, and give the run's result."""
    async with serving(url, body) as engine:
        await engine.signal("r", "go", payload)
        result = await engine.wait_for_run("r", timeout=PATIENCE_S)
    assert result.status is Status.COMPLETED, result
    return result.output


async def reason_for_blocking(body):
    with pytest.raises(RunBlockedError) as caught:
        await run(body)
    return str(caught.value)


async def reason_on_resuming(url, body):
    async with serving(url, body) as engine:
        await engine.signal("r", "go")
        result = await engine.wait_for_run("r", terminal=False, timeout=PATIENCE_S)
    assert result.status is Status.BLOCKED, result
    return result.error.message


def place(function, text):
    """The file and line at which a function's source has `text`, as messages give them."""
    lines, first = inspect.getsourcelines(function)
    offset = next(number for number, line in enumerate(lines) if text in line)
    return f"({function.__module__.rpartition('.')[2]}.py:{first + offset})"
