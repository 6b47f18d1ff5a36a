"""Fills the disk under an engine, makes room again, and asserts that nothing was harmed.

It is a program, since a limit on file sizes holds for a whole process. Its arguments are a folder,
and "limit" to set such a limit or "fill" if the folder is on a small disk of its own.
"""

import asyncio
import contextlib
import resource
import sys
from pathlib import Path

import pytest

from outlast import Engine, StoreFullError, workflow
from tests.support.engines import listening, reaches, sql, steps_of

LARGE = "x" * 1_000_000


@contextlib.contextmanager
def limit(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    largest = max(file.stat().st_size for file in folder.iterdir())
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def fill(folder):
    with (folder / "ballast").open("wb", buffering=0) as ballast, contextlib.suppress(OSError):
        for _ in range(4096):
            ballast.write(bytes(4096))
    yield
    (folder / "ballast").unlink()


async def main(folder, no_room):
    path, calls, begun, disk_is_full = folder / "runs.db", [], asyncio.Event(), asyncio.Event()

    async def fetch():
        calls.append(1)
        begun.set()
        await disk_is_full.wait()
        return LARGE

    @workflow
    async def job(ctx, text: str):
        return len(await ctx.step(fetch))

    async with Engine(path, workflows=[job, listening]) as engine:
        waiting = await engine.start(listening, id="waiting")
        working = await engine.start(job, "", id="working")
        await begun.wait()
        with no_room(folder):
            disk_is_full.set()
            for write in (
                working.result,
                lambda: engine.start(job, LARGE),
                lambda: waiting.signal("go", LARGE),
            ):
                with pytest.raises(StoreFullError, match=r"runs\.db.*Free some space"):
                    await write()
            assert [run.id for run in await engine.list_runs()] == ["working", "waiting"]
            assert await steps_of(engine, "working") == [("fetch", "started")]

        await waiting.signal("go", "small")
        assert await waiting.result() == "small"
        assert (await reaches(engine, "working", "completed")).output == len(LARGE)
    assert calls == [1]
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    print("unharmed")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), {"limit": limit, "fill": fill}[sys.argv[2]]))
