"""Wherever a serializer masks a value, that value is never stored unmasked."""

import json
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, NewType, TypeVar

import pytest
from pydantic import BaseModel, Field, PlainSerializer, WrapSerializer, field_serializer
from pydantic_core import core_schema
from typing_extensions import TypeAliasType, TypedDict

from outlast._model.codec import codec_for, encode_message
from outlast._model.errors import SerializationError
from outlast._model.fingerprint import fingerprint, first_difference

T = TypeVar("T")
Masked = Annotated[str, PlainSerializer(lambda _: "***")]
Alias = TypeAliasType("Alias", Masked)
Keyed = TypeAliasType("Keyed", dict[T, Masked], type_params=(T,))
Password = NewType("Password", Masked)


class Login(TypedDict):
    type: Annotated[str, WrapSerializer(lambda _, __: "***")]


class Tree(TypedDict):
    children: list["Tree"]
    password: Alias


class Excluding(TypedDict, total=False):
    password: Annotated[str, Field(exclude=True)]


class Pair(NamedTuple):
    user: str
    password: Masked


class Masking:
    def __get_pydantic_core_schema__(self, source, handler):
        mask = core_schema.plain_serializer_function_ser_schema(lambda _: "***")
        return core_schema.str_schema(serialization=mask)


class Box(BaseModel, Generic[T]):
    item: T


@dataclass
class Account:
    login: Login


class User(BaseModel):
    name: str
    password: str

    @field_serializer("password")
    def mask(self, _):
        return "***"


RECORDS = [
    Pair("ada", "hunter2"),
    Box[Masked](item="hunter2"),
    Account({"type": "hunter2"}),
    User(name="ada", password="hunter2"),
]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Login, {"type": "hunter2"}),
        (list[Login | None], [{"type": "hunter2"}]),
        (Tree, {"children": [], "password": "hunter2"}),
        (Excluding, {"password": "hunter2"}),
        (Alias, "hunter2"),
        (Keyed[int], {1: "hunter2"}),
        (Password, "hunter2"),
        (Annotated[str, Masking()], "hunter2"),
        *((type(record), record) for record in RECORDS),
    ],
)
def test_a_masked_value_is_refused(annotation, value):
    with pytest.raises(SerializationError) as caught:
        codec_for(annotation).encode(value, "It")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_a_masked_field_reaches_neither_a_message_nor_a_steps_recorded_arguments(record):
    with pytest.raises(SerializationError):
        encode_message(record, "It")
    assert "hunter2" not in json.dumps(fingerprint({"record": record}))


def test_the_other_fields_of_a_masking_model_are_still_compared():
    ada, bob = (fingerprint({"user": User(name=name, password="x")}) for name in ("ada", "bob"))
    assert first_difference(ada, bob) == ("user.name", '"ada"', '"bob"')


class Renamed(BaseModel):
    paths: deque[Path] = Field(validation_alias="in", serialization_alias="out")


class Holder(TypedDict):
    renamed: Renamed
    paths: deque[Path]
    anything: Any


def test_pydantics_own_serializers_are_not_taken_for_masks():
    paths = deque([Path("a")])
    value = {"renamed": Renamed(**{"in": paths}), "paths": paths, "anything": (1,)}
    codec = codec_for(Holder)
    assert codec.decode(codec.encode(value, "It")) == value
