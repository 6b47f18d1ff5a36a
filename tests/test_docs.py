"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import sys
from pathlib import Path

import pytest

from tests.support import forking

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_on(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors_on(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).replace(" ", "-").lower() for heading in headings}


@pytest.mark.parametrize("page", list(filter(examples_on, PAGES)), ids=lambda page: page.name)
def test_examples_on_a_page_run(page, tmp_path):
    program = "\n\n".join(examples_on(page))
    (tmp_path / "example.py").write_text(program, "utf-8")
    has_tests = re.search(r"^\s*(async )?def test_", program, re.MULTILINE)
    runners = [["-m", "pytest", "-q"]] if has_tests else []
    if not has_tests or "__main__" in program:
        runners.append([])

    for runner in runners:
        command = [sys.executable, *runner, "example.py"]
        done = forking.run(command, cwd=tmp_path, preload=["pytest" if runner else "outlast"])
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_on_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in anchors_on(target), f"{page.name} links to {path}#{anchor}"
