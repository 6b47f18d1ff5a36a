"""`outlast export` and `outlast replay`."""

import asyncio
import json

import pytest

from outlast import Engine, SyncEngine, workflow
from outlast.testing import parse_run_history

SHOP = """
@workflow(version="{version}")
async def checkout(ctx, total):
    await ctx.step(mark, {argument})
    await ctx.wait_for_signal("approved")
"""
UNCHANGED = SHOP.format(version=1, argument="total")


def mark(name):
    return name


@workflow
async def checkout(ctx, total):
    await ctx.step(mark, total)
    await ctx.wait_for_signal("approved")


@pytest.fixture
def orders(project):
    """Two runs that wait, with totals of 10 and 99."""
    with SyncEngine(workflows=[checkout]) as engine:
        for total in (10, 99):
            engine.start(checkout, total, id=f"order-{total}")
            engine.wait_for_run(f"order-{total}", terminal=False)


def findings(done):
    return {each["file"] or each["id"]: each["outcome"] for each in json.loads(done.out)}


def test_export_writes_the_same_history_to_a_file_and_to_stdout(orders, project, ask):
    saved = ask("export", "order-10", "--out", "h.json", "--json")
    assert saved.json == {"id": "order-10", "file": "h.json"}
    text = (project.folder / "h.json").read_text()
    assert text == ask("export", "order-10").out
    assert [step.output for step in parse_run_history(text).steps()] == [10]


def test_export_on_a_full_disk_leaves_the_old_file_whole(project):
    with SyncEngine(work=False) as engine:
        engine.start("big", "x" * 200_000, id="r")
    (project.folder / "h.json").write_text("the old history")
    before = project.files()
    full = project.outlast_with_room_for(100_000, "export", "r", "--out", "h.json")
    full.assert_refused(3, 'Cannot write "h.json"')
    assert project.files() == before


@pytest.mark.parametrize(
    ("out", "phrase"),
    [("outlast.db", "belongs to a database"), (".", "is a folder"), ("no/h.json", "not exist")],
)
def test_export_refuses_a_place_that_is_no_good(orders, project, ask, out, phrase):
    before = project.files()
    ask("export", "order-10", "--out", out).assert_refused(2, phrase)
    assert project.files() == before


def test_export_of_a_damaged_run_writes_nothing(orders, project, ask):
    project.sql("UPDATE outlast_inputs SET input = '{junk'")
    ask("export", "order-10", "--out", "h.json").assert_refused(3, "damaged")
    assert "h.json" not in project.files()


def test_histories_replay_as_windows_saves_them_and_no_step_runs(orders, project, ask):
    project.write(UNCHANGED + SHOP.format(version=2, argument=0).replace("checkout", "other"))
    text = ask("export", "order-10").out.replace("\n", "\r\n")
    (project.folder / "histories").mkdir()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (project.folder / "histories" / f"{encoding}.json").write_bytes(text.encode(encoding))
    done = project.outlast("replay", "app.py", "histories")
    assert done.code == 0
    assert done.out.endswith("Checked 3 runs: 3 ok.\n")
    assert project.marks() == []


def test_replay_reports_every_file_and_not_only_the_first_bad_one(orders, project, ask):
    project.write(SHOP.format(version=1, argument=99))
    for total in (10, 99):
        ask("export", f"order-{total}", "--out", f"{total}.json")
    (project.folder / "foreign.json").write_text("{}")
    (project.folder / "empty").mkdir()
    files = ("10.json", "gone.json", "foreign.json", "empty", "99.json")
    done = project.outlast("replay", "app.py", *files)
    assert done.code == 1
    verdicts = [line.split() for line in done.out.splitlines()[:-1] if not line.startswith(" ")]
    outcomes = ("DIVERGED", "UNREADABLE", "UNREADABLE", "UNREADABLE", "ok")
    assert verdicts == [list(pair) for pair in zip(outcomes, files, strict=True)]
    for phrase in ("name=10", "name=99", "app.py:", "not an Outlast history"):
        assert phrase in done.out


def test_live_replay_checks_every_unfinished_run_and_changes_nothing(orders, project):
    async def add_runs():
        async with Engine(workflows=[checkout]) as engine:
            await engine.signal("order-10", "approved")
            await engine.wait_for_run("order-10")
        async with Engine(work=False) as engine:
            await engine.start("retired", id="orphan")
            await asyncio.gather(*(engine.start(checkout, n, id=f"new-{n}") for n in range(600)))

    asyncio.run(add_runs())
    project.write(SHOP.format(version=1, argument=0))
    before = project.files()
    done = project.outlast("replay", "app.py", "--live", "--json")
    assert done.code == 1
    assert findings(done) == {
        "order-99": "diverged",
        "orphan": "stranded",
        **{f"new-{n}": "ok" for n in range(600)},
    }
    assert project.files() == before


def test_live_replay_uses_each_runs_own_version_and_misses_one_that_is_gone(orders, project):
    newer = SHOP.format(version=2, argument=0)
    project.write(newer)
    stranded = project.outlast("replay", "app.py", "--live")
    assert stranded.code == 1
    assert stranded.out.count('no version "1" of "checkout", only "2". A deploy would strand') == 2

    project.write(UNCHANGED + "checkout_v1 = checkout\n" + newer)
    kept = project.outlast("replay", "app.py", "--live")
    assert (kept.code, kept.out) == (0, "Checked 2 runs: 2 ok.\n")


def test_replay_builds_a_class_with_the_factory(orders, project):
    project.write("""
        @workflow(name="checkout")
        class Checkout:
            def __init__(self, step):
                self.step = step

            async def run(self, ctx, total):
                await ctx.step(self.step, total)
                await ctx.wait_for_signal("approved")

        def build(cls):
            return cls(mark)
    """)
    unbuilt = project.outlast("replay", "app.py", "--live")
    assert unbuilt.code == 1
    assert "--factory" in unbuilt.out
    assert project.outlast("replay", "app.py", "--live", "--factory", "app:build").code == 0


def test_a_replay_that_checks_nothing_does_not_pass(orders, project, ask):
    project.write(UNCHANGED)
    ask("replay", "app.py").assert_refused(2, "nothing to replay")
    mistyped = project.outlast("replay", "app.py", "--live", "--namespace", "prdo")
    mistyped.assert_refused(2, "no runs at all")
