"""Code that runs only where a caller leaves an argument out."""

import ast
from collections.abc import Iterator

from outlast.cli._lint.libraries import is_none
from outlast.cli._lint.resolver import Resolver
from outlast.cli._lint.scopes import Index, Scope, keyword_of, last_name

_MAX_CLIMB = 10


def arguments_of(call: ast.Call, function: Scope) -> dict[ast.arg, ast.expr]:
    """The parameters that a call is seen to fill."""
    given: dict[ast.arg, ast.expr] = {}
    # After `partial`, the positions are not those of the definition.
    if function.name in (last_name(call.func), "__init__"):
        for parameter, value in zip(function.parameters, call.args, strict=False):
            if isinstance(value, ast.Starred):
                break
            given[parameter] = value
    for keyword in call.keywords:
        if named := _parameter(function, keyword.arg):
            given[named] = keyword.value
    return {parameter: value for parameter, value in given.items() if not is_none(value)}


def stands_in_for(index: Index, expression: ast.expr) -> ast.arg | None:
    """The parameter `now`, for the last part of `now or datetime.now()` and its like."""
    node: ast.AST = expression
    for _ in range(_MAX_CLIMB):
        if (parent := index.parent.get(node)) is None:
            break
        if parameter := _parameter(index.scope[expression].runner, _missing_for(node, parent)):
            return parameter
        node = parent
    return None


def _parameter(function: Scope, name: str | None) -> ast.arg | None:
    bindings = function.bindings.get(name or "")
    return bindings[0] if bindings and isinstance(bindings[0], ast.arg) else None


def _missing_for(branch: ast.AST, choice: ast.AST) -> str | None:
    """The name that has to be missing for this branch to be taken."""
    match choice:
        case ast.BoolOp(op=ast.Or(), values=[ast.Name(id=name) as first, *_]):
            return None if branch is first else name
        case ast.IfExp() if branch is not choice.test:
            is_else = branch is choice.orelse
        case ast.If() if isinstance(branch, ast.stmt):
            is_else = bool(choice.orelse) and branch.lineno >= choice.orelse[0].lineno
        case _:
            return None
    match choice.test:
        case ast.Name(id=name):
            return name if is_else else None
        case ast.UnaryOp(op=ast.Not(), operand=ast.Name(id=name)):
            return None if is_else else name
        case ast.Compare(left=ast.Name(id=name), ops=[test], comparators=[other]) if is_none(other):
            return name if is_else == isinstance(test, ast.IsNot | ast.NotEq) else None
    return None


class Fields:
    """The fields of dataclasses and models that have a `default_factory`."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._known: dict[Scope, tuple[set[str], list[tuple[int, str, ast.expr]]]] = {}

    def filled_in(self, call: ast.Call, cls: Scope) -> Iterator[tuple[str, ast.expr]]:
        """Each field that a call of the class leaves out, with its factory."""
        if cls not in self._known:
            self._known[cls] = self._read(cls)
        names, factories = self._known[cls]
        given = {each.arg for each in call.keywords}
        # An alias, `*args` or `**keywords` may be for any field.
        if given <= names and not any(isinstance(each, ast.Starred) for each in call.args):
            for position, name, factory in factories:
                if name not in given and position >= len(call.args):
                    yield name, factory

    def _read(self, cls: Scope) -> tuple[set[str], list[tuple[int, str, ast.expr]]]:
        fields = {
            last_name(statement.target): statement.value
            for ancestor in reversed(self._resolver.lineage(cls))
            for statement in getattr(ancestor.node, "body", ())
            if isinstance(statement, ast.AnnAssign)
            and "ClassVar" not in map(last_name, ast.walk(statement.annotation))
        }
        return set(fields), [
            (position, name, factory)
            for position, (name, value) in enumerate(fields.items())
            if isinstance(value, ast.Call) and (factory := keyword_of(value, "default_factory"))
        ]
