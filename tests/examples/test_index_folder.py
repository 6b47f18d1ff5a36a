"""The folder index, on folders as they really are, and the demo that kills it."""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from outlast import Engine
from tests.support import forking

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch):
    spec = importlib.util.spec_from_file_location("index_folder", EXAMPLES / "index_folder.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "index_folder", module)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "folder"
    contents = {"a.txt": "same", "a/b.txt": "same", "a/c/d": "other", "e": "", "f": "", "g": "1"}
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


async def index(example, folder, url="memory://"):
    async with Engine(url, workflows=[example.index_folder]) as engine:
        return await engine.run(example.index_folder, str(folder))


def python(*args, cwd):
    env = {name: value for name, value in os.environ.items() if name != "OUTLAST_URL"}
    command = [sys.executable, "-B", *map(str, args)]
    return forking.run(command, cwd=cwd, env=env)


async def test_it_gives_totals_and_the_groups_of_duplicates(example, folder):
    result = await index(example, folder)
    assert (result.files, result.bytes, result.unreadable) == (6, 14, 0)
    assert result.duplicates == [example.Duplicates(4, 2, ["a/b.txt", "a.txt"])]
    assert (result.duplicate_groups, result.wasted_bytes) == (1, 4)

    (folder / "g").write_text("2")
    assert (await index(example, folder)).checksum != result.checksum


async def test_the_result_is_the_same_wherever_the_pages_end(example, folder):
    in_one_page = await index(example, folder)
    for example.PAGE_CHARS in (0, 7, 12):
        assert await index(example, folder) == in_one_page
    assert example.list_files(str(folder), "", []) == ["a/b.txt", "a/c/d", "a.txt"]


async def test_links_and_pipes_are_left_out(example, folder):
    plain = await index(example, folder)
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(folder)
    (folder / "alias").symlink_to("a.txt")
    (folder / "broken").symlink_to("nowhere")
    assert await index(example, folder) == plain


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
async def test_odd_names_come_through_unchanged(example, tmp_path):
    names = sorted(["new\nline", "\x1b[31m", "back\\slash", "$tuple", "-wal", os.fsdecode(b"\xff")])
    for name in names:
        (tmp_path / name).write_text("same")
    assert (await index(example, tmp_path)).duplicates[0].paths == names


async def test_files_that_vanish_or_change_kind_after_the_listing_count_as_unreadable(
    example, folder
):
    list_files = example.list_files

    def list_then_meddle(root, after, ignored):
        page = list_files(root, after, ignored)
        if not after:
            (folder / "e").unlink()
            (folder / "f").unlink()
            os.mkfifo(folder / "f")
        return page

    example.list_files = list_then_meddle
    result = await index(example, folder)
    assert (result.files, result.unreadable) == (4, 2)


async def test_a_folder_that_cannot_be_read_counts_as_unreadable(example, folder, monkeypatch):
    scandir = os.scandir

    def refuse_one(path):  # permissions would not stop root
        if Path(path).name == "c":
            raise PermissionError
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse_one)
        result = await index(example, folder)
    assert (result.files, result.unreadable) == (5, 1)


async def test_the_engines_own_database_is_not_opened(example, folder):
    plain = await index(example, folder)
    assert await index(example, folder, url=folder / "a" / "runs.db") == plain


async def test_a_great_many_copies_give_a_result_of_bounded_size(example, tmp_path):
    for number in range(300):
        (tmp_path / f"copy-{number}").write_text("same")
        (tmp_path / f"pair-{number}").write_text(str(number // 2))
    result = await index(example, tmp_path)
    assert (result.duplicate_groups, len(result.duplicates)) == (151, 100)
    assert (result.duplicates[0].copies, len(result.duplicates[0].paths)) == (300, 20)


def test_the_script_and_the_command_agree(folder, tmp_path):
    path = EXAMPLES / "index_folder.py"
    script = python(path, folder, cwd=tmp_path)
    command = python(
        "-m", "outlast.cli", "run", f"{path}:index_folder", "--input", '"folder"', cwd=tmp_path
    )
    assert json.loads(script.stdout)["files"] == 6
    assert json.loads(script.stdout) == json.loads(command.stdout)


def test_the_script_names_a_folder_that_is_missing(tmp_path):
    done = python(EXAMPLES / "index_folder.py", "nowhere", cwd=tmp_path)
    assert done.returncode == 1
    assert "nowhere" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_demo_kills_the_job_and_finds_that_no_recorded_step_ran_again(tmp_path):
    done = python(EXAMPLES / "demo.py", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = dict(map(str.strip, line.split(":")) for line in done.stdout.splitlines()[-4:])
    recorded, total = map(int, figures["Steps recorded before the kill"].split(" of "))
    assert 0 < recorded < total
    assert figures["Of those, steps that ran again"] == "0"
    assert int(figures["Steps run after the kill"]) == total - recorded
    assert figures["Result equals the undisturbed run's"] == "yes"
    assert list(tmp_path.iterdir()) == []


def test_the_demo_fails_if_the_second_process_starts_over(folder, tmp_path):
    copy = shutil.copytree(EXAMPLES, tmp_path / "examples")
    with (copy / "index_folder.py").open("a") as source:
        source.write("\nindex_folder = workflow(name=str(os.getpid()))(index_folder.__wrapped__)\n")
    done = python(copy / "demo.py", folder, cwd=tmp_path)
    assert done.returncode == 1
    assert "FAILED: a recorded step ran again." in done.stderr
