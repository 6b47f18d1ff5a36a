"""With no annotation, plain values come back exactly and everything else is refused."""

import json
import subprocess
import sys
from collections import Counter, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from http import HTTPStatus
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast._model.codec import UNTYPED, codec_for, encode_message, same_value
from outlast._model.errors import InvalidInputError, SerializationError
from outlast._model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES

PARIS = ZoneInfo("Europe/Paris")


def through_a_history(text):
    pretty = json.dumps(json.loads(text), indent=2)
    return json.dumps(json.loads(pretty), ensure_ascii=False, separators=(",", ":"))


def nested(depth, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -7,
        -0.0,
        1e22,
        "tab\tnew\nline\x00 é",
        "caf\udce9 \\u0041 \ud83d\ude00",
        {"caf\udce9": 1},
        (1, (2, [3])),
        {1},
        frozenset({(1, 2)}),
        b"\xff\x00",
        {1: "a", "1": "b", (2, 3): None, None: 0},
        {"$tuple": [1]},
        {"$reference": 0},
        {"$dict": {"$set": (1,)}},
        [float("nan"), float("inf"), float("-inf")],
        datetime(2026, 1, 2, 3, 4, 5, 6),
        datetime(2026, 1, 2, tzinfo=UTC),
        datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=1), "CET")),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS),
        time(9, 30, tzinfo=PARIS),
        date.min,
        timedelta.max,
        timedelta(microseconds=-1),
        Decimal("1.10"),
        Decimal("sNaN"),
        UUID(int=7),
    ],
    ids=ascii,
)
def test_a_plain_value_comes_back_exactly(value):
    text = UNTYPED.encode(value, "It")
    assert repr(UNTYPED.decode(text)) == repr(value)
    assert through_a_history(text) == text.encode().decode()
    assert not {"\n", "\t"} & set(text)


def test_a_huge_int_comes_back():
    assert UNTYPED.decode(through_a_history(UNTYPED.encode(-(10**5000), "It"))) == -(10**5000)


def test_json_is_stored_as_it_is():
    value = {"b": [1, 2.5, None], "a": "é", "schema": {"$ref": "#/x"}}
    assert UNTYPED.encode(value, "It") == '{"b":[1,2.5,null],"a":"é","schema":{"$ref":"#/x"}}'


def test_a_set_is_written_in_sorted_order():
    assert UNTYPED.encode({8, 1, "b", "a"}, "It") == '{"$set":["a","b",1,8]}'


KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text('a$"\\\n\udc80é', max_size=4),
    st.sampled_from(["$tuple", "$dict", "$str"]),
    st.binary(max_size=4),
    st.datetimes(timezones=st.sampled_from([None, UTC, PARIS])),
    st.timedeltas(),
)
VALUES = st.recursive(
    KEYS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS, inner, max_size=2)
        | st.frozensets(KEYS, max_size=1)
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(VALUES)
def test_any_plain_value_comes_back_with_or_without_a_loose_annotation(value):
    text = through_a_history(UNTYPED.encode([value], "It"))
    assert repr(UNTYPED.decode(text)) == repr([value])
    assert repr(codec_for(list).decode(text)) == repr([value])
    typed = through_a_history(codec_for(list).encode([value], "It"))
    assert repr(UNTYPED.decode(typed)) == repr([value])


@pytest.mark.parametrize(
    "stranger", [object(), HTTPStatus.OK, Counter("a"), namedtuple("Point", "x")(1), bytearray()]
)
def test_an_unknown_type_is_refused_with_its_place_and_the_remedy(stranger):
    with pytest.raises(SerializationError) as caught:
        UNTYPED.encode({"items": [0, 1, {"price": stranger}]}, 'The result of step "charge"')
    message = str(caught.value)
    assert message.startswith('The result of step "charge" cannot be stored')
    assert f".items[2].price is of type {type(stranger).__name__}" in message
    assert "returns=" in message


def test_a_time_zone_without_a_name_is_refused():
    class Seasonal(tzinfo):
        def utcoffset(self, moment):
            return moment and timedelta(hours=1)

    with pytest.raises(SerializationError, match=r"Seasonal.*Use zoneinfo"):
        UNTYPED.encode(datetime(2026, 1, 1, tzinfo=Seasonal()), "It")


ENCODERS = pytest.mark.parametrize(
    "encode",
    [UNTYPED.encode, codec_for(list).encode, encode_message],
    ids=["untyped", "typed", "message"],
)


@ENCODERS
def test_a_cycle_is_refused(encode):
    value = [{}]
    value[0]["back"] = value
    with pytest.raises(SerializationError, match=r"\[0\]\.back contains itself"):
        encode(value, "It")


@ENCODERS
def test_nesting_is_allowed_up_to_the_limit(encode):
    deepest = [nested(MAX_NESTING - 1, lambda inner: {1: inner})]
    assert UNTYPED.decode(encode(deepest, "It")) == deepest
    for too_deep in ([deepest], [deepest[0], deepest], nested(5000)):
        with pytest.raises(SerializationError, match="more than 100 levels"):
            encode(too_deep, "It")


@ENCODERS
def test_shared_references_that_expand_hugely_are_refused_without_expanding(encode):
    with pytest.raises(SerializationError, match="more than 16 MiB"):
        encode(nested(60, lambda inner: [inner, inner]), "It")


@ENCODERS
def test_an_iterator_is_refused_unread(encode):
    items = iter([1, 2])
    with pytest.raises(SerializationError, match="Collect its items"):
        encode([items], "It")
    assert list(items) == [1, 2]


def test_the_size_limit_counts_bytes():
    assert len(UNTYPED.encode("a" * (MAX_PAYLOAD_BYTES - 2), "It")) == MAX_PAYLOAD_BYTES
    with pytest.raises(SerializationError, match="more than 16 MiB"):
        UNTYPED.encode("é" * (MAX_PAYLOAD_BYTES // 2), "It")


@pytest.mark.parametrize(
    "text",
    ["", "{", "NaN", '{"$tuple":"ab"}', '{"$set":[[]]}', '{"$date":"x"}', '{"$reference":0}'],
)
def test_damaged_text_gives_a_one_line_error(text):
    with pytest.raises(SerializationError, match=r"\AThe stored value cannot be read.*\Z"):
        UNTYPED.decode(text)


def test_typed_in_json_has_no_tags():
    value = UNTYPED.parse('\ufeff{"$tuple": [1]}', "The input")
    assert value == {"$tuple": [1]} == UNTYPED.decode(UNTYPED.encode(value, "It"))


@pytest.mark.parametrize("codec", [UNTYPED, codec_for(list[float]), codec_for(float)])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'a': 1}", "not valid JSON.*column 2"),
        ("[NaN]", "NaN is not a JSON value"),
        ("[1e999]", "too large for a float"),
        pytest.param("[" * 101 + "]" * 101, "100 levels", id="deep"),
        pytest.param("[" * 100_000 + "]" * 100_000, "nested", id="deeper"),
        pytest.param(" " * MAX_PAYLOAD_BYTES + "1", "16 MiB", id="huge"),
    ],
)
def test_bad_typed_in_json_is_invalid_input(codec, text, cause):
    with pytest.raises(InvalidInputError, match=f"^The input .*{cause}"):
        codec.parse(text, "The input")


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ('{"a":1,"b":2}', '{"b":2,"a":1}', True),
        ('{"$set":[1,{"$float":"nan"}]}', '{"$set":[{"$float":"nan"},1]}', True),
        ('{"a":1}', '{"a":1,"b":2}', False),
        ("[1,2]", "[2,1]", False),
        ("[1]", "[true]", False),
        ("1", "1.0", False),
        ('{"$set":[1]}', '{"$set":[true]}', False),
        ('{"$dict":[[1,0]]}', '{"$dict":[[true,0]]}', False),
        ("[1]", '{"$tuple":[1]}', False),
        ("{", "1", False),
    ],
)
def test_same_value_ignores_order_but_not_types(a, b, same):
    assert same_value(a, b) is same_value(b, a) is same


def test_plain_values_need_no_pydantic():
    script = """
import sys
from outlast._model.codec import UNTYPED, codec_for, encode_message
from outlast._model.failures import record_failure
from outlast._model.fingerprint import fingerprint
for value in (1, "a", 1.5, True, None):
    codec = codec_for(type(value))
    codec.decode(codec.encode(codec.coerce(value, "It"), "It"))
UNTYPED.decode(encode_message({1: (2,)}, "It"))
record_failure(ValueError(object()))
fingerprint({"a": [object()]})
print("pydantic" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
