"""Whatever is public stays so: each addition must be meant, and be described."""

import ast
import inspect

import pytest

import outlast
import outlast.testing
from tests.support import pins, surface

EXPORTS = surface.exports(surface.packages())


def test_the_public_api_is_the_pinned_one():
    breaks, additions = pins.changes(pins.LISTING.read_text("utf-8"), pins.render())
    if breaks:
        pytest.fail(f"{pins.report_of(breaks)}\nPut it back as it was.", pytrace=False)
    if additions:
        advice = "These only add. If they are meant to last for ever, run: make reference"
        pytest.fail("\n  ".join([advice, *additions]), pytrace=False)


PINNED = """\
m.Store: class
m.Store: requires get
m.Store.get: method(key)
m.f: function(a, /, b, c=, *, d, e=, **more)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_a_break"),
    [
        ("m.Store.get: method(key)\n", "", True),
        ("method(key)", "async method(key)", True),
        ("method(key)", "method(key, fresh=)", True),
        ("requires get\n", "requires get\nm.Store: requires put\n", True),
        (" b,", " renamed,", True),
        ("c=", "c", True),
        ("c=", "new=, c=", True),
        ("c=, *", "*, c=", True),
        ("/, b", "b, /", True),
        ("e=", "e=, new", True),
        (", **more", "", True),
        ("(a,", "(renamed,", False),
        ("c=", "c=, new=", False),
        ("d, e=", "new=, e=, d=", False),
        ("m.Store: requires get\n", "", False),
        ("m.f:", "m.Queue: class\nm.Queue: requires take\nm.f:", False),
    ],
)
def test_a_break_is_told_from_an_addition(old, new, is_a_break):
    breaks, additions = pins.changes(PINNED, PINNED.replace(old, new))
    assert bool(breaks) == is_a_break
    assert breaks or additions


def test_every_public_name_has_a_docstring():
    summaries = {}
    for name, thing in EXPORTS.items():
        if inspect.isclass(thing) or inspect.isfunction(thing):
            summaries[name] = surface.summary_of(thing)
        for key, member in surface.members_of(thing).items() if inspect.isclass(thing) else ():
            if member.function is not None and key not in surface.PROTOCOLS:
                summaries[f"{name}.{key}"] = member.summary
    assert "outlast.Engine.start" in summaries
    assert [name for name, summary in summaries.items() if not summary] == []


def test_every_exported_error_is_an_outlast_error():
    errors = [thing for name, thing in EXPORTS.items() if name.endswith("Error")]
    assert [error for error in errors if not issubclass(error, outlast.OutlastError)] == []


def test_a_lazy_package_makes_up_no_names():
    assert not hasattr(outlast.testing, "nothing")


def hidden_in_annotations(cls):
    """The names in a class's annotations that mean one of its own members there."""
    members, annotations = set(), []
    for node in cls.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            members.add(node.name)
            arguments = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
            annotations += [node.returns, *(each.annotation for each in arguments)]
        elif isinstance(node, ast.AnnAssign):
            if node.value or any("slots=True" in ast.unparse(d) for d in cls.decorator_list):
                members.add(node.target.id)
            annotations.append(node.annotation)
        elif isinstance(node, ast.Assign):
            members.update(map(ast.unparse, node.targets))
    nodes = (node for each in filter(None, annotations) for node in ast.walk(each))
    return members & {node.id for node in nodes if isinstance(node, ast.Name)}


def test_no_member_hides_a_name_that_its_class_has_in_an_annotation():
    """Python 3.14 evaluates annotations late, when `list` may have become a method."""
    hidden = [
        f"{path.relative_to(pins.SOURCE)}: {node.name}.{name}"
        for path in pins.SOURCE.rglob("*.py")
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.ClassDef)
        for name in hidden_in_annotations(node)
    ]
    assert hidden == []
