"""Follows a value to where it is used, to tell whether it matters."""

import ast
from collections.abc import Callable
from typing import TypeAlias

from outlast.cli._lint.libraries import COMMANDS, CONTEXT, LOCAL_STEPS, NEED_A_VALUE
from outlast.cli._lint.resolver import Resolver
from outlast.cli._lint.rules import READINGS, Rule
from outlast.cli._lint.scopes import Scope, Variable, keyword_of, last_name

_MAX_CLIMB = 20
_MAX_VARIABLES = 10  # through which one value is followed
_LOG_METHODS = {
    *("debug", "info", "warning", "warn", "error", "exception", "critical", "log"),
    *("fatal", "success", "trace"),
}
_FREE_OPTIONS = {"timeout", "attempts", "backoff", "undo"}  # replay does not compare them
_OF_A_COROUTINE = ("close", "send", "throw", "cr_", "__")
_Holder: TypeAlias = (
    ast.List | ast.Tuple | ast.Dict | ast.ListComp | ast.DictComp | ast.GeneratorExp
)


class Uses:
    def __init__(self, resolver: Resolver, bodies: set[Scope]) -> None:
        self._bodies = bodies
        self._resolver = resolver
        self._index = resolver.index
        self._verdicts: dict[tuple[Variable, object], bool] = {}
        self._depth = 0

    def all_uses(self, variable: Variable, test: Callable[[ast.expr], bool]) -> bool:
        if (key := (variable, test)) not in self._verdicts:
            if self._depth >= _MAX_VARIABLES:
                return False
            self._verdicts[key] = False
            self._depth += 1
            self._verdicts[key] = all(map(test, variable.uses))
            self._depth -= 1
        return self._verdicts[key]

    def harmless_for(self, node: ast.expr) -> frozenset[Rule]:
        """The rules that a value may break, given where it goes."""
        if self._is_only_logged(node):
            return READINGS
        return frozenset({Rule.ENVIRONMENT} if self._is_only_a_setting(node) else ())

    def _is_only_logged(self, node: ast.expr) -> bool:
        return self._goes_only_to(node, self._is_only_logged, settings=False)

    def _is_only_a_setting(self, node: ast.expr) -> bool:
        return self._goes_only_to(node, self._is_only_a_setting, settings=True)

    def _goes_only_to(
        self, node: ast.expr, again: Callable[[ast.expr], bool], *, settings: bool
    ) -> bool:
        """Whether it ends up in a log, or with `settings` in what replay does not compare."""
        for _ in range(_MAX_CLIMB):
            if variable := self._index.kept_in(node):
                return bool(variable.uses) and self.all_uses(variable, again)
            parent, option = self._index.parent[node], None
            if isinstance(parent, ast.keyword):
                option = parent.arg
                parent = self._index.parent[parent]
            if isinstance(parent, ast.Call):
                if self.is_logging(parent):
                    return True
                name = self._resolver.callee(parent)
                if name == "functools.partial" and parent.args[:1] == [node]:
                    return settings and isinstance(node, ast.Attribute)
                if name.startswith(CONTEXT):
                    return settings and self._is_not_compared(node, option, parent)
            if not isinstance(parent, ast.expr) or isinstance(parent, ast.Await | ast.NamedExpr):
                return False
            if isinstance(parent, ast.IfExp) and parent.test is node:
                return False
            node = parent
        return False

    def _is_not_compared(self, node: ast.expr, option: str | None, command: ast.Call) -> bool:
        name = self._resolver.callee(command)
        if option is not None or name not in LOCAL_STEPS:
            return option in _FREE_OPTIONS or name == f"{CONTEXT}.sleep"
        if command.args[:1] == [node]:  # the object whose method is the step
            return isinstance(node, ast.Attribute)
        check_args = keyword_of(command, "check_args")
        return isinstance(check_args, ast.Constant) and not check_args.value

    def is_logging(self, call: ast.Call) -> bool:
        name = self._resolver.callee(call)
        if name == "builtins.print":
            return True
        if not isinstance(call.func, ast.Attribute) or call.func.attr not in _LOG_METHODS:
            return False
        return "log" in f"{last_name(call.func.value)} {name.rpartition('.')[0]}".lower()

    def is_never_awaited(self, coroutine: ast.expr) -> bool:
        if variable := self._index.kept_in(coroutine):
            return self.all_uses(variable, self._is_taken_for_its_result)
        return self._is_taken_for_its_result(coroutine)

    def is_kept_as_a_future(self, future: ast.expr) -> bool:
        """It runs by itself, so it may be held in a variable, or be asked how it is doing."""
        if variable := self._index.kept_in(future):
            return not variable.uses or not self.all_uses(variable, self._is_not_asked)
        return not self._is_not_asked(future)

    def _is_not_asked(self, node: ast.expr) -> bool:
        return not isinstance(self._index.parent[node], ast.Attribute)

    def _is_taken_for_its_result(self, node: ast.expr) -> bool:
        """Whether a coroutine is dropped here, or used as only its result can be."""
        parent = self._index.parent[node]
        match parent:
            case ast.Attribute():
                return not parent.attr.startswith(_OF_A_COROUTINE)
            case ast.Assign(targets=[ast.Tuple()]) | ast.AugAssign() | ast.Assert():
                return True
            case ast.If() | ast.While() | ast.For() | ast.Match() | ast.comprehension():
                return True
            case ast.Subscript():
                return parent.value is node
            case ast.IfExp() if parent.test is node:
                return True
            case ast.IfExp() | ast.BoolOp():
                return isinstance(self._index.parent[parent], ast.Expr | ast.If | ast.While)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.FormattedValue():
                return True
            case ast.Call(func=ast.Attribute(value=ast.Name() as held_by, attr="append")):
                variable = self._index.variable(held_by)
                return self._is_own_list(variable) and self.all_uses(variable, self._awaits_no_item)
            case ast.Call():
                name = self._resolver.callee(parent)
                if name in NEED_A_VALUE:
                    return True
                is_the_step = name in LOCAL_STEPS and parent.args[:1] == [node]  # another rule's
                return (name in COMMANDS and not is_the_step) or self.is_logging(parent)
        if isinstance(parent, _Holder):
            return self._awaits_no_item(parent)
        # A plain function may return a coroutine for its caller to await.
        return self._is_dropped(node, self._index.scope[node].is_async)

    def _awaits_no_item(self, holder: ast.expr) -> bool:
        """Whether a collection of coroutines is dropped here, or taken for one of results."""
        for _ in range(_MAX_CLIMB):
            if variable := self._index.kept_in(holder):
                return self.all_uses(variable, self._awaits_no_item)
            if not isinstance(parent := self._index.parent[holder], _Holder):
                break
            holder = parent
        if isinstance(parent, ast.Call):
            name = self._resolver.callee(parent)
            return name in COMMANDS or name == "builtins.sum" or self.is_logging(parent)
        # A helper may return several for its caller to gather.
        is_in_a_body = self._index.scope[holder] in self._bodies
        return last_name(parent) == "append" or self._is_dropped(holder, is_in_a_body)

    def _is_own_list(self, variable: Variable) -> bool:
        """One that no other name or caller can reach."""
        bindings = variable.scope.bindings.get(variable.name, [])
        if len(bindings) != 1:
            return False
        value = getattr(self._index.parent[bindings[0]], "value", None)
        return isinstance(value, ast.List) and self._index.kept_in(value) == variable

    def _is_dropped(self, node: ast.expr, if_returned: bool) -> bool:
        parent = self._index.parent[node]
        return isinstance(parent, ast.Expr) or (if_returned and isinstance(parent, ast.Return))
