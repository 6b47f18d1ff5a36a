"""Tells which functions a command is handed, and where one is called in place of being handed."""

import ast

from outlast.cli._lint import libraries
from outlast.cli._lint.meanings import Collection, Instance, Pending, function_in
from outlast.cli._lint.resolver import Resolver
from outlast.cli._lint.scopes import Scope, keyword_of

_PLAIN_TYPES = {f"builtins.{name}()" for name in ("str", "bytes", "int", "float", "bool", "dict")}
_PLAIN_VALUES = (ast.Constant, ast.JoinedStr, ast.Dict, ast.List, ast.Tuple, ast.BinOp, ast.Compare)
_PURE_METHODS = {
    *("lower", "upper", "title", "strip", "split", "join", "format", "startswith", "endswith"),
    *("items", "quantize", "isoformat"),
}


class Steps:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._handed: set[Scope] = set()
        self._gives_no_function: dict[Scope, bool] = {}

    def with_effects(self) -> set[Scope]:
        """The steps noted so far, but for those that a body may as well call itself."""
        return {step for step in self._handed if not self._only_computes(step)}

    def note(self, call: ast.Call) -> list[ast.expr]:
        """Notes the steps that a call is handed. Returns the calls that stand in their place."""
        name = self._resolver.callee(call)
        handed: list[ast.expr] = []
        if name in libraries.LOCAL_STEPS or name in libraries.CHILDREN:
            handed += call.args[:1]
        if name in libraries.STEPS and (undo := keyword_of(call, "undo")):
            handed.append(undo)
        for node in list(handed):
            if isinstance(node, ast.Call) and self._resolver.callee(node) == "functools.partial":
                handed += node.args[:1]
        if name in libraries.STEPS:
            self._handed.update(filter(None, map(function_in, map(self._resolver.meaning, handed))))
        # A workflow or a remote undo may be given by name, so a function may well return text.
        takes_names = name not in libraries.LOCAL_STEPS
        return [node for node in handed if self._is_misplaced(node, takes_names)]

    def _is_misplaced(self, node: ast.expr, takes_names: bool) -> bool:
        if not isinstance(node, ast.Call):
            return False
        if isinstance(self._resolver.meaning(node), Pending):
            return True
        if takes_names:
            return False
        function = function_in(self._resolver.meaning(node.func))
        if function is None:
            return libraries.rule_for(self._resolver.callee(node), node) is not None
        if function not in self._gives_no_function:
            self._gives_no_function[function] = self._returns_plain_data(function)
        return self._gives_no_function[function]

    def _returns_plain_data(self, function: Scope) -> bool:
        if self._resolver.has_own_decorator(function):
            return False
        result = self._resolver.result_of(function)
        if isinstance(result, Instance):
            return not any("__call__" in cls.bindings for cls in self._resolver.lineage(result.of))
        if isinstance(result, str) and libraries.is_an_answer(result):
            return True
        is_plain = isinstance(result, Collection) or result in _PLAIN_TYPES
        return is_plain or all(isinstance(each, _PLAIN_VALUES) for each in function.returns)

    def _only_computes(self, function: Scope) -> bool:
        if function.is_async or function.foreign or not function.returns:
            return False
        return not any(map(self._may_have_effect, function.expressions))

    def _may_have_effect(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute | ast.Subscript):
            return not isinstance(node.ctx, ast.Load)
        if not isinstance(node, ast.Call):
            return False
        called = self._resolver.meaning(node.func)
        if isinstance(called, Scope):
            return not called.is_class or "__init__" in called.bindings
        return called not in libraries.PURE and getattr(node.func, "attr", "") not in _PURE_METHODS
