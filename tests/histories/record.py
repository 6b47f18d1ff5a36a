"""Records the histories that this Python lacks: python -m tests.histories.record

Those that exist are never replaced. They stand for runs in users' databases.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from outlast import Engine
from outlast.testing import create_test_engine
from tests.histories.races import COURSES
from tests.histories.stories import STORIES

HERE = Path(__file__).parent


def without_local_paths(text):
    for folder in (HERE.parents[1], sys.prefix, sys.base_prefix):
        text = text.replace(json.dumps(f"{folder}{os.sep}")[1:-1], "")
    return text


def write(path, history):
    path.write_text(without_local_paths(history.to_json()), encoding="utf-8")
    print("recorded", path.relative_to(HERE))


async def record(folder):
    folder.mkdir(exist_ok=True)
    async with Engine("memory://", workflows=COURSES) as engine:
        for workflow in COURSES:
            if not (path := folder / f"{workflow.name}.json").exists():
                await engine.run(workflow, id=workflow.name)
                write(path, await engine.get_history(workflow.name))
    for workflow, script in STORIES.items():
        if not (path := folder / f"{workflow.name}.json").exists():
            async with create_test_engine() as t:
                write(path, await t.engine.get_history(await script(t, workflow)))


if __name__ == "__main__":
    asyncio.run(record(HERE / f"python{sys.version_info.major}.{sys.version_info.minor}"))
