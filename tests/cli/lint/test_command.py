"""The command's output, its exit codes, and the files that it is given."""

import os
import re
import sys
from pathlib import Path

import pytest

from outlast.cli._lint.rules import Rule
from tests.cli.lint.support import CARELESS, CARELESS_LINE, IMPORTS
from tests.test_docs import PAGES, ROOT, examples_on

SOUND = CARELESS.replace("time.time()", "ctx.now()")


def places(found):
    return [(each["file"], each["line"], each["rule"]) for each in found]


def test_finding_has_its_place_its_chain_and_its_remedy(ask, write, findings):
    write("app.py", "from ids import new\n" + CARELESS.replace("time.time()", "new()"))
    write("ids.py", "from uuid import uuid4\ndef new():\n    return uuid4()")

    outcome = ask("lint", "app.py", "ids.py")

    assert (outcome.code, outcome.err) == (1, "")
    assert outcome.out.splitlines() == [
        "ids.py:3: id: uuid4() gives another id on replay.",
        "    careless calls new (app.py:7)",
        "    Use ctx.uuid(), or move the reading into a step.",
        "Checked 1 workflow in 2 files: 1 finding.",
    ]
    assert findings() == [
        {
            "file": "ids.py",
            "line": 3,
            "rule": "id",
            "message": "uuid4() gives another id on replay.",
            "remedy": "Use ctx.uuid(), or move the reading into a step.",
            "workflow": "careless",
            "chain": [{"calls": "new", "file": "app.py", "line": 7}],
            "chain_left_out": 0,
        }
    ]


def test_sound_code_passes_and_is_not_run(ask, write, project):
    write("app.py", SOUND + "open('ran', 'w')\nPATTERN = '\\d'\n")
    outcome = ask("lint", "app.py")
    assert (outcome.code, outcome.out) == (0, "Checked 1 workflow in 1 file: no findings.\n")
    assert list(project.files()) == ["app.py"]


def test_it_says_so_when_there_is_no_workflow(ask, write):
    write("app.py", "import time\ntime.time()")
    ask("lint", ".").assert_refused(5, "Found no workflow in 1 file")
    assert ask("lint", ".", "--json").out == "[]\n"


def test_missing_path_is_a_mistake(ask, write):
    write("app.py", CARELESS)
    ask("lint", "app.py", "shop.flows").assert_refused(2, '"shop.flows": No such file')
    ask("lint", "").assert_refused(2, "No such file")
    ask("lint").assert_refused(2, "PATH")


def test_folders_are_walked_without_what_is_hidden_or_installed(write, findings):
    for name in ("a/b/app.py", ".git/x.py", "env/x.py", "lib/site-packages/x.py", "notes.txt"):
        write(name, CARELESS)
    write("env/pyvenv.cfg", "")
    Path("a/loop").symlink_to("..")
    Path("a/broken.py").symlink_to("nowhere")
    os.mkfifo("a/pipe.py")

    assert [each["file"] for each in findings(".", "a", "a/b/../b/app.py")] == ["a/b/app.py"]
    assert [each["file"] for each in findings(".git", "env")] == [".git/x.py", "env/x.py"]


def test_files_as_people_save_them(write, findings):
    source = CARELESS + "    time.time()  # outlast: ignore\n"
    saved = {
        "bom.py": source.encode("utf-8-sig"),
        "coding.py": ("# coding: latin-1\n" + source.replace("\n\n", "\n")).encode("latin-1"),
        "cr.py": source.replace("\n", "\r").encode(),
        "crlf.py": source.replace("\n", "\r\n").encode(),
        "utf16.py": source.replace("\n", "\r\n").encode("utf-16"),
        "utf16be.py": source.encode("utf-16-be"),
    }
    for name, content in saved.items():
        write(name, content)
    assert places(findings()) == [(name, CARELESS_LINE, "clock") for name in saved]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"x = 1\nasync def f(:\n", 2, "cannot parse it"),
        (b"x = 1\ny = 2\0\n", None, "null bytes"),
        (CARELESS.encode("latin-1"), CARELESS_LINE, "not valid UTF-8"),
        (b"# coding: klingon\n", 1, "coding line"),
        (b"# coding: hex\n", 1, "coding line"),
        (b"x = " + b"(" * 500 + b")" * 500, 1, "too many nested"),
        (b"x = " + b"-" * 20_000 + b"1", None, "nested too deeply"),
        (b"#" * ((4 << 20) + 1), None, "larger than 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_is_a_finding_and_the_rest_is_checked(
    write, findings, content, line, cause
):
    write("app.py", CARELESS + "    import bad\n    bad.helper()\n")
    write("bad.py", content)
    clock, bad = findings()
    assert (clock["rule"], bad["file"], bad["rule"]) == ("clock", "bad.py", "unreadable")
    assert cause in bad["message"]
    assert line is None or bad["line"] == line


def test_nesting_that_python_accepts_is_checked(expect):
    aliases = "".join(f"a{n + 1} = a{n}\n" for n in range(400))
    expect(
        f"a0 = 1\n{aliases}@workflow\nasync def job(ctx):\n"
        f"    x = time.time(){' + a400' * 600}  #! clock\n"
        f"    return uuid.uuid4(){'.a()' * 300}  #! id\n"
    )


def test_long_chain_is_followed_to_its_end_and_shown_in_short(ask, write):
    helpers = "".join(f"def f{n}(): return f{n + 1}(), f{n + 1}()\n" for n in range(300))
    write("app.py", f"{CARELESS.replace('time.time', 'f0')}{helpers}def f300(): time.time()")
    chain = ask("lint", ".").out.splitlines()[1]
    assert chain.endswith("f6 (app.py:12) -> ... 293 calls left out -> f300 (app.py:306)")


def test_work_grows_in_proportion_to_the_source(write, findings):
    def calls_made(size):
        helpers = "".join(f"def f{n}(c): return f{n + 1}(c), time.time()\n" for n in range(size))
        lines = (
            "    x = ctx.step(f0); t = time.time(); s = {t}; y = list(s); print(t, x, y)\n" * size
        )
        bodies = "".join(f"@workflow\nasync def w{n}(ctx): f0(ctx)\n" for n in range(size))
        write("app.py", f"{IMPORTS}{helpers}{bodies}@workflow\nasync def job(ctx):\n{lines}")
        events = []
        previous = sys.getprofile()
        sys.setprofile(lambda *_: events.append(None))
        try:
            findings()
        finally:
            sys.setprofile(previous)
        return len(events)

    write("app.py", CARELESS)
    findings()  # so that no import is counted
    assert calls_made(24) < 4 * calls_made(6)


def test_file_name_cannot_steer_the_terminal(ask, write):
    write("a\x1b[2J.py", CARELESS)
    assert ask("lint", ".").out.startswith("a\\x1b[2J.py:6: clock")


def test_the_examples_are_clean(findings):
    assert findings(str(ROOT / "examples")) == []


def test_the_docs_are_clean_but_for_the_mistakes_that_they_show(write, findings):
    for page in PAGES:
        if "@workflow" in (program := "\n\n".join(examples_on(page))):
            write(f"{page.stem}-page.py", program)
    assert {each["workflow"] for each in findings()} == {"careless"}


def test_the_page_shows_what_its_example_prints_and_names_every_rule(ask, write):
    page = ROOT / "docs" / "lint.md"
    write("shop.py", examples_on(page)[0])
    text = page.read_text("utf-8")
    assert f"$ outlast lint shop.py\n{ask('lint', 'shop.py').out}```" in text
    assert re.findall(r"^\| `([a-z-]+)` \|", text, re.MULTILINE) == list(Rule)
