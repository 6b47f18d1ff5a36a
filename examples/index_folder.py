"""Indexes a folder: totals, and the groups of files that have the same content.

    outlast run examples/index_folder.py:index_folder --input '"/some/folder"'
    python examples/index_folder.py /some/folder

Without a folder it indexes Python's standard library. Stop it however you like, and give the same
command again: what has been read is not read twice.
"""

import asyncio
import hashlib
import json
import os
import stat
import sys
import sysconfig
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from outlast import Context, Engine, workflow

# A recorded value may take 16 MiB. These keep every one below that, in a folder of any size.
PAGE_CHARS = 1_000_000
GROUPS_SHOWN = 100
PATHS_SHOWN = 20

FILES_PER_STEP = 25
STEPS_AT_ONCE = 8


class Content(NamedTuple):
    size: int
    sha256: str


@dataclass
class Duplicates:
    size: int
    copies: int
    paths: list[str]


@dataclass
class Index:
    folder: str
    files: int
    bytes: int
    unreadable: int
    checksum: str  # of every path and its content
    duplicate_groups: int
    wasted_bytes: int
    duplicates: list[Duplicates]  # those that waste most


@workflow
async def index_folder(ctx: Context, folder: str | None = None) -> Index:
    # Only steps look at the disk, so the body takes the same course when it is replayed.
    root = await ctx.step(find_folder, folder)
    ignored = ["site-packages", "__pycache__"] if folder is None else []
    slots = asyncio.Semaphore(STEPS_AT_ONCE)

    async def read(paths: list[str]) -> dict[str, Content | None]:
        async with slots:
            return await ctx.step(hash_files, root, paths)

    contents: dict[str, Content | None] = {}
    last = ""
    while page := await ctx.step(list_files, root, last, ignored):
        batches = [page[i : i + FILES_PER_STEP] for i in range(0, len(page), FILES_PER_STEP)]
        for hashed in await asyncio.gather(*map(read, batches)):
            contents.update(hashed)
        last = page[-1]
    return summarise(root, contents)


def find_folder(folder: str | None) -> str:
    root = Path(sysconfig.get_path("stdlib") if folder is None else folder).expanduser().resolve()
    os.scandir(root).close()  # fails the run, with the cause, unless this is a readable folder
    return str(root)


def list_files(root: str, after: str, ignored: list[str]) -> list[str]:
    """The next page of paths."""
    page, chars = [], 0
    for path in walk(root, Path(after).parts, ignored):
        page.append(path)
        if (chars := chars + len(path)) > PAGE_CHARS:
            break
    return page


def walk(root: str, after: tuple[str, ...], ignored: list[str]) -> Iterator[str]:
    """The regular files that come after a path, in order, and the folders that cannot be read."""
    pending: list[tuple[tuple[str, ...], bool]] = [((), True)]
    while pending:
        parts, is_folder = pending.pop()
        entries = scan(Path(root, *parts)) if is_folder else None
        if entries is not None:
            for name in sorted(entries, reverse=True):
                if name not in ignored and (*parts, name) >= after[: len(parts) + 1]:
                    pending.append(((*parts, name), entries[name]))
        elif parts > after:
            yield "/".join(parts)


def scan(folder: Path) -> dict[str, bool] | None:
    """Names, and whether each is a folder. Links, pipes, sockets and devices are left out."""
    try:
        with os.scandir(folder) as entries:
            found = {
                entry.name: entry.is_dir()
                for entry in entries
                if not entry.is_symlink() and (entry.is_file() or entry.is_dir())
            }
    except OSError:
        return None
    # A SQLite database in use may be this engine's own. To open and close one of its files would
    # drop every POSIX lock that this process holds on it.
    for database in [name.removesuffix("-wal") for name in found if name.endswith("-wal")]:
        if database in found:
            for ending in ("", "-wal", "-shm", "-workers"):
                found.pop(database + ending, None)
    return found


def hash_files(root: str, paths: list[str]) -> dict[str, Content | None]:
    return {path: hash_file(Path(root, path)) for path in paths}


def hash_file(path: Path) -> Content | None:
    """None if it cannot be read, or has gone or become something else since it was listed."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return None
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
            return Content(file.tell(), digest.hexdigest())
    except OSError:
        return None


def summarise(root: str, contents: dict[str, Content | None]) -> Index:
    paths_with: defaultdict[Content, list[str]] = defaultdict(list)
    for path, content in contents.items():
        if content is not None:
            paths_with[content].append(path)
    groups = [
        Duplicates(content.size, len(paths), paths[:PATHS_SHOWN])
        for content, paths in paths_with.items()
        if len(paths) > 1 and content.size > 0
    ]
    groups.sort(key=lambda group: group.size * (group.copies - 1), reverse=True)
    files = sum(map(len, paths_with.values()))
    return Index(
        folder=root,
        files=files,
        bytes=sum(content.size * len(paths) for content, paths in paths_with.items()),
        unreadable=len(contents) - files,
        checksum=hashlib.sha256(json.dumps(contents).encode()).hexdigest(),
        duplicate_groups=len(groups),
        wasted_bytes=sum(group.size * (group.copies - 1) for group in groups),
        duplicates=groups[:GROUPS_SHOWN],
    )


async def main(folder: str | None) -> Index:
    async with Engine(work=False) as client:
        runs = await client.list_runs(workflow=index_folder.name, status=["pending", "running"])
        same = [run.id for run in runs if (await client.get_run(run.id)).input == folder]
    run_id = same[0] if same else uuid.uuid4().hex
    async with Engine(workflows=[index_folder], only_runs=[run_id]) as engine:
        return await engine.run(index_folder, folder, id=run_id)


if __name__ == "__main__":
    try:
        index = asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else None))
    except OSError as error:
        sys.exit(f"Cannot index the folder: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command again to resume.")
    print(json.dumps(asdict(index), indent=2))
