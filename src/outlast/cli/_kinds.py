"""The kinds of value that options take, checked before a command begins."""

from enum import StrEnum
from typing import Any

import click
from click.shell_completion import CompletionItem

from outlast import InvalidDurationError
from outlast._model.durations import to_seconds
from outlast.cli._exits import Mistake


class _Kind(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        assert param is not None
        return self.read(str(value), param.opts[0])

    def read(self, given: str, option: str) -> object:
        raise NotImplementedError


class Number(_Kind):
    name = "n"

    def __init__(self, least: int = 1, most: int = 1_000_000, noun: str = "whole number") -> None:
        self._least, self._most, self._noun = least, most, noun

    def read(self, given: str, option: str) -> int:
        try:
            if self._least <= (number := int(given)) <= self._most:
                return number
        except ValueError:
            pass
        raise Mistake(
            f"{option} is {given!r:.60}. Give a {self._noun} from {self._least:,} to "
            f"{self._most:,}."
        )


class Seconds(_Kind):
    name = "duration"

    def read(self, given: str, option: str) -> float:
        try:
            return to_seconds(given, option)
        except InvalidDurationError as error:
            raise Mistake(str(error).replace("a timedelta, ", "")) from None


class Members(_Kind):
    """One member of an enum, or several with commas."""

    def __init__(self, enum: type[StrEnum], noun: str) -> None:
        self._enum, self.name = enum, noun

    def read(self, given: str, option: str) -> list[StrEnum]:
        return [self._member(name) for name in given.split(",")]

    def _member(self, name: str) -> StrEnum:
        try:
            return self._enum(name.strip().lower())
        except ValueError:
            names = ", ".join(self._enum)
            raise Mistake(f'"{name}" is not a {self.name}. Give: {names}.') from None

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        chosen, comma, _ = incomplete.rpartition(",")
        left = [each for each in self._enum if each not in chosen.split(",")]
        return [CompletionItem(f"{chosen}{comma}{each}") for each in left]
