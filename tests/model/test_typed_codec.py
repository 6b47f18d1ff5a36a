"""With an annotation, a value comes back the same or is refused; messages suit any receiver."""

import inspect
import json
import traceback
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    AnyUrl,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    RootModel,
    SecretStr,
    field_serializer,
)

from outlast._model.annotations import Unresolved
from outlast._model.codec import UNTYPED, codec_for, encode_message, same_value
from outlast._model.errors import InvalidInputError, SerializationError

T = TypeVar("T")
AUTUMN = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))


class Colour(Enum):
    RED = "red"


class Item(BaseModel, frozen=True):
    price: int

    @cached_property
    def doubled(self):
        return self.price * 2


class Gift(Item, frozen=True):
    note: str


class Order(BaseModel):
    items: list[Item]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    colour: Colour
    at: datetime
    path: Path
    blob: bytes
    count: int = 0


class Aliased(BaseModel):
    user_id: int = Field(alias="userId")


class ReadsOtherNames(BaseModel):
    a: int = Field(validation_alias=AliasChoices("A", "aa"))
    b: int = Field(validation_alias=AliasPath("outer", "b"))
    c: int = Field(0, serialization_alias="C")


class Loose(BaseModel, extra="allow"):
    payload: Any = None


class Page(BaseModel, Generic[T]):
    rows: list[T]


class Embedded(BaseModel):
    data: Json[list[int]]


class Tagged(BaseModel):
    tags: set[int]


class Login(BaseModel):
    password: SecretStr


class MaskedByMethod(BaseModel):
    password: str

    @field_serializer("password")
    def mask(self, _):
        return "***"


Masked = Annotated[str, PlainSerializer(lambda _: "***")]


@dataclass
class MaskedByAnnotation:
    password: Masked | None


class Hidden(BaseModel):
    kept_out: int = Field(0, exclude=True)
    _private: int = 0


@dataclass(slots=True)
class Parcel:
    size: tuple[int, int]
    colour: Colour


@dataclass
class Note:
    text: str


class Point(NamedTuple):
    x: int
    y: int


class Connection:
    pass


class Early(BaseModel):
    late: "Late"


EARLY_CODEC = codec_for(Early)


class Late(BaseModel):
    n: int


def strict(at=datetime(2026, 1, 1), blob=b"ok"):
    return Strict(colour=Colour.RED, at=at, path=Path("/a"), blob=blob)


def with_attribute(value, name):
    setattr(value, name, 1)
    return value


VALUES = pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, 7),
        (float, float("inf")),
        (str, "caf\udce9"),
        (bool, False),
        (None, None),
        (bytes, b"\xff"),
        (Colour, Colour.RED),
        (Path, Path("caf\udce9")),
        (Decimal, Decimal("1.10")),
        (timedelta, timedelta(days=400, microseconds=1)),
        (datetime, AUTUMN),
        (AnyUrl, AnyUrl("https://example.com/a")),
        (IPv4Address, IPv4Address("192.0.2.1")),
        (Literal["a", 1], 1),
        (str | UUID, UUID(int=1)),
        (list[float], [1e16, 1e-7, float("nan"), -0.0]),
        (list[float | None], [float("inf")]),
        (Sequence[int], (1, 2)),
        (deque[int], deque([1])),
        (dict, {"at": datetime(2026, 1, 1), "pair": (1, 2), 3: {4}}),
        (dict[str, list[int]], {"$tuple": [1]}),
        (dict[tuple[int, int], Colour], {(1, 2): Colour.RED}),
        (dict[Colour, int], {Colour.RED: 1}),
        (Order, Order(items=[Item(price=1)])),
        (set[Item], {Item(price=1)}),
        (tuple[set[Item], bytes], ({Item(price=1)}, b"\xff")),
        (Strict, strict()),
        (Strict, strict(AUTUMN, b"\xff")),
        (tuple[Strict, int], (strict(), 1)),
        (Aliased, Aliased(userId=1)),
        (ReadsOtherNames, ReadsOtherNames(A=1, outer={"b": 2}, c=3)),
        (Loose, Loose(payload=(1, 2), more=b"x")),
        (Embedded, Embedded(data="[1]")),
        (Tagged, Tagged(tags={1, 2})),
        (RootModel[list[int]], RootModel[list[int]]([1])),
        (Page[Item], Page[Item](rows=[Item(price=1)])),
        (Parcel, Parcel((1, 2), Colour.RED)),
        (Point, Point(1, 2)),
    ],
    ids=lambda part: ascii(part)[:30],
)


@VALUES
def test_an_annotated_value_comes_back_exactly(annotation, value):
    codec = codec_for(annotation)
    text = codec.encode(value, "It")
    assert repr(codec.decode(text)) == repr(value)
    assert json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":")) == text


@VALUES
def test_a_message_is_rebuilt_by_the_receivers_annotation(annotation, value):
    assert repr(codec_for(annotation).decode(encode_message(value, "It"))) == repr(value)


def test_a_model_is_stored_as_ordinary_json():
    assert codec_for(Aliased).encode(Aliased(userId=1), "It") == '{"userId":1}'
    utc = codec_for(datetime).encode(datetime(2026, 1, 1, tzinfo=UTC), "It")
    assert utc == '"2026-01-01T00:00:00Z"'


def test_a_datetime_that_pydantic_parsed_can_be_stored_with_no_annotation():
    moment = codec_for(datetime).decode('"2026-01-01T00:00:00+02:00"')
    assert UNTYPED.decode(UNTYPED.encode(moment, "It")).isoformat() == moment.isoformat()


@pytest.mark.parametrize(
    ("annotation", "value", "back"),
    [
        (float, 1, 1.0),
        (list[float], [1], [1.0]),
        (dict[str, int], Counter(a=1), {"a": 1}),
        (dict[str, int], defaultdict(int, a=1), {"a": 1}),
        (dict, OrderedDict(a=(1,)), {"a": (1,)}),
        (Page[int], Page(rows=[1]), Page[int](rows=[1])),
    ],
)
def test_harmless_widening_is_allowed(annotation, value, back):
    codec = codec_for(annotation)
    assert repr(codec.decode(codec.encode(value, "It"))) == repr(back)


def test_a_cached_property_is_no_part_of_the_value():
    item = Item(price=2)
    assert item.doubled == 4
    assert codec_for(Item).encode(item, "It") == '{"price":2}'


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (int, "5", "it is of type str, not int"),
        (int, True, "it is of type bool, not int"),
        (None, 0, "it is of type int, not None"),
        (float, 2**53 + 1, "it is of type int, not float"),
        (list[float], [2**53 + 1], r"\[0\] would come back changed"),
        (list[int], [1, "2"], r"\[1\] is of type str but would come back as int"),
        (list[int], [1, "x"], r"\[1\] does not fit list\[int\]"),
        (set[int], {True}, "it would come back changed"),
        (Item, {"price": 1}, "it is of type dict but would come back as Item"),
        (Order, Order(items=[Gift(price=1, note="")]), r"\.items\[0\] is of type Gift"),
        (dict, {"item": Item(price=1)}, r"\.item is of type Item but would come back as dict"),
        (Loose, Loose(payload=[Connection()]), r"\.payload\[0\] is of type Connection"),
        (Hidden, Hidden(kept_out=1), r"\.kept_out would come back changed"),
        (Hidden, with_attribute(Hidden(), "_private"), r"\._private would come back changed"),
        (Note, with_attribute(Note(""), "added"), r"\.added would be lost"),
        (Annotated[int, AfterValidator(lambda n: n + 1)], 1, "it would come back changed"),
        (Annotated[int, AfterValidator(lambda n: n / 0)], 1, "ZeroDivisionError"),
    ],
)
def test_a_value_that_would_come_back_different_is_refused(annotation, value, cause):
    with pytest.raises(SerializationError, match=f"^The output cannot be stored: .*{cause}.*annot"):
        codec_for(annotation).encode(value, "The output")


@pytest.mark.parametrize(
    "value",
    [
        SecretStr("hunter2"),
        Login(password="hunter2"),
        Loose(payload={"key": SecretStr("hunter2")}),
        MaskedByMethod(password="hunter2"),
        MaskedByAnnotation("hunter2"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_masked_secret_is_refused_and_never_shown(value):
    for encode in (codec_for(type(value)).encode, UNTYPED.encode, encode_message):
        with pytest.raises(SerializationError) as caught:
            encode(value, "It")
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_refusal_of_a_secret_says_where_it_is():
    with pytest.raises(SerializationError, match=r"\.password is a secret.*look it up"):
        codec_for(Login).encode(Login(password="hunter2"), "It")


def test_a_mask_in_the_annotation_is_not_written_around():
    with pytest.raises(SerializationError, match="would come back changed"):
        codec_for(list[Masked]).encode(["hunter2"], "It")


@pytest.mark.parametrize(
    ("annotation", "hint"),
    [
        (Connection, "Connection is of no help.*pydantic cannot handle it"),
        (list["Nowhere"], "Nowhere.* is of no help"),  # noqa: F821
        (Unresolved("Order", "NameError: no Order"), '"Order" cannot be resolved.*no Order'),
    ],
)
def test_an_unusable_annotation_stores_plain_data_and_explains_refusals(annotation, hint):
    codec = codec_for(annotation)
    assert codec.decode(codec.encode((1, 2), "It")) == (1, 2)
    assert codec.coerce([1], "It") == codec.parse("[1]", "It") == [1]
    with pytest.raises(SerializationError, match=hint):
        codec.encode(Connection(), "It")


def test_a_model_may_refer_to_a_class_defined_after_its_codec():
    assert EARLY_CODEC.decode('{"late":{"n":1}}').late == Late(n=1)


@pytest.mark.parametrize("annotation", [Any, object, inspect.Parameter.empty])
def test_no_annotation_means_untyped(annotation):
    assert codec_for(annotation) is UNTYPED


def test_codecs_are_cached_but_unions_keep_their_order():
    assert codec_for(list[Item]) is codec_for(list[Item])
    assert repr(codec_for(list[int | float]).decode('["1"]')) == "[1]"
    assert repr(codec_for(list[float | int]).decode('["1"]')) == "[1.0]"


def test_an_unhashable_annotation_has_a_codec():
    annotation = Annotated[int, {"unit": "cents"}]
    assert codec_for(annotation) is codec_for(annotation)
    assert codec_for(annotation).decode("1") == 1


def test_an_annotation_added_between_deploys_reads_the_old_text():
    old = UNTYPED.encode({"size": (1, 2), "colour": "red"}, "It")
    assert codec_for(Parcel).decode(old) == Parcel((1, 2), Colour.RED)


@pytest.mark.parametrize(
    ("annotation", "text", "cause"),
    [
        (Order, '{"items":[{},{}]}', r"Order: items\[0\]\.price: Field required \(and 1 more\)"),
        (Order, '{"items":{"$tuple":[1]}}', r"Order: items\[0\]"),
        (bool, '"yes"', "bool: it is of type str"),
        (int, "true", "int: it is of type bool"),
    ],
)
def test_text_that_no_longer_fits_gives_a_one_line_cause(annotation, text, cause):
    with pytest.raises(SerializationError, match=rf"\AThe stored value does not fit {cause}.*\Z"):
        codec_for(annotation).decode(text)


def test_a_strict_field_stays_strict_when_the_text_holds_tags():
    fields = {"colour": "red", "at": AUTUMN, "path": "/a", "blob": b""}
    assert codec_for(Strict).decode(encode_message(fields | {"count": 5}, "It")).count == 5
    with pytest.raises(SerializationError, match="does not fit Strict"):
        codec_for(Strict).decode(encode_message(fields | {"count": "5"}, "It"))


def test_each_decode_gives_a_fresh_object():
    codec_for(Order).decode('{"items":[]}').items.append(1)
    assert codec_for(Order).decode('{"items":[]}').items == []


def test_coerce_converts_what_a_caller_passes():
    assert codec_for(Order).coerce({"items": [{"price": "1"}]}, "It").items == [Item(price=1)]
    assert codec_for(tuple[int, int]).coerce([1, 2], "It") == (1, 2)
    assert codec_for(int).coerce("5", "It") == 5


def test_coerce_leaves_a_model_instance_alone():
    class Rechecked(BaseModel, revalidate_instances="always"):
        pass

    value = Rechecked()
    assert codec_for(Rechecked).coerce(value, "It") is value


def test_bad_input_is_explained_field_by_field():
    given = {"items": [{"price": None}, {}]}
    codec = codec_for(Order)
    for accept, argument in ((codec.coerce, given), (codec.parse, json.dumps(given))):
        with pytest.raises(InvalidInputError) as caught:
            accept(argument, "The input")
        assert str(caught.value).splitlines() == [
            "The input does not fit Order:",
            "  items[0].price: Input should be a valid integer",
            "  items[1].price: Field required",
        ]


def test_a_long_list_of_problems_is_cut_short():
    with pytest.raises(InvalidInputError, match=r"\[9\].*\n  and 90 more$"):
        codec_for(list[int]).coerce([None] * 100, "The input")


def test_a_validator_that_crashes_gives_invalid_input():
    with pytest.raises(InvalidInputError, match="a validator raised ZeroDivisionError"):
        codec_for(Annotated[int, AfterValidator(lambda n: n / 0)]).coerce(1, "The input")


def test_typed_in_json_satisfies_a_strict_model():
    text = '{"colour": "red", "at": "2026-01-01T00:00:00", "path": "/a", "blob": "ok"}'
    assert codec_for(Strict).parse(text, "The input") == strict()


def test_a_message_is_plain_data_to_a_receiver_with_no_annotation():
    message = [Loose(payload=Item(price=1)), Colour.RED, Path("a"), Point(1, 2), Counter(a=1)]
    plain = [{"payload": {"price": 1}}, "red", "a", (1, 2), {"a": 1}]
    assert UNTYPED.decode(encode_message(message, "It")) == plain


def test_a_message_leaves_out_excluded_fields():
    assert encode_message(Hidden(kept_out=1), "It") == "{}"


@pytest.mark.parametrize(
    ("value", "cause"),
    [({"a": Connection()}, r"\.a is of type Connection"), ({Item(price=1): 1}, "has keys")],
)
def test_a_message_that_no_receiver_could_read_is_refused(value, cause):
    with pytest.raises(SerializationError, match=cause):
        encode_message(value, "It")


def test_equal_messages_are_the_same_whatever_the_order_of_their_sets():
    one, other = Tagged(tags=[0, 8]), Tagged(tags=[8, 0])
    assert list(one.tags) != list(other.tags)
    assert same_value(encode_message(one, "It"), encode_message(other, "It"))


def test_same_value_reads_through_the_annotation():
    assert same_value('{"tags":[1,2]}', '{"tags":{"$set":[2,1]}}', codec_for(Tagged))
    assert not same_value('{"tags":[1,2]}', '{"tags":[1,3]}', codec_for(Tagged))
    assert not same_value('{"tags":[1,2]}', "0", codec_for(Tagged))
