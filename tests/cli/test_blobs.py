import json

import pytest

from tests.engine.test_blobs import texts_in_database

LARGE = "~" * 300_000

APP = """
from outlast import Engine
from outlast.blobs import FileBlobStore

@workflow
async def shout(ctx, text: str) -> str:
    return await ctx.step(lambda: text + "!", name="add")

engine = Engine(blobs=FileBlobStore("own"))
"""


@pytest.fixture(autouse=True)
def large_input(project, monkeypatch):
    monkeypatch.delenv("OUTLAST_BLOBS", raising=False)
    (project.folder / "in.json").write_text(json.dumps(LARGE))


def test_a_run_with_blobs_is_copied_resumed_shown_and_exported(project, ask, monkeypatch):
    project.write(APP)
    start = ("start", "shout", "--input", "@in.json", "--id", "r", "--blobs", "blobs")
    assert project.outlast(*start).code == 0
    assert ask("copy", "--from", "outlast.db", "--to", "new.db").code == 0
    monkeypatch.setenv("OUTLAST_URL", "new.db")

    ran = project.outlast(
        "run", "app.py:shout", "--input", "@in.json", env={"OUTLAST_BLOBS": "blobs"}
    )
    assert (ran.json, 'Resuming run "r"' in ran.err) == (LARGE + "!", True)
    assert "~" * 50 not in texts_in_database(project.folder / "new.db")

    assert ask("show", "r", "--json", "--blobs", "blobs").json["output"] == LARGE + "!"
    exported = ask("export", "r", "--blobs", "blobs").json
    assert (exported["input"], exported["result"]) == (LARGE, LARGE + "!")

    ask("export", "r").assert_refused(3, "has no blob store", "--blobs")
    ask("export", "r", "--blobs", "elsewhere").assert_refused(3, "missing from the blob store")
    shown = ask("show", "r", "--json").json
    assert shown["status"] == "completed"
    assert ["has no blob store" in each for each in shown["problems"]] == [True, True]
    assert [run["id"] for run in ask("list", "--json").json] == ["r"]


def test_an_engines_own_blob_store_comes_before_the_variable(project):
    project.write(APP)
    run = ("run", "app.py:shout", "--input", "@in.json", "--engine", "app.py:engine")
    assert project.outlast(*run, env={"OUTLAST_BLOBS": "other"}).json == LARGE + "!"
    assert ((project.folder / "own").is_dir(), (project.folder / "other").exists()) == (True, False)


def test_an_input_past_the_limit_needs_blobs(project):
    (project.folder / "in.json").write_text(json.dumps("x" * (17 << 20)))
    project.outlast("start", "job", "--input", "@in.json").assert_refused(2, "16 MiB", "--blobs")
    assert (
        project.outlast("start", "job", "--input", "@in.json", "--blobs", "sqlite:///blobs.db").code
        == 0
    )
    assert (project.folder / "blobs.db").is_file()


@pytest.mark.parametrize("place", ["", "s3://u:secret@bucket", "host=db password=secret"])
def test_a_place_that_is_no_blob_store_is_refused_and_not_repeated(project, ask, place):
    refused = ask("list", "--blobs", place)
    refused.assert_refused(2, "--blobs names no blob store")
    assert "secret" not in refused.err
    assert not project.database.exists()
