"""Makes the folder of stored data for this version: python -m tests.releases.make

One that exists is never replaced. It stands for what users of that version have on their disks.
"""

import asyncio
import contextlib
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from outlast.blobs import FileBlobStore, PostgresBlobStore, SqliteBlobStore
from outlast.idempotency import PostgresIdempotencyStore, SqliteIdempotencyStore
from outlast.stores import PostgresStore, SqliteStore
from outlast.testing import MutableClock
from tests.histories.record import without_local_paths
from tests.packaging.lowest import PROJECT
from tests.releases import contents, scenes, shop
from tests.support.engines import sql
from tests.support.servers import PostgresServer, _program


def copy_database(source, target):
    """As it is at this moment, in one file with no free pages."""
    with (
        contextlib.closing(sqlite3.connect(source)) as original,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        original.backup(copy)
        copy.execute("VACUUM")


async def on_sqlite(scratch, folder):
    clock = MutableClock(shop.MADE_AT)
    with contextlib.closing(SqliteStore(scratch / "runs.db", clock=clock.now)) as store:
        async with (
            FileBlobStore(scratch / "blobs") as blobs,
            scenes.runs_under_way(scratch / "runs.db", store, blobs, clock) as engine,
        ):
            copy_database(scratch / "runs.db", folder / "runs.db")
            shutil.copytree(scratch / "blobs", folder / "blobs")
            history = await engine.get_history("ended-saga")
            (folder / "history.json").write_bytes(history.to_json().encode())

    async with SqliteBlobStore(scratch / "blobs.db") as blobs:
        await blobs.write("large", shop.LARGE.encode())
    copy_database(scratch / "blobs.db", folder / "blobs.db")

    records = SqliteIdempotencyStore(scratch / "requests.db", clock=clock.now)
    with contextlib.closing(records):
        async with scenes.requests_under_way(records):
            copy_database(scratch / "requests.db", folder / "requests.db")

    async with scenes.items_under_way(scratch / "outbox.db", clock):
        copy_database(scratch / "outbox.db", folder / "outbox.db")


async def on_postgres(server_url, folder):
    clock, url = MutableClock(shop.MADE_AT), contents.url_of(server_url, contents.SCHEMA)
    sql(url, f"CREATE SCHEMA {contents.SCHEMA}")
    with (
        contextlib.closing(PostgresStore(url, clock=clock.now)) as store,
        contextlib.closing(PostgresIdempotencyStore(url, clock=clock.now)) as records,
    ):
        async with (
            PostgresBlobStore(url) as blobs,
            scenes.runs_under_way(url, store, blobs, clock),
            scenes.requests_under_way(records),
        ):
            options = ["--inserts", "--no-owner", "--no-privileges", f"--schema={contents.SCHEMA}"]
            options.append("--no-unlogged-table-data")  # which tells when the server started
            dump = subprocess.check_output([_program("pg_dump"), *options, server_url])
    # Comments name the server's build, and only psql knows the lines with a backslash.
    dump = re.sub(rb"(?m)^(--( .*)?|\\(un)?restrict .*)\n+", b"", dump)
    (folder / "postgres.sql").write_bytes(dump)


def relative_tracebacks():
    original = traceback.StackSummary.format_frame_summary
    return mock.patch.object(
        traceback.StackSummary,
        "format_frame_summary",
        lambda *args, **options: without_local_paths(original(*args, **options)),
    )


def make(target):
    if target.exists():
        sys.exit(
            f"{target} exists, and a released version's data is never made again. For a new "
            "release, raise the version in pyproject.toml first."
        )
    with tempfile.TemporaryDirectory() as name, PostgresServer() as server, relative_tracebacks():
        scratch = Path(name)
        (folder := scratch / "release").mkdir()
        asyncio.run(on_sqlite(scratch, folder))
        asyncio.run(on_postgres(server.url, folder))
        scenes.fail_a_long_test(scratch)
        [saved] = scratch.glob(".outlast/resume/*/steps.db")
        (folder / "resume" / saved.parent.name).mkdir(parents=True)
        copy_database(saved, folder / "resume" / saved.parent.name / saved.name)

        if names := contents.files_with_paths(folder):
            sys.exit(f"Nothing was made: paths of this machine got into {', '.join(names)}.")
        manifest = {
            "python": list(sys.version_info[:2]),
            "migrations": contents.migration_hashes(),
            "files": contents.file_hashes(folder),
        }
        (folder / contents.MANIFEST).write_bytes(f"{json.dumps(manifest, indent=2)}\n".encode())
        shutil.copytree(folder, target)
    print("made", target)


if __name__ == "__main__":
    make(contents.HERE / PROJECT["version"])
