"""Replays every committed history, with the core alone: python -m tests.histories.replay"""

import asyncio
from pathlib import Path

from outlast.testing import assert_replayable, parse_run_history
from tests.histories.races import COURSES
from tests.histories.stories import STORIES

HERE = Path(__file__).parent


async def replay():
    workflows = {each.name: each for each in [*COURSES, *STORIES]}
    for path in sorted(HERE.glob("python*/*.json")):
        print(path.relative_to(HERE).as_posix())
        await assert_replayable(workflows[path.stem], parse_run_history(path.read_bytes()))


if __name__ == "__main__":
    asyncio.run(replay())
