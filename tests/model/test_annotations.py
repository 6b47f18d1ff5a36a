"""One annotation is resolved at a time, wherever its names live."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Coroutine
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import pytest

from outlast._model.annotations import Unresolved, annotation_of

if TYPE_CHECKING:
    from sqlite3 import Connection


def charge(connection: Connection, amount: Annotated[Decimal, "EUR"], note) -> list[Decimal]: ...


class Shop:
    class Receipt: ...

    def __init__(self, name: str) -> None: ...

    def sell(self) -> Receipt: ...

    async def __call__(self) -> Shop: ...


def test_an_unresolvable_neighbour_does_not_matter():
    assert annotation_of(charge, "amount") == Annotated[Decimal, "EUR"]
    assert annotation_of(charge, "return") == list[Decimal]


def test_an_unresolvable_annotation_says_why():
    cause = "NameError: name 'Connection' is not defined"
    assert annotation_of(charge, "connection") == Unresolved("Connection", cause)


@pytest.mark.parametrize(
    ("fn", "name"), [(charge, "note"), (lambda: 1, "return"), (len, "return"), ([].pop, "return")]
)
def test_a_missing_annotation_is_any(fn, name):
    assert annotation_of(fn, name) is Any


def test_wrappers_are_seen_through():
    @functools.wraps(charge)
    def logged(*args) -> int: ...

    for wrapper in (logged, functools.cache(charge), functools.partial(logged, None)):
        assert annotation_of(wrapper, "return") == list[Decimal]


def test_methods_and_callable_objects_see_the_names_in_their_class():
    assert annotation_of(Shop("").sell, "return") is Shop.Receipt
    assert annotation_of(Shop(""), "return") is Shop


def test_a_class_returns_itself_and_takes_what_its_constructor_takes():
    assert annotation_of(Shop, "return") is Shop
    assert annotation_of(Shop, "name") is str


def test_a_local_class_is_found_in_the_closure_or_in_given_names():
    class Local: ...

    def uses_it() -> Local:
        return Local()

    def only_names_it() -> Local: ...

    assert annotation_of(uses_it, "return") is Local
    assert isinstance(annotation_of(only_names_it, "return"), Unresolved)
    assert annotation_of(only_names_it, "return", {"Local": Local}) is Local


def test_the_result_is_what_awaiting_gives():
    def later(job: Awaitable[int]) -> Awaitable[int]: ...
    def nothing() -> Coroutine[Any, Any, None]: ...
    def anything() -> Awaitable: ...

    assert annotation_of(later, "return") is int
    assert annotation_of(later, "job") == Awaitable[int]
    assert annotation_of(nothing, "return") is type(None)
    assert annotation_of(anything, "return") is Any
