"""What an expression can be known to stand for. None is the answer wherever there is doubt."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from outlast.cli._lint.scopes import Scope


@dataclass(frozen=True)
class Instance:
    of: Scope


@dataclass(frozen=True)
class Collection:
    is_set: bool
    item: "Meaning"


@dataclass(frozen=True)
class Pending:
    """A coroutine, which does nothing until it is awaited."""

    result: "Meaning"


# A `Scope` is a function or a class of the user's, and a `Path` one of their modules. Text is the
# full name of something from a library.
Meaning: TypeAlias = Scope | Path | str | Instance | Collection | Pending | None


def collection_of(item: Meaning, *, is_set: bool) -> Collection:
    """Meanings do not nest without end, so that comparing two takes no time."""
    return Collection(is_set, None if isinstance(item, Collection | Pending) else item)


def pending(result: Meaning) -> Pending:
    return Pending(None if isinstance(result, Pending) else result)


def item_of(meaning: Meaning) -> Meaning:
    return meaning.item if isinstance(meaning, Collection) else None


def is_set(meaning: Meaning) -> bool:
    return isinstance(meaning, Collection) and meaning.is_set


def function_in(meaning: Meaning) -> Scope | None:
    return meaning if isinstance(meaning, Scope) and meaning.is_function else None
