"""A mistake gets a clear error and no traceback, and changes nothing."""

import pytest

from outlast import SyncEngine
from tests.cli.support import PRELUDE

SHOP = """
@workflow
async def checkout(ctx, items: list[int]):
    return await ctx.step(mark, "ran")

@workflow
async def echo(ctx, value):
    return value
"""
READING_COMMANDS = [("list",), ("show", "r"), ("export", "r")]
RUN = ("run", "app.py:checkout", "--input", "[1]")


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["app.py:checkout", "--input", '["x"]'], "valid integer"),
        (["app.py:checkout", "--input", "{'a': 1}"], "not valid JSON"),
        (["app.py:checkout"], "needs --input"),
        (["app.py:chekout"], 'Did you mean "checkout"?'),
        (["app.py:mark"], "is not a workflow"),
        (["app.py"], "several workflows: checkout, echo"),
        (["gone.py"], 'no Python file "gone.py"'),
        (["gone.flows"], 'no module "gone.flows"'),
        (["app.py:echo", "--input", "[" * 101 + "]" * 101], "100"),
        (["app.py:echo", "--id", "a\nb"], "Invalid run id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_run_does_not_even_create_a_database(project, args, phrase):
    project.write(SHOP)
    project.outlast("run", *args).assert_refused(2, phrase)
    assert list(project.files()) == ["app.py"]


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["--timeout", "5 parsecs"], '"parsecs" is not a unit'),
        (["--input", "@gone.json"], "No such file"),
        (["--input", "@"], "names no file"),
        (["--input", "@empty.json"], "is empty"),
        (["--input", "@latin.json"], "save the file as UTF-8"),
        (["--input", "@/dev/zero"], "larger than 16 MiB"),
        (["--frobnicate"], "No such option"),
    ],
)
def test_a_malformed_option_is_refused_before_any_code_is_imported(project, ask, args, phrase):
    (project.folder / "empty.json").write_text("\r\n")
    (project.folder / "latin.json").write_bytes('"café"'.encode("latin-1"))
    ask("run", "app.py", *args).assert_refused(2, phrase)
    assert not project.database.exists()


def test_an_input_past_the_size_limit_is_refused(project):
    project.write(SHOP)
    huge = b'"' + b"x" * (16 << 20) + b'"'
    project.outlast("run", "app.py:echo", "--input", "@-", stdin=huge).assert_refused(2, "16 MiB")
    assert not project.database.exists()


def test_an_unknown_id_with_no_input_to_start_it_creates_nothing(project):
    project.write(SHOP)
    resume = ("run", "app.py:checkout", "--id", "typo")
    project.outlast(*resume).assert_refused(3, "no database", "needs --input")
    assert not project.database.exists()

    with SyncEngine(work=False) as engine:
        engine.start("echo", id="taken")
    project.outlast(*resume).assert_refused(2, '"typo" was not found', "needs --input")
    project.outlast(*RUN, "--id", "taken").assert_refused(2, 'of workflow "echo"')
    assert project.sql("SELECT id, status FROM outlast_runs") == [("taken", "pending")]


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        ("import missing_dependency", "No module named 'missing_dependency'"),
        ("def broken(:", "SyntaxError"),
        ("sys.exit(0)", '__name__ == "__main__"'),
    ],
)
def test_an_error_on_import_is_shown_with_the_users_file_and_line(project, statement, phrase):
    project.write(statement)
    done = project.outlast("run", "app")
    assert (done.code, done.out) == (2, "")
    assert phrase in done.err
    assert f'app.py", line {len(PRELUDE.splitlines()) + 1}' in done.err
    assert done.err.count('File "') == 1


def test_a_file_named_like_a_module_in_use_is_refused(project):
    project.write(SHOP, "json.py")
    project.outlast("run", "json.py:echo").assert_refused(2, "Rename the file")


def make_junk(project):
    project.database.write_text("These are my notes.\n" * 100)


def make_foreign(project):
    project.sql("CREATE TABLE photos (name)")


def make_newer(project):
    with SyncEngine(work=False):
        pass
    project.sql("UPDATE outlast_schema SET version = 999")


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (make_junk, "not an Outlast database"),
        (make_foreign, "not an Outlast database"),
        (make_newer, "newer Outlast"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_as_it_was(project, ask, make, phrase):
    project.write(SHOP)
    make(project)
    before = project.files()
    for command in READING_COMMANDS:
        ask(*command).assert_refused(3, phrase)
    project.outlast(*RUN).assert_refused(3, phrase)
    assert project.files() == before


@pytest.mark.parametrize("command", READING_COMMANDS)
def test_reading_does_not_create_a_database(project, ask, command):
    ask(*command).assert_refused(3, 'no database at "outlast.db"')
    assert project.files() == {}


@pytest.mark.parametrize("command", [("show", "r"), ("export", "r"), ("list", "--after", "r")])
def test_an_unknown_run_is_named(ask, command):
    with SyncEngine(work=False):
        pass
    ask(*command).assert_refused(2, 'Run "r" was not found')


def test_a_full_disk_starts_nothing_and_leaves_no_database(project):
    project.write(SHOP)
    project.outlast_with_room_for(10_000, *RUN).assert_refused(3, "disk is full")
    assert list(project.files()) == ["app.py"]


@pytest.mark.parametrize(
    ("file", "advice"),
    [("shop/flows.py", "as a module: shop.flows."), ("src/shop/flows.py", "shop.flows, from ")],
)
def test_a_file_of_a_package_is_told_its_module_name(project, file, advice):
    project.write("from . import mark", file).with_name("__init__.py").touch()
    refusal = project.outlast("worker", file)
    assert refusal.code == 2
    assert advice in refusal.err
