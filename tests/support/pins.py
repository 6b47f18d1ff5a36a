"""Writes tests/public_api.txt, with all that users' programs may rely on: make reference"""

import enum
import inspect
import re
import typing
from inspect import Parameter
from pathlib import Path

import click

import outlast
from outlast.cli._app import outlast as commands
from outlast.cli._exits import Exit
from outlast.dashboard._app import _PAGES
from outlast.testing import pytest_plugin
from outlast.testing.resuming import pytest_plugin as resuming_plugin
from outlast.testing.resuming.reporting import RESUME_FLAG
from tests.support import surface
from tests.support.reference_topics import HANDED_OUT

LISTING = Path(__file__).parents[1] / "public_api.txt"
SOURCE = Path(outlast.__file__).parent

OPENING = """\
# What programs may rely on, one fact on a line. `make reference` writes this file.
# `name=` is a parameter with a default. A line may be added, but once released none may go.
"""

# Python


def _call(parameters):
    return surface.signature_text(parameters, lambda _: "")


def _function(kind, function, *, is_method=False):
    is_awaited, _ = surface.result_of(function)
    return (
        "async " * is_awaited + kind + _call(surface.parameters_of(function, is_method=is_method))
    )


def _class_lines(name, cls):
    yield f"{name}: class"
    yield from (f"{name}: derives from {base.__name__}" for base in surface.bases_of(cls))
    if (parameters := surface.constructor_of(cls)) is not None:
        yield f"{name}: constructor{_call(parameters)}"
    members = surface.members_of(cls)
    if cls.__name__ not in HANDED_OUT:
        required = members if typing.Protocol in cls.__bases__ else ()
        for each in getattr(cls, "__abstractmethods__", None) or required:
            yield f"{name}: requires {each}"
    for key, each in members.items():
        if each.is_method:
            yield f"{name}.{key}: {_function('method', each.function, is_method=True)}"
        elif issubclass(cls, enum.Enum) and key in cls.__members__:
            yield f"{name}.{key}: is {cls[key].value!r}"
        else:
            yield f"{name}.{key}: attribute"
            for value in re.findall(r'"[^"]*"', each.type or ""):
                yield f"{name}.{key}: may be {value}"


def _python_lines():
    homes = {}
    for name, thing in surface.exports([*surface.packages(), *surface.contracts()]).items():
        if inspect.isclass(thing) and typing.get_origin(thing) is None:
            if (home := homes.setdefault(thing, name)) == name:
                yield from _class_lines(name, thing)
            else:
                yield f"{name}: is {home}"
        elif inspect.isfunction(thing):
            yield f"{name}: {_function('function', thing)}"
        else:
            yield f"{name}: value"
            yield from (f"{name}: may be {each}" for each in surface.alternatives_of(thing))


# All else


def _argument(argument):
    if argument.nargs == -1:
        return Parameter(argument.name, Parameter.VAR_POSITIONAL)
    default = Parameter.empty if argument.required else None
    return Parameter(argument.name, Parameter.POSITIONAL_ONLY, default=default)


def _command_lines(name, command):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield f"{name}: command{_call(map(_argument, arguments))}"
    for each in command.params:
        if each.required and (each not in arguments or each.nargs == -1):
            yield f"{name}: requires {each.opts[0]}"
        for flag in () if each in arguments or each.hidden else (*each.opts, *each.secondary_opts):
            yield f"{name} {flag}: {'switch' if each.is_flag else 'option'}"
            if each.multiple or each.count:
                yield f"{name} {flag}: may be repeated"
            yield from (f"{name} {flag}: may be {c}" for c in getattr(each.type, "choices", ()))
    for word, each in getattr(command, "commands", {}).items():
        yield from _command_lines(f"{name} {word}", each)


def _found(pattern, folder):
    texts = (path.read_text("utf-8") for path in folder.rglob("*.py"))
    return {each for text in texts for each in re.findall(pattern, text)}


def _other_lines():
    yield from _command_lines("outlast", commands)
    yield from (f"exit code {each.name}: is {each.value}" for each in Exit)
    yield from (f"dashboard /{page}: route" for page in _PAGES)
    yield from (f"variable {name}: is read" for name in _found(r'"(OUTLAST_\w+)"', SOURCE))
    for name in _found(r'"(outlast\.[a-z_.]+)"', SOURCE / "_engine" / "otel"):
        yield f"telemetry {name}: metric or attribute"
    yield f"pytest {RESUME_FLAG}: switch"
    for plugin in (pytest_plugin, resuming_plugin):
        for name in re.findall(r"^@pytest\.fixture.*\ndef (\w+)", inspect.getsource(plugin), re.M):
            yield f"pytest {name}: fixture"


def render():
    lines = sorted({*_python_lines(), *_other_lines()}, key=lambda line: line.split(": ", 1))
    return OPENING + "\n".join(lines) + "\n"


# What a change means for programs


def _facts(listing):
    """Each line, by all of it but its parameters."""
    lines = (line for line in listing.splitlines() if not line.startswith("#"))
    return {line.partition("(")[0]: line for line in lines}


def _ways_to_call(line):
    """What a call may give, and what it must."""
    words = re.findall(r"[^, )]+", line.partition("(")[2])
    may, must = set(), set()
    positional_only = words.index("/") if "/" in words else 0
    by_position = True
    for position, word in enumerate(word for word in words if word != "/"):
        if word.startswith("*"):
            by_position = False
            may |= {"*" * word.count("*")} if word != "*" else set()
            continue
        name = position if position < positional_only else word.removesuffix("=")
        may |= {name, position, (name, position)} if by_position else {name}
        must |= set() if word.endswith("=") else {name}
    return may, must


def _still_serves(old, new):
    (old_may, old_must), (new_may, new_must) = _ways_to_call(old), _ways_to_call(new)
    return old_may <= new_may and new_must <= old_must


def changes(pinned, current):
    """Those that break programs, and those that only add."""
    old, new = _facts(pinned), _facts(current)
    names = {key.partition(": ")[0] for key in old}
    implemented = {key.replace(": requires ", ".") for key in old if ": requires " in key}
    breaks, additions = [], []
    for key in sorted(old.keys() | new.keys()):
        name, is_demand = key.partition(": ")[0], ": requires " in key
        if key not in new:
            (additions if is_demand else breaks).append(f"removed: {old[key]}")
        elif key not in old:
            (breaks if is_demand and name in names else additions).append(f"added: {new[key]}")
        elif old[key] != new[key]:
            # Users' own implementations would not take a new parameter, even with a default.
            is_safe = name not in implemented and _still_serves(old[key], new[key])
            (additions if is_safe else breaks).append(f"was: {old[key]}\n  now: {new[key]}")
    return breaks, additions


def report_of(breaks):
    return "\n  ".join(["This BREAKS programs that were written against the pinned API:", *breaks])


if __name__ == "__main__":
    listing = render()
    if broken := changes(LISTING.read_text("utf-8") if LISTING.exists() else "", listing)[0]:
        print(report_of(broken))
    LISTING.write_text(listing, "utf-8")
