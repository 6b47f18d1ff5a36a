import json
import re
import textwrap
from pathlib import Path

import pytest

from tests.cli.lint.support import IMPORTS


@pytest.fixture
def write(project):
    def write(name, content):
        path = project.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        path.write_bytes(textwrap.dedent(content).encode() if is_text else content)

    return write


@pytest.fixture
def findings(ask):
    def findings(*paths):
        outcome = ask("lint", "--json", *(paths or ["."]))
        found = json.loads(outcome.out)
        assert (outcome.code, outcome.err) == (1 if found else 0, "")
        return found

    return findings


@pytest.fixture
def expect(write, findings):
    """Asserts that the findings are on the lines that end with `#! RULE...`, and on no others."""

    def expect(source=None):
        if source is not None:
            write("app.py", IMPORTS + textwrap.dedent(source))
        lines = {path: path.read_text().splitlines() for path in Path().rglob("*.py")}
        marked = [
            (str(path), number, rule, line)
            for path in lines
            for number, line in enumerate(lines[path], 1)
            for mark in re.findall(r"#! (.*)", line)
            for rule in mark.split()
        ]
        found = findings()
        places = [(each["file"], each["line"], each["rule"]) for each in found]
        shown = [(*place, lines[Path(place[0])][place[1] - 1]) for place in places]
        assert sorted(shown) == sorted(marked)
        return found

    return expect
