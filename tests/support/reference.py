"""Writes docs/reference.md from the code's signatures and docstrings: make reference

Return types and docstrings come from the source text, since Pythons print them differently.
"""

import ast
import enum
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import typing
from pathlib import Path

import outlast
from tests.support.reference_topics import HANDED_OUT, TOPICS, WITH_MEMBERS

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"

OPENING = """\
# Reference

Every public name, under the page that explains it. The package is typed, so your editor has the
arguments' types. `=...` marks an option whose default is on that page. Backends have the methods of
their contract, and `SyncEngine`, `SyncRun` and `SyncOutbox` those of their async twins. For the
commands, see [The command line](cli.md).

<!-- `make reference` writes this page from the docstrings. Edit those. -->
"""


def public_packages():
    found = [f"outlast.{each.name}" for each in pkgutil.iter_modules(outlast.__path__)]
    names = {*TOPICS, *(name for name in found if "._" not in name)} - {"outlast.cli"}
    return {name: importlib.import_module(name) for name in names}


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

    visit(ast.parse(inspect.getsource(sys.modules[module_name])), "")
    return found


def _definitions_of(thing):
    return _definitions_in(thing.__module__)[thing.__qualname__]


def _summary(thing):
    opening = (ast.get_docstring(_definitions_of(thing)[-1]) or "").split("\n\n")[0]
    return " ".join(opening.split())


def _default(value):
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value) is str:
        return f'"{value}"'
    is_plain = value is None or type(value) in (bool, int, float, bytes) or value == ()
    return repr(value) if is_plain else "..."


def _signature(function):
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    # Annotations are evaluated late there, when a method named `list` hides the built-in.
    lenient = importlib.import_module("annotationlib").Format.FORWARDREF
    return inspect.signature(function, annotation_format=lenient)


def _parameters(function, *, is_method=False):
    parameters = list(_signature(function).parameters.values())[is_method:]
    words = []
    for each in (each for each in parameters if not each.name.startswith("_")):
        is_unpacked = typing.get_origin(each.annotation) is typing.Unpack
        if each.kind is each.VAR_KEYWORD and is_unpacked:
            names = typing.get_args(each.annotation)[0].__annotations__
            shown = [f"{name}=..." for name in names]
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            words.append(("*" if each.kind is each.VAR_POSITIONAL else "**") + each.name)
            continue
        else:
            default = "" if each.default is each.empty else f"={_default(each.default)}"
            shown = [each.name + default]
        if each.kind >= each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        words += shown
    return f"({', '.join(words)})"


def _result(function):
    """Whether it is to be awaited, and the type that it gives, unless overloads decide that."""
    *overloads, node = _definitions_of(function)
    result = re.sub(r"'([A-Z][^']*)'", r"\1", ast.unparse(node.returns))
    awaited = re.fullmatch(r"Coroutine\[Any, Any, (.*)\]", result)
    is_awaited = bool(awaited) or inspect.iscoroutinefunction(function)
    result = re.sub(r"_co\b|_module\b", "", awaited[1] if awaited else result)
    is_telling = not overloads and result not in ("None", "Any") and not re.search(r"\b_", result)
    is_wrapped = hasattr(function, "__wrapped__")  # by contextmanager, which changes the type
    return is_awaited, result if is_telling and not is_wrapped else None


def _function_line(name, function, *, is_method=False):
    is_awaited, result = _result(function)
    call = name + _parameters(function, is_method=is_method) + (f" -> {result}" if result else "")
    return _line(f"await {call}" if is_awaited else call, _summary(function))


def _class_line(name, cls):
    if issubclass(cls, enum.Enum):
        members = ", ".join(f"`{each.name}`" for each in cls)
        return _line(name, f"{_summary(cls)} One of {members}.")
    if issubclass(cls, BaseException):
        bases = " and ".join(f"`{base.__name__}`" for base in cls.__bases__)
        return _line(name, f"{_summary(cls)} Derives from {bases}.")
    has_constructor = getattr(cls.__init__, "__module__", "").startswith("outlast")
    if not has_constructor or inspect.isabstract(cls) or name in HANDED_OUT:
        return _line(name, _summary(cls))
    return _line(name + _parameters(cls.__init__, is_method=True), _summary(cls))


def _member_lines(cls, receiver):
    for name in sorted(name for name in dir(cls) if not name.startswith("_")):
        member = inspect.getattr_static(cls, name)
        if inspect.isfunction(member):
            yield _function_line(f"{receiver}.{name}", member, is_method=True)
        elif isinstance(member, property | functools.cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            _, result = _result(getter)
            yield _line(f"{receiver}.{name}" + (f": {result}" if result else ""), _summary(getter))


def _line(code, summary):
    return f"- `{code}`" + (f"<br>{summary.strip()}" if summary else "")


def _entry(name, thing):
    if inspect.isfunction(thing):
        return [_function_line(name, thing)]
    if not inspect.isclass(thing):
        return [_line(f"{name} = {' | '.join(t.__name__ for t in typing.get_args(thing))}", "")]
    members = _member_lines(thing, WITH_MEMBERS[name]) if name in WITH_MEMBERS else []
    return [_class_line(name, thing), *(f"  {line}" for line in members)]


def _section(package):
    home, others = TOPICS[package.__name__]
    placed = {name: page for page, names in others.items() for name in names.split()}
    assert placed.keys() <= set(package.__all__), f"not exported: {placed.keys() - package.__all__}"
    lines = ["", f"## `{package.__name__}`"]
    for page in (home, *others):
        title = (PAGE.parent / page).read_text("utf-8").splitlines()[0].removeprefix("# ")
        lines += ["", f"**[{title}]({page})**", ""]
        names = [name for name in package.__all__ if placed.get(name, home) == page]
        for name in sorted(names, key=lambda name: (name.endswith("Error"), name.lower())):
            lines += _entry(name, getattr(package, name))
    return lines


def render():
    packages = public_packages()
    unplaced = [n for n, each in packages.items() if hasattr(each, "__all__") and n not in TOPICS]
    assert not unplaced, f"give {unplaced} a page in tests/support/reference_topics.py"
    sections = [line for name in TOPICS for line in _section(packages[name])]
    return OPENING + "\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
