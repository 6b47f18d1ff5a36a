"""Blob stores that several processes use, and that processes leave behind."""

import contextlib
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

from outlast.blobs import FileBlobStore, PostgresBlobStore
from tests.blobs import blob_program


@contextlib.contextmanager
def program(*arguments, warnings="error"):
    command = [sys.executable, "-W", warnings, Path(blob_program.__file__), *arguments]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


async def test_processes_set_up_and_share_a_store_and_exit_quietly(tmp_path, postgres_url):
    with (
        program("share", tmp_path, postgres_url, "a") as first,
        program("share", tmp_path, postgres_url, "b") as second,
    ):
        assert [each.stdout.readline() for each in (first, second)] == ["ready\n"] * 2
        for each in (first, second):
            print(file=each.stdin, flush=True)
        for each in (first, second):
            assert each.communicate(timeout=60) == ("", "")
            assert each.returncode == 0

    for store in (*blob_program.local_stores(tmp_path), PostgresBlobStore(postgres_url)):
        async with store:
            found = [await store.read(f"{name}-{n}") for name in "ab" for n in range(10)]
            assert found == [b"a"] * 10 + [b"b"] * 10


async def test_a_full_disk_and_a_crash_leave_the_old_value_and_no_litter(tmp_path):
    def temporary_files():
        return list(tmp_path.rglob("*.tmp"))

    with program("fill_the_disk_then_stall", tmp_path) as writer:
        said = [writer.stdout.readline() for _ in range(3)]
        assert said == ["full b'old'\n", "full b'old'\n", "stalled\n"]
        await FileBlobStore(tmp_path / "files").write("other", b"value")
        assert [path.read_bytes() for path in temporary_files()] == [b"never"]

    await FileBlobStore(tmp_path / "files").write("other", b"value")
    assert temporary_files() == []
    for store in blob_program.local_stores(tmp_path):
        async with store:
            assert [await store.read("key"), await store.read("after")] == [b"old", b"small"]


async def test_a_forked_child_does_not_wait_for_its_parents_threads(tmp_path):
    with program("use_across_a_fork", tmp_path, warnings="ignore") as process:
        assert process.communicate(timeout=60) == ("", "")
    assert await FileBlobStore(tmp_path / "files").read("child") == b"value"
