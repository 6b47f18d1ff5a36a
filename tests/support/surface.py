"""Finds the public names, with their members and parameters, for the reference and the pins.

Types and docstrings come from the source text, since Pythons print them differently.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import typing
from inspect import Parameter

import outlast
from tests.support.reference_topics import CONTRACTS, HANDED_OUT, TOPICS

PROTOCOLS = ("__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__await__")


@dataclasses.dataclass(frozen=True)
class Member:
    name: str
    function: typing.Any = None  # of a method, or the getter of a property
    is_method: bool = False
    type: str | None = None  # of a field
    summary: str = ""


def packages():
    """Those of the reference, in its order."""
    found = [f"outlast.{each.name}" for each in pkgutil.iter_modules(outlast.__path__)]
    others = [name for name in found if "._" not in name and name not in (*TOPICS, "outlast.cli")]
    unplaced = [name for name in others if hasattr(importlib.import_module(name), "__all__")]
    assert not unplaced, f"give {unplaced} a page in tests/support/reference_topics.py"
    return [importlib.import_module(name) for name in TOPICS]


def contracts():
    return [importlib.import_module(name) for name in CONTRACTS]


def exports(modules):
    """Each name in full, with the thing."""
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


@functools.cache
def _exported():
    return list(exports([*packages(), *contracts()]).values())


def _is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "outlast"


# The source


@functools.cache
def _source_of(module_name):
    return inspect.getsource(sys.modules[module_name]).splitlines()


@functools.cache
def _definitions_in(module_name):
    """Each class and function by its qualified name, with any overloads before it."""
    found = {}

    def visit(parent, prefix):
        for node in parent.body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                found.setdefault(prefix + node.name, []).append(node)
            if isinstance(node, ast.ClassDef):
                visit(node, f"{prefix}{node.name}.")

    visit(ast.parse("\n".join(_source_of(module_name))), "")
    return found


def _definitions_of(thing):
    return _definitions_in(thing.__module__)[thing.__qualname__]


def _first_paragraph(text):
    return " ".join((text or "").strip().split("\n\n")[0].split())


def summary_of(thing):
    return _first_paragraph(ast.get_docstring(_definitions_of(thing)[-1]))


def _type_text(annotation, thing):
    """An alias of a `Literal` that users cannot import is spelt out."""

    def spelt_out(name):
        alias = getattr(sys.modules[thing.__module__], name[0], None)
        is_private = typing.get_origin(alias) is typing.Literal and alias not in _exported()
        return " | ".join(alternatives_of(alias)) if is_private else name[0]

    text = ast.unparse(annotation)
    if "Literal[" not in text:
        text = re.sub(r"\b[A-Z]\w+", spelt_out, text.replace("'", ""))
    return re.sub(r"_co\b|_module\b|\bbuiltins\.", "", text).replace("'", '"')


# Functions


def result_of(function):
    """Whether it is to be awaited, and the type that it gives, unless overloads decide that."""
    *overloads, node = _definitions_of(function)
    result = _type_text(node.returns, function)
    awaited = re.fullmatch(r"Coroutine\[Any, Any, (.*)\]", result)
    is_awaited = bool(awaited) or inspect.iscoroutinefunction(function)
    result = awaited[1] if awaited else result
    is_telling = not overloads and result not in ("None", "Any") and not re.search(r"\b_", result)
    is_wrapped = hasattr(function, "__wrapped__")  # by contextmanager, which changes the type
    return is_awaited, result if is_telling and not is_wrapped else None


def parameters_of(function, *, is_method=False):
    """The public ones, with `**options` spelt out where a `TypedDict` or overloads have them."""
    found = []
    for each in list(inspect.signature(function).parameters.values())[is_method:]:
        found += _spelt_out(each, function) if each.kind is each.VAR_KEYWORD else [each]
    return [each for each in found if not each.name.startswith("_")]


def _spelt_out(options, function):
    if typing.get_origin(options.annotation) is typing.Unpack:
        [keys] = typing.get_args(options.annotation)
        default = dict.fromkeys(keys.__required_keys__, Parameter.empty)
        return [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default.get(name, ...))
            for name in keys.__annotations__
        ]
    own = inspect.signature(function).parameters
    named = {
        name: each
        for overload in typing.get_overloads(function)
        for name, each in inspect.signature(overload).parameters.items()
        if each.kind is each.KEYWORD_ONLY and name not in own
    }
    return list(named.values()) or [options]


def signature_text(parameters, default_text):
    words, before = [], None
    for each in [*parameters, None]:
        kind = each and each.kind
        if before is Parameter.POSITIONAL_ONLY and kind is not before:
            words.append("/")
        if kind is Parameter.KEYWORD_ONLY and before not in (kind, Parameter.VAR_POSITIONAL):
            words.append("*")
        if each is not None:
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(kind, "")
            default = "" if each.default is each.empty else f"={default_text(each.default)}"
            words.append(stars + each.name + default)
        before = kind
    return f"({', '.join(words)})"


# Classes and aliases


def constructor_of(cls):
    """Its parameters, or None if users do not call it."""
    if cls.__name__ in HANDED_OUT or inspect.isabstract(cls):
        return None
    if issubclass(cls, tuple):
        return parameters_of(cls)
    return parameters_of(cls.__init__, is_method=True) if _is_ours(cls.__init__) else None


def bases_of(cls):
    """The ancestors that users can name, nearest first."""
    return [
        base
        for base in cls.__mro__[1:]
        if base in _exported()
        or not (_is_ours(base) or base.__module__ in ("abc", "typing") or base is object)
    ]


def members_of(cls):
    """By name, with those that it inherits from Outlast's own classes."""
    found = {}
    for owner in filter(_is_ours, reversed(cls.__mro__)):
        for member in _own_members(owner):
            if (earlier := found.get(member.name)) is not None:
                type_, summary = member.type or earlier.type, member.summary or earlier.summary
                member = dataclasses.replace(member, type=type_, summary=summary)
            found[member.name] = member
    # What it merely overrides in another library's class, that library describes.
    foreign = {name for base in bases_of(cls) if not _is_ours(base) for name in vars(base)}
    return {k: m for k, m in found.items() if m.summary or not (m.is_method and k in foreign)}


def _is_public(name):
    return name in PROTOCOLS or not name.startswith(("_", "test_"))  # a kit's cases come and go


@functools.cache
def _own_members(cls):
    found = list(_fields_in(cls))
    for name, value in vars(cls).items():
        for part in ("fget", "func"):  # a property's, or a cached one's
            if inspect.isfunction(getter := getattr(value, part, None)):
                found.append(Member(name, getter, summary=_first_paragraph(getter.__doc__)))
        if inspect.isfunction(function := getattr(value, "__func__", value)):
            summary = _first_paragraph(function.__doc__)
            found.append(Member(name, function, is_method=True, summary=summary))
    return [member for member in found if _is_public(member.name)]


def _fields_in(cls):
    """What its body declares, and what its constructor sets on `self`."""
    body = _definitions_of(cls)[-1].body
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            summary = _first_paragraph(following.value.value) if is_text else _comment(cls, node)
            yield Member(node.target.id, type=_type_text(node.annotation, cls), summary=summary)
        elif isinstance(node, ast.Assign):
            yield from (Member(each.id) for each in node.targets if isinstance(each, ast.Name))
        elif isinstance(node, ast.FunctionDef) and node.name in ("__init__", "__post_init__"):
            yield from _set_by(node, cls)


def _set_by(constructor, cls):
    given = {a.arg: a.annotation for a in constructor.args.args + constructor.args.kwonlyargs}
    for node in ast.walk(constructor):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            annotation = getattr(node, "annotation", given.get(getattr(node.value, "id", None)))
            for target in getattr(node, "targets", None) or [node.target]:
                for each in getattr(target, "elts", [target]):
                    if isinstance(each, ast.Attribute) and ast.unparse(each.value) == "self":
                        yield Member(each.attr, type=annotation and _type_text(annotation, cls))


def _comment(cls, node):
    line = _source_of(cls.__module__)[node.end_lineno - 1]
    return line.partition("  # ")[2]


def alternatives_of(alias):
    """What a union or a `Literal` may be, as text. Anything else has none."""
    if typing.get_origin(alias) is typing.Literal:
        return [f'"{each}"' for each in typing.get_args(alias)]
    if typing.get_origin(alias) not in (typing.Union, type(int | str)):
        return []
    return [t for each in typing.get_args(alias) for t in alternatives_of(each) or [each.__name__]]
