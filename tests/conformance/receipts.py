"""Receipts: which of a kit's properties each deliberately broken adapter fails.

A table in a docs page is the record. To rewrite it from the results, run its test with
OUTLAST_REWRITE_RECEIPTS=1.
"""

import os
import re
from pathlib import Path
from unittest import SkipTest

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def properties(kit):
    """The names of a kit's cases, without `test_`."""
    return {name.removeprefix("test_") for name in dir(kit) if name.startswith("test_")}


def failed_properties(kit):
    """Run each case of a kit's subclass, which may use no fixture, and name those that fail."""
    return {name for name in sorted(properties(kit)) if _fails(kit, f"test_{name}")}


def _fails(kit, name):
    instance = kit()
    case = getattr(instance, name)
    try:
        try:
            if hasattr(instance, "setup_method"):
                instance.setup_method()
            case()
        finally:
            if hasattr(instance, "teardown_method"):
                instance.teardown_method()
    except (pytest.skip.Exception, SkipTest):
        return False
    except (Exception, pytest.fail.Exception):
        return True
    return False


def check_receipts(page, kit, failures):
    """Hold `failures`, {the fault in words: failed properties}, against the table in docs/`page`.

    The table stands between `<!-- receipts: KitName -->` and `<!-- end of receipts -->`.
    """
    path = DOCS / page
    text = path.read_text(encoding="utf-8")
    marked = rf"<!-- receipts: {kit.__name__} -->\n(.*?)<!-- end of receipts -->"
    found = re.search(marked, text, re.DOTALL)
    assert found, f"{page} has no place for the receipts of {kit.__name__}"
    table = _table(failures)
    if os.environ.get("OUTLAST_REWRITE_RECEIPTS"):
        path.write_text(text[: found.start(1)] + table + text[found.end(1) :], encoding="utf-8")
    else:
        assert table.splitlines() == found[1].splitlines()
    assert [fault for fault, failed in failures.items() if not failed] == [], "pass the kit"
    assert properties(kit).difference(*failures.values()) == set(), "no broken adapter fails these"


def _table(failures):
    rows = [
        f"| {fault} | {'; '.join(name.replace('_', ' ') for name in sorted(failed))} |\n"
        for fault, failed in failures.items()
    ]
    return "".join(["\n| The fault | The properties that fail |\n|---|---|\n", *rows, "\n"])
