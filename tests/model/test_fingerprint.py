"""Changed arguments are noticed and named; harmless changes block nothing."""

import json
import os
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from outlast._model.fingerprint import fingerprint, first_difference, summarise

Colour = Enum("Colour", {"RED": "red", "BLUE": "blue"})
Point = namedtuple("Point", "x y")


class Order(BaseModel, extra="allow"):
    total: int


@dataclass(slots=True, frozen=True)
class Parcel:
    weight: int


def stored(**arguments):
    return json.loads(
        json.dumps(fingerprint(arguments), ensure_ascii=False, allow_nan=False).encode()
    )


def difference(before, after):
    return first_difference(stored(x=before), fingerprint({"x": after}))


def test_a_sketch_reads_like_the_arguments():
    sketch = stored(order=Order(total=10), qty=2)
    assert sketch == {"order": {"total": 10}, "qty": 2}
    assert summarise(sketch) == "order.total=10, qty=2"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (Order(total=10), Order(total=99), ("x.total", "10", "99")),
        (Order(total=1, tip=1), Order(total=1, tip=2), ("x.tip", "1", "2")),
        ([Parcel(1)], [Parcel(2)], ("x[0].weight", "1", "2")),
        (Point(1, 2), Point(1, 3), ("x.y", "2", "3")),
        (1, True, ("x", "1", "True")),
        ([0], [False], ("x[0]", "0", "False")),
        ([1], [1, 2], ("x", "[1]", "[1, 2]")),
        ({"a": 1}, {"b": 1}, ("x", '{"a": 1}', '{"b": 1}')),
        ({7: "a"}, {7: "b"}, ("x[7]", '"a"', '"b"')),
        ({"a b": 1}, {"a b": None}, ('x["a b"]', "1", "None")),
        (Colour.RED, Colour.BLUE, ("x", '"red"', '"blue"')),
        (object(), len, ("x", "<object>", "<builtin_function_or_method>")),
    ],
)
def test_a_difference_is_named_and_shown(before, after, expected):
    assert difference(before, after) == expected


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (datetime(2026, 1, 1), datetime(2026, 1, 1, tzinfo=UTC)),
        (date(2026, 1, 1), date(2026, 1, 2)),
        (timedelta(1), timedelta(2)),
        (Decimal("1.5"), Decimal("1.6")),
        (UUID(int=1), UUID(int=2)),
        (Path("a"), Path("b")),
        (b"a", b"b"),
        (b"a" * 999, b"a" * 500 + b"b" + b"a" * 498),
        ("a" * 10**6, "a" * (10**6 - 1) + "b"),
        ("\udc80", "\udc81"),
        (10**5000, 10**5000 + 1),
        (float("nan"), float("inf")),
        ({1, 2}, {1, 3}),
        (set(range(500)), set(range(501)) - {250}),
        ([0] * 3000, [0] * 1500 + [False] + [0] * 1499),
        ([0] * 10**5, [0] * (10**5 - 1) + [1]),
        ([(1, 2)] * 100, [(1, 2)] * 99 + [(1, 3)]),
        ([Parcel(1)] * 100, [Parcel(1)] * 101),
        ({"$": "..."}, {"$": "other"}),
        ({"$length": 1}, {"$length": 2}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_changed_value_differs_and_an_unchanged_one_does_not(before, after):
    assert difference(before, before) is None
    _, recorded, now = difference(before, after)
    assert recorded != now


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Order(total=1), Order(total=1, tip=2)),
        ({"total": 1}, Order(total=1)),
        ({}, {"a": 1}),
        ((1, 2), [1, 2]),
        (1, 1.0),
        ([1] * 100, [1.0] * 100),
        (object(), object()),
        ({object(): 1, object(): 2}, {object(): 2, object(): 1}),
        (SecretStr("old"), SecretStr("new")),
    ],
)
def test_a_harmless_change_is_no_difference(before, after):
    assert difference(before, after) is None
    assert difference(after, before) is None


def test_a_renamed_parameter_is_no_difference():
    assert first_difference(stored(order=1), stored(purchase=1)) is None


@pytest.mark.parametrize("collect", [list, frozenset])
def test_added_fields_block_nothing_whatever_they_do_to_the_budget(collect):
    added = [f"a{n}" for n in range(150)]
    old = make_dataclass("Row", ["z"], frozen=True)
    new = make_dataclass("Row", [*added, "z"], frozen=True)
    before = collect(old((n, n)) for n in range(40))
    after = collect(new(*[tuple(range(50))] * 150, (n, n)) for n in range(40))
    assert difference(before, after) is None
    assert difference(after, before) is None


def test_a_large_argument_does_not_hide_a_change_in_a_small_one():
    large = [[list(range(30))] * 30] * 30
    found = first_difference(stored(a=large, b=Order(total=1)), stored(a=large, b=Order(total=2)))
    assert found == ("b.total", "1", "2")


def test_other_objects_count_by_type_and_none_of_their_code_runs():
    touched = []

    class Client(dict):
        def __getattribute__(self, name):
            touched.append(name)

        def __iter__(self):
            touched.append("iter")

    rows = iter([1])
    sketch = stored(client=Client(a=1), rows=rows, key=SecretStr("hunter2"))
    assert summarise(sketch) == "client=<Client>, rows=<list_iterator>, key=<SecretStr>"
    assert (touched, list(rows)) == ([], [1])


def test_a_sketch_stays_small_whatever_the_argument():
    cycle, shared = {}, "x" * 10**6
    cycle["self"] = cycle
    for _ in range(50):
        shared = [shared] * 1000
    wide = dict.fromkeys(range(10**5))
    sketch = stored(cycle=cycle, shared=shared, wide=wide, members=set(wide))
    assert len(json.dumps(sketch)) < 20_000
    assert first_difference(sketch, sketch) is None
    assert len(summarise(sketch)) < 250


def test_a_summary_is_one_short_printable_line():
    line = summarise(stored(text="a\nb\x9b", **{f"n{n}": n for n in range(100)}))
    assert line.startswith('text="a\\nb\\x9b", n0=0')
    assert line.endswith(", ...")
    assert len(line) < 110


def test_a_sketch_is_the_same_in_every_process():
    script = """
from outlast._model.fingerprint import fingerprint
words = {f"w{n}" for n in range(300)}
print(fingerprint({"a": words, "b": dict.fromkeys(words, object()), "c": {("x", 1), "y", b"z"}}))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


LEAVES = st.none() | st.integers() | st.floats() | st.text("a$.\udc80", max_size=3) | st.dates()
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(LEAVES, inner, max_size=3)
        | st.frozensets(LEAVES, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(VALUES, VALUES)
def test_a_value_matches_itself_and_differing_is_mutual(a, b):
    assert difference(a, a) is None
    assert (difference(a, b) is None) == (difference(b, a) is None)
    assert summarise(stored(x=a)).isprintable()
