"""`outlast run` on workflows that involve other runs, limits and remote steps."""

from outlast import SyncEngine
from tests.cli.support import finish, read_until

SHOP = """
from outlast import Engine, FailedRun, Limit

@workflow
async def rescue(ctx, failed: FailedRun[int]):
    return 100

@workflow(on_error={ValueError: rescue})
async def leaf(ctx, number: int):
    return await ctx.step(int, "x" if number == 2 else number)

@workflow
async def branch(ctx, size: int):
    return sum(await ctx.all(leaf, range(size)))

@workflow
async def listener(ctx):
    await ctx.wait_for_signal("go")

@workflow
async def tree(ctx):
    ctx.set_state("stage", "growing")
    ctx.emit("a leaf")
    await ctx.start_child(listener)
    return await ctx.all(branch, [2, 3])

@workflow
async def label(ctx):
    return await ctx.remote_step("shout", await ctx.step(mark, "parcel", limit="api"))

@workflow
async def ship(ctx):
    return await ctx.child(label)

@workflow
async def lonely(ctx):
    await asyncio.gather(ctx.child("elsewhere"), ctx.remote_step("shout", "hi"))

@workflow
async def deadly(ctx):
    await ctx.step(os._exit, 9)

engine = Engine(handlers={"shout": str.upper}, limits={"api": Limit(concurrency=1)})
"""


def test_run_works_on_descendants_and_routes_and_their_histories_replay(
    project, ask, url_of_each_store
):
    project.write(SHOP)
    url = ("--url", url_of_each_store)
    with SyncEngine(url_of_each_store, work=False) as client:
        stranger = client.start("leaf", 1)
        done = project.outlast("run", "app.py:tree", "--id", "t", *url)
        assert done.json == [1, 101]
        assert 'Children of run "t" are unfinished' in done.err
        assert stranger.status() == "pending"
        runs = client.list_runs()
    (project.folder / "histories").mkdir()
    for number, run in enumerate(runs):
        assert ask("export", run.id, "--out", f"histories/{number}.json", *url).code == 0
    replayed = project.outlast("replay", "app.py", "histories", "--live", "--json", *url).json
    assert [each["outcome"] for each in replayed] == ["ok"] * (len(runs) + 2)


def test_a_blocked_child_stops_run_and_the_users_engine_mends_it(project):
    project.write(SHOP)
    command = ("run", "app.py:ship", "--id", "s")
    project.outlast(*command).assert_refused(4, 'no limit "api"', "--engine", "child run")
    assert project.outlast(*command, "--engine", "app.py:engine").json == "PARCEL"


def test_run_says_what_it_cannot_serve_and_that_its_run_was_cancelled(project, ask):
    project.write(SHOP)
    running = project.start("run", "app.py:lonely", "--id", "r", bufsize=0)
    said = read_until(running, 'A child run needs "elsewhere"')
    assert 'The remote step "shout" needs a worker' in said
    assert ask("cancel", "r").code == 0
    finish(running).assert_refused(1, 'Run "r" was cancelled', "outlast retry r")


def test_run_says_why_a_run_is_dead(project):
    project.write(SHOP)
    for _ in range(10):
        if (done := project.outlast("run", "app.py:deadly", "--id", "r")).code != 9:
            break
    done.assert_refused(1, "its worker died", "outlast retry r")
