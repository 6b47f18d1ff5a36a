"""A digest of the files that changed in a folder, each weekday at nine in Paris.

    python examples/digest.py                   # the next times, and one digest now
    outlast worker examples/digest.py           # on schedule, until Ctrl-C

The folder is `$DIGEST_FOLDER`, or the current one. `send` only prints: put your mailer there.
Start as many workers as you like, and each morning still has one digest.
"""

import asyncio
import contextlib
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from outlast import Context, Cron, Engine, workflow

# Each digest covers its own span, so those of an outage are all made up for, in order.
MORNINGS = Cron("0 9 * * MON-FRI", tz="Europe/Paris", overlap="queue", missed="all")
FILES_NAMED = 20


def changed_files(since: datetime, until: datetime) -> list[str]:
    folder, changed = Path(os.environ.get("DIGEST_FOLDER", ".")), []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has just gone, or is a broken link
            if since.timestamp() <= path.stat().st_mtime < until.timestamp():
                changed.append(path.name)
    return sorted(changed)


def send(subject: str, files: list[str]) -> None:
    print(subject, *(f"  {name!r}" for name in files), sep="\n", flush=True)


def morning_before(tick: datetime) -> datetime:
    mornings = MORNINGS.upcoming(7, after=tick - timedelta(days=7))
    return max(each for each in mornings if each < tick)


@workflow(schedule=MORNINGS, tags=["mail"])
async def digest(ctx: Context, tick: datetime) -> int:
    # From the tick and not from ctx.now(), so that a late run covers the same span.
    files = await ctx.step(changed_files, morning_before(tick), tick, attempts=3)
    if files:
        subject = f"{tick:%Y-%m-%d}: {len(files)} changed"
        await ctx.step(send, subject, files[:FILES_NAMED], attempts=5)
    return len(files)


async def main() -> None:
    for each in MORNINGS.upcoming(3):
        print(f"next: {each:%a %Y-%m-%d %H:%M %z}")
    async with Engine("memory://", workflows=[digest]) as engine:
        if not await engine.run(digest, datetime.now(UTC)):
            print("Nothing has changed since the last morning.")


if __name__ == "__main__":
    asyncio.run(main())
