"""`outlast run`: which workflow it picks, and what it prints."""

import json

import pytest

VERSIONS = """
@workflow(name="checkout", version="10")
class Latest:
    async def run(self, ctx):
        return "ten"

@workflow
async def checkout(ctx):
    return "one"

@workflow(name="checkout", version="9")
async def checkout_v9(ctx):
    return "nine"
"""

ECHO = """
@workflow
async def echo(ctx, value):
    return value
"""


def test_stdout_holds_the_output_and_nothing_that_the_code_printed(project):
    project.write("""
        import atexit, subprocess
        print("importing")
        atexit.register(print, "exiting")

        def noisy():
            print("from a step")
            subprocess.run([sys.executable, "-c", "print('from a subprocess')"])
            return 42

        @workflow
        async def job(ctx):
            ctx.log.info("from the log")
            return {"answer": await ctx.step(noisy)}
    """)
    done = project.outlast("run", "app.py")
    assert done.json == {"answer": 42}
    for text in ("importing", "from the log", "from a step", "from a subprocess", "exiting"):
        assert text in done.err
    assert "\x1b" not in done.err
    assert "\r" not in done.err


def test_output_is_plain_json_whatever_the_types(project):
    project.write("""
        from datetime import date, timedelta
        from decimal import Decimal

        @workflow
        async def job(ctx):
            return {
                "tuple": (1, 2), "set": {10, 9}, "bytes": b"\\xff", "date": date(2030, 1, 2),
                "wait": timedelta(minutes=1), "price": Decimal("1.10"),
                "keys": {1: "a", (2, 3): "b"},
                "clash": {1: "a", "1": "b"}, "inf": float("inf"), "odd": "é\\udcff\\x9b",
            }
    """)
    done = project.outlast("run", "app.py:job")
    assert done.json == {
        "tuple": [1, 2],
        "set": [9, 10],
        "bytes": "/w==",
        "date": "2030-01-02",
        "wait": 60,
        "price": "1.10",
        "keys": {"1": "a", "[2, 3]": "b"},
        "clash": [[1, "a"], ["1", "b"]],
        "inf": "Infinity",
        "odd": "é\udcff\x9b",
    }
    assert "\x9b" not in done.out


def test_typed_input_from_a_windows_file_reaches_the_body_as_its_type(project):
    project.write("""
        from dataclasses import dataclass
        from datetime import date

        @dataclass
        class Order:
            who: str
            due: date

        @workflow
        async def job(ctx, order: Order) -> Order:
            return Order(order.who.upper(), order.due.replace(year=2031))
    """)
    text = '{\r\n"who": "zoë",\r\n"due": "2030-01-02"\r\n}\r\n'
    (project.folder / "order.json").write_bytes(text.encode("utf-16"))
    done = project.outlast("run", "app.py", "--input", "@order.json")
    assert done.json == {"who": "ZOË", "due": "2031-01-02"}


def test_input_comes_from_stdin_and_json_describes_the_run(project):
    project.write(ECHO)
    args = ("run", "app.py", "--input", "@-", "--id", "r", "--json", "--url", "memory://")
    run = project.outlast(*args, stdin="[1]".encode("utf-8-sig")).json
    assert (run["id"], run["status"], run["output"]) == ("r", "completed", [1])
    assert not project.database.exists()


@pytest.mark.parametrize(
    ("target", "expected"),
    [("app.py", "ten"), ("app.py:checkout", "ten"), ("app.py:checkout_v9", "nine")],
)
def test_a_name_takes_the_newest_version_and_an_attribute_its_own(project, target, expected):
    project.write(VERSIONS)
    assert project.outlast("run", target).json == expected


def test_a_file_is_imported_under_its_stem_beside_its_neighbours(project):
    project.write("VALUE = 7", "flows/neighbour.py")
    source = "import neighbour\n@workflow\nasync def job(ctx): return [__name__, neighbour.VALUE]"
    project.write(source, "flows/shop.py")
    assert project.outlast("run", "flows/shop.py").json == ["shop", 7]


def test_a_module_of_a_package_is_found_from_the_current_folder(project):
    project.write("VALUE = 7", "shop/__init__.py")
    project.write(
        "from . import VALUE\n@workflow\nasync def job(ctx): return VALUE", "shop/flows.py"
    )
    assert project.outlast("run", "shop.flows:job").json == 7


def test_a_class_that_needs_arguments_is_built_by_the_factory(project):
    project.write("""
        @workflow
        class Greet:
            def __init__(self, greeting):
                self.greeting = greeting

            async def run(self, ctx):
                return self.greeting

        async def build(cls):
            return cls("hello")
    """)
    project.outlast("run", "app.py").assert_refused(2, "greeting", "--factory")
    assert not project.database.exists()
    assert project.outlast("run", "app.py", "--factory", "app.py:build").json == "hello"


def test_a_failed_run_shows_the_users_frames_and_no_others(project):
    project.write("""
        import json

        def parse():
            return json.loads("{")

        @workflow
        async def job(ctx):
            await ctx.step(parse)
    """)
    done = project.outlast("run", "app.py", "--id", "r")
    assert (done.code, done.out) == (1, "")
    lines = done.err.splitlines()[1:]
    assert lines[:2] == ['Error: Run "r" failed.', "Traceback (most recent call last):"]
    assert [line.rpartition(" ")[2] for line in lines if "File " in line] == ["job", "parse"]
    assert lines[-1].startswith("json.decoder.JSONDecodeError: Expecting")
    assert len(lines) == 7

    again = project.outlast("run", "app.py", "--id", "r", "--json")
    assert again.code == 1
    assert json.loads(again.out)["error"]["type"] == "JSONDecodeError"


def test_a_blocked_run_gives_its_reason_once_and_goes_on_when_mended(project):
    source = '@workflow\nasync def job(ctx):\n    await ctx.step(mark, "a")\n    return {}'
    project.write(source.format("typo"))
    blocked = project.outlast("run", "app.py")
    blocked.assert_refused(4, "is blocked", "app.py:")
    assert blocked.err.count("NameError") == 1

    project.write(source.format("1"))
    assert project.outlast("run", "app.py").json == 1
    assert project.marks() == ["a"]
