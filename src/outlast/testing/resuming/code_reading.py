"""Reduces a function to what it does, leaving out its comments, its layout and its place.

This reads the bytecode that runs and not the file, which may have been edited since its import.
"""

import ast
import dis
import inspect
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PADDING = frozenset({"NOP", "EXTENDED_ARG", "NOT_TAKEN"})
_PLACE_OF_A_CLASS = frozenset({"__firstlineno__", "__qualname__", "__module__"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_MAX_WRAPPERS = 100


class CodeReader:
    def __init__(self) -> None:
        self._assignments: dict[str, dict[str, list[ast.expr]]] = {}
        self._read: dict[FunctionType, list[object]] = {}

    def read(self, fn: FunctionType) -> list[object]:
        """`fn`, with the functions and constants of its module that it leads to, as data."""
        if fn not in self._read:
            self._read[fn] = [self._follow(each) for each in (fn, *_named_by_lambda(fn))]
        return self._read[fn]

    def _follow(self, fn: FunctionType) -> list[object]:
        module = fn.__globals__
        assignments = self._assignments_in(fn.__code__.co_filename)
        used: dict[str, list[object]] = {}
        waiting = set(globals_read_by(fn.__code__))
        while waiting:
            name = waiting.pop()
            parts = used[name] = []
            for helper in functions_behind(module.get(name)):
                if helper.__globals__ is module:
                    parts.append(_definition(helper))
                    waiting.update(globals_read_by(helper.__code__))
            # As written and not by value: a counter or a reading of the clock is not code.
            for written in assignments.get(name, ()):
                parts.append(ast.dump(written))
                waiting.update(n.id for n in ast.walk(written) if isinstance(n, ast.Name))
                if name.isupper() and isinstance(written, ast.Constant):
                    parts.append(module.get(name))
            waiting -= used.keys()
        return [_definition(fn), {name: parts for name, parts in used.items() if parts}]

    def _assignments_in(self, filename: str) -> dict[str, list[ast.expr]]:
        if filename not in self._assignments:
            found = self._assignments[filename] = defaultdict(list)
            with suppress(OSError, SyntaxError, ValueError):
                for name, written in _assignments(ast.parse(Path(filename).read_bytes())):
                    found[name].append(written)
        return self._assignments[filename]


def instructions_of(code: CodeType) -> list[object]:
    """What `code` does, as data."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    offsets = [each.offset for each in kept]
    steps: list[object] = []
    for each in kept:
        operand = each.argval
        if each.opcode in _JUMPS:
            operand = bisect_left(offsets, operand)
        elif each.opcode in dis.hasconst and each.arg is not None:
            operand = code.co_consts[each.arg]
        elif each.opname == "STORE_NAME" and operand in _PLACE_OF_A_CLASS:
            steps.pop()
        is_code = isinstance(operand, CodeType)
        steps.append((each.opname, instructions_of(operand) if is_code else operand))
    handlers = [
        [bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in getattr(dis.Bytecode(code), "exception_entries", ())
    ]
    return [inspect.getargs(code), steps, handlers]


def nested_in(code: CodeType) -> Iterator[CodeType]:
    """`code` and all the code that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_in(constant)


def globals_read_by(code: CodeType) -> Iterator[str]:
    for part in nested_in(code):
        for each in dis.get_instructions(part):
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield each.argval


def functions_behind(fn: Any) -> list[FunctionType]:
    """The functions that a call of `fn` passes through, from its outermost decorator inwards."""
    found = []
    for _ in range(_MAX_WRAPPERS):
        if isinstance(fn, FunctionType):
            found.append(fn)
        if (fn := inspect.getattr_static(fn, "__wrapped__", None)) is None:
            break
    return found


def is_local(fn: FunctionType) -> bool:
    """Whether `fn` is a lambda, or is defined inside another function."""
    return "<" in fn.__code__.co_qualname


def cells_of(fn: FunctionType) -> dict[str, object]:
    """The variables of enclosing functions that `fn` uses, as far as they have values."""
    cells = {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):
            cells[name] = cell.cell_contents
    return cells


def captured_by(fn: FunctionType) -> dict[str, object]:
    """The values that reach `fn` from the place where it was made, by name."""
    captured = cells_of(fn)
    if is_local(fn):
        names = reversed(fn.__code__.co_varnames[: fn.__code__.co_argcount])
        captured |= zip(names, reversed(fn.__defaults__ or ()), strict=False)
        captured |= fn.__kwdefaults__ or {}
    if fn.__code__.co_qualname == "<lambda>":  # in a script, the test's variables are globals
        module = fn.__globals__
        captured |= {name: module[name] for name in globals_read_by(fn.__code__) if name in module}
    return captured


def _named_by_lambda(fn: FunctionType) -> Iterator[FunctionType]:
    """A lambda only passes arguments: the step is the function that it names, in any module."""
    if fn.__code__.co_name != "<lambda>":
        return
    for name in globals_read_by(fn.__code__):
        value = fn.__globals__.get(name)
        if isinstance(value, ModuleType):
            for attribute in fn.__code__.co_names:
                yield from functions_behind(vars(value).get(attribute))
        else:
            yield from functions_behind(value)


def _definition(fn: FunctionType) -> list[object]:
    defaults = None if is_local(fn) else (fn.__defaults__, fn.__kwdefaults__)
    return [instructions_of(fn.__code__), defaults]


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = child.targets if isinstance(child, ast.Assign) else [child.target]
            for part in (part for target in targets for part in ast.walk(target)):
                if isinstance(part, ast.Name) and child.value is not None:
                    yield part.id, child.value
        elif isinstance(child, ast.If | ast.Try | ast.ExceptHandler):
            yield from _assignments(child)
