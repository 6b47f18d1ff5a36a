"""Tells where the order of a set can change a body's course."""

import ast

from outlast.cli._lint.libraries import CHILDREN, HASHED_ALIKE
from outlast.cli._lint.meanings import is_set, item_of
from outlast.cli._lint.resolver import Resolver
from outlast.cli._lint.scopes import Variable, last_name
from outlast.cli._lint.uses import Uses

_MAX_CLIMB = 10
_TASK_METHODS = {"cancel", "cancelled", "done", "result", "exception"}
_KEEP_ORDER = {
    *(f"builtins.{name}" for name in ("list", "tuple", "enumerate", "zip", "map", "filter")),
    *("builtins.iter", "builtins.next", "itertools.islice", "itertools.batched"),
    *("builtins.str", "builtins.repr"),
}
_IGNORE_ORDER = {
    *("sorted", "set", "frozenset", "sum", "min", "max", "any", "all", "len", "bool", "dict"),
    *("Counter", "update", "union", "intersection", "difference", "issubset", "issuperset"),
    "isdisjoint",
}


class SetOrder:
    def __init__(self, resolver: Resolver, uses: Uses) -> None:
        self._resolver = resolver
        self._index = resolver.index
        self._uses = uses

    def is_relied_on(self, node: ast.expr) -> bool:
        meaning = self._resolver.meaning(node)
        if not is_set(meaning) or item_of(meaning) in HASHED_ALIKE:
            return False
        if isinstance(node, ast.Name) and self._is_filled_with_steady_items(node):
            return False
        match parent := self._index.parent[node]:
            case ast.For() | ast.comprehension() if parent.iter is node:
                return self._loop_shows_order(parent)
            case ast.Starred():
                return self._shows_order(parent)
            case ast.FormattedValue() if isinstance(text := self._index.parent[parent], ast.expr):
                return self._shows_order(text)
            case ast.Assign(targets=[ast.Tuple(elts=[_, _, *_])]):
                return True
            case ast.Call(func=ast.Attribute(attr="extend")):
                return self._depends_on_order(parent)
            case ast.Attribute(attr="pop"):
                return not self._is_counted(node)
            case ast.Call() if last_name(parent.func) == "iter" and self._is_counted(node):
                return False
            case ast.Call():
                name = self._resolver.callee(parent)
                if name in CHILDREN:
                    return name.endswith(("all", "all_settled"))
                takes_order = name in _KEEP_ORDER or last_name(parent.func) == "join"
                return takes_order and self._shows_order(parent)
        return False

    def _is_filled_with_steady_items(self, name: ast.Name) -> bool:
        return not self._uses.all_uses(self._index.variable(name), self._adds_nothing_steady)

    def _adds_nothing_steady(self, use: ast.expr) -> bool:
        method = self._index.parent[use]
        call = self._index.parent[method] if last_name(method) == "add" else None
        if not isinstance(call, ast.Call) or not call.args:
            return True
        return self._resolver.meaning(call.args[0]) not in HASHED_ALIKE

    def _is_counted(self, node: ast.expr) -> bool:
        """Code that compares a set's size with 1 means to take its only item."""
        if not isinstance(node, ast.Name):
            return False
        return not self._uses.all_uses(self._index.variable(node), self._is_not_counting)

    def _is_not_counting(self, use: ast.expr) -> bool:
        if self._resolver.callee(call := self._index.parent[use]) == "builtins.len":
            match self._index.parent[call]:
                case ast.Compare(comparators=[ast.Constant(value=1)]):
                    return False
        return True

    def _loop_shows_order(self, loop: ast.For | ast.comprehension) -> bool:
        if isinstance(loop.target, ast.Name) and self._is_task(self._index.variable(loop.target)):
            return False
        if isinstance(loop, ast.For):
            return any(
                self._depends_on_order(node) for part in loop.body for node in ast.walk(part)
            )
        whole = self._index.parent[loop]
        if any(isinstance(node, ast.Await) for node in ast.walk(whole)):
            return True
        return isinstance(whole, ast.ListComp | ast.GeneratorExp) and self._shows_order(whole)

    def _is_task(self, variable: Variable) -> bool:
        return not self._uses.all_uses(variable, self._is_unlike_a_task)

    def _is_unlike_a_task(self, use: ast.expr) -> bool:
        parent = self._index.parent[use]
        return not isinstance(parent, ast.Await) and last_name(parent) not in _TASK_METHODS

    def _shows_order(self, node: ast.expr) -> bool:
        """Whether a sequence in a set's order is used as a sequence."""
        if variable := self._index.kept_in(node):
            return self._variable_shows_order(variable)
        return not self._ignores_order(node)

    def _variable_shows_order(self, variable: Variable) -> bool:
        is_sorted = not self._uses.all_uses(variable, self._does_not_sort)
        return not is_sorted and not self._uses.all_uses(variable, self._ignores_order)

    def _does_not_sort(self, use: ast.expr) -> bool:
        return last_name(self._index.parent[use]) != "sort"

    def _ignores_order(self, node: ast.AST) -> bool:
        for _ in range(_MAX_CLIMB):
            match parent := self._index.parent[node]:
                case ast.For() | ast.comprehension() if parent.iter is node:
                    # `for x in list(a_set)` is how a loop gets to change the set.
                    return isinstance(parent, ast.For) and not self._loop_shows_order(parent)
                case ast.Call() if last_name(parent.func) in _IGNORE_ORDER:
                    return not self._resolver.callee(parent).startswith("outlast.")
                case ast.Call() if self._resolver.callee(parent) == "asyncio.gather":
                    # Commands that are issued together may come in any order; results may not.
                    return isinstance(self._index.parent[self._index.parent[parent]], ast.Expr)
                case ast.Attribute(attr="append" | "extend"):
                    return True
                case ast.Call() if self._uses.is_logging(parent):
                    return True
                case ast.Set() | ast.Raise() | ast.If() | ast.UnaryOp():
                    return True
                case ast.Compare(ops=[ast.In() | ast.NotIn()]):
                    return True
                case ast.Await() | ast.Subscript() | ast.stmt():
                    return False
            node = parent
        return False

    def _is_text_or_list(self, name: ast.Name) -> bool:
        first = self._index.variable(name).scope.bindings[name.id][0]
        match self._index.parent[first]:
            case ast.Assign(value=ast.Constant(value=str()) | ast.JoinedStr() | ast.List()):
                return True
        return False

    def _depends_on_order(self, node: ast.AST) -> bool:
        match node:
            case ast.Await() | ast.Yield():
                return True
            case ast.AugAssign(target=ast.Name() as name) if self._is_text_or_list(name):
                return self._variable_shows_order(self._index.variable(name))
            case ast.Return():
                return node.value is not None and not isinstance(node.value, ast.Constant)
            case ast.Call(func=ast.Attribute(value=ast.Name() as name, attr="append" | "extend")):
                variable = self._index.variable(name)
                return not variable.scope.is_function or self._variable_shows_order(variable)
            case ast.Call():
                return last_name(node.func) in ("append", "extend", "insert", "emit", "uuid")
        return False
