"""The docs' examples run, their links lead somewhere, and the index and reference are complete."""

import re
import sys
from pathlib import Path

import pytest

from tests.support import forking, reference

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]


def examples_on(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def text_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links_on(page):
    prose = re.sub(r"`[^`\n]*`", "", text_of(page))
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)


def anchors_on(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).replace(" ", "-").lower() for heading in headings}


# The tutorial's blocks are separate files, so it has a test of its own.
PROGRAMS = [page for page in PAGES if examples_on(page) and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_on_a_page_lead_somewhere(page):
    for path, anchor in links_on(page):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in anchors_on(target), f"{page.name} links to {path}#{anchor}"


def test_every_page_is_in_the_index():
    listed = {path for path, _ in links_on(DOCS / "README.md")}
    assert {page.name for page in DOCS.glob("*.md")} - listed == {"README.md"}


def test_the_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.render(), "Run: make reference"
