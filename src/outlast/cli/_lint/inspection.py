"""Reads one function: what is wrong in it if a body runs it, and what it calls."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from outlast.cli._lint import libraries
from outlast.cli._lint.defaults import Fields, arguments_of
from outlast.cli._lint.libraries import CONTEXT, rule_for
from outlast.cli._lint.meanings import Instance, Meaning, Pending, function_in
from outlast.cli._lint.resolver import Resolver
from outlast.cli._lint.rules import Rule
from outlast.cli._lint.scopes import Scope, keyword_of, last_name, spelled
from outlast.cli._lint.set_order import SetOrder
from outlast.cli._lint.steps import Steps
from outlast.cli._lint.uses import Uses


@dataclass(frozen=True)
class Fault:
    node: ast.expr
    rule: Rule
    subject: str


@dataclass(frozen=True, kw_only=True)
class Edge:
    """A call of the user's own code."""

    node: ast.expr
    function: Scope | None
    cls: Scope | None  # of the instance on which it is called
    given: frozenset[ast.arg]
    harmless: frozenset[Rule]  # for what becomes of its result
    # For `self.name` and `super().name`, which depend on the class of the instance.
    own_method: str | None
    after: Scope | None


@dataclass
class Inspection:
    faults: list[Fault] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)


class Inspector:
    def __init__(self, resolver: Resolver, bodies: set[Scope]) -> None:
        self.steps = Steps(resolver)
        self._resolver = resolver
        self._index = resolver.index
        self._uses = Uses(resolver, bodies)
        self._set_order = SetOrder(resolver, self._uses)
        self._fields = Fields(resolver)
        self._inspections: dict[Scope, Inspection] = {}

    def inspect(self, function: Scope) -> Inspection:
        if function not in self._inspections:
            found = self._inspections[function] = Inspection()
            misplaced: set[ast.expr] = set()
            for node in function.expressions:  # each before its parts
                if node in misplaced:
                    found.faults.append(Fault(node, Rule.CALLED_NOT_PASSED, spelled(node)))
                    continue
                if isinstance(node, ast.Call):
                    misplaced.update(self.steps.note(node))
                for each in self._read(node):
                    if isinstance(each, Edge):
                        found.edges.append(each)
                    elif each.rule not in self._uses.harmless_for(node):
                        found.faults.append(each)
        return self._inspections[function]

    def _read(self, node: ast.expr) -> Iterator[Fault | Edge]:
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return
        resolver = self._resolver
        if isinstance(node, ast.Call):
            yield from self._call(node, node.func, node)
            if callback := self._callback_of(node):
                yield from self._call(node, callback, None)
            if self._lacks_await(node):
                yield Fault(node, Rule.MISSING_AWAIT, _with_first_argument(node))
        elif isinstance(node, ast.Name | ast.Attribute):
            if resolver.meaning(node) in libraries.ENVIRONMENT_VALUES:
                yield Fault(node, Rule.ENVIRONMENT, spelled(node))
            elif isinstance(node, ast.Attribute):
                getter = function_in(resolver.member(resolver.meaning(node.value), node.attr))
                if getter and getter.is_property:
                    yield self._edge(node, node, getter)
        if self._set_order.is_relied_on(node):
            yield Fault(node, Rule.SET_ORDER, spelled(node))

    def _call(
        self, at: ast.Call, called: ast.expr, call: ast.Call | None
    ) -> Iterator[Fault | Edge]:
        """`call` has the arguments, unless it is a library that makes the call."""
        resolver = self._resolver
        meaning = resolver.meaning(called)
        if isinstance(meaning, Instance):
            yield self._edge(at, called, resolver.member(meaning, "__call__"), call, meaning.of)
        elif isinstance(meaning, Scope) and meaning.is_class:
            yield self._edge(at, called, resolver.member(meaning, "__init__"), call, meaning)
            yield self._edge(at, called, resolver.member(meaning, "__post_init__"), None, meaning)
            if call is not None:
                yield from self._default_factories(call, meaning)
        elif isinstance(meaning, str) and (rule := rule_for(meaning, call)):
            first = resolver.meaning(call.args[0]) if call and call.args else None
            if rule is not Rule.HASH or first not in libraries.HASHED_ALIKE:
                yield Fault(at, rule, spelled(call) if call else f"{spelled(called)}()")
        elif self._draws_from_a_global(called):
            yield Fault(at, Rule.RANDOM, spelled(call) if call else f"{spelled(called)}()")
        elif function_in(meaning) or self._own_method(called):
            yield self._edge(at, called, meaning, call)

    def _draws_from_a_global(self, called: ast.expr) -> bool:
        """Even with a seed, it goes on from wherever other runs and replays have left it."""
        if not isinstance(called, ast.Attribute):
            return False
        if self._resolver.meaning(generator := called.value) not in libraries.GENERATORS:
            return False
        if isinstance(generator, ast.Attribute):
            return isinstance(self._resolver.meaning(generator.value), Path)
        return isinstance(generator, ast.Name) and not self._index.variable(generator).scope.outer

    def _default_factories(self, call: ast.Call, cls: Scope) -> Iterator[Fault | Edge]:
        for name, factory in self._fields.filled_in(call, cls):
            meaning = self._resolver.meaning(factory)
            if isinstance(meaning, str) and (rule := rule_for(meaning)):
                yield Fault(call, rule, f"{spelled(factory)}(), the default of {cls.name}.{name},")
            elif function_in(meaning):
                yield self._edge(call, factory, meaning)

    def _own_method(self, called: ast.expr) -> tuple[str, Scope | None] | None:
        """The name in `self.name` or `super().name`, and for the latter the class that says so."""
        if isinstance(called, ast.Attribute):
            if self._index.method_with_receiver(called.value):
                return called.attr, None
            cls = self._index.scope[called].runner.method_of
            if cls and self._resolver.meaning(called.value) == "builtins.super()":
                return called.attr, cls
        return None

    def _edge(
        self,
        at: ast.expr,
        called: ast.expr,
        to: Meaning,
        call: ast.Call | None = None,
        cls: Scope | None = None,
    ) -> Edge:
        resolver = self._resolver
        own_method, after = (None if cls else self._own_method(called)) or (None, None)
        if own_method and after:
            to = resolver.inherited(after, after, own_method)
        elif cls is None and isinstance(called, ast.Attribute):
            owner = resolver.meaning(called.value)
            cls = owner.of if isinstance(owner, Instance) else None
        function = function_in(to)
        given = arguments_of(call, function) if call and function else {}
        resolver.contexts.update(
            p for p, value in given.items() if resolver.meaning(value) == CONTEXT
        )
        return Edge(
            node=at,
            function=function,
            cls=cls,
            given=frozenset(given),
            harmless=self._uses.harmless_for(at),
            own_method=own_method,
            after=after,
        )

    def _callback_of(self, call: ast.Call) -> ast.expr | None:
        name = self._resolver.callee(call)
        if name in libraries.CALL_THEIR_FIRST:
            return call.args[0] if call.args else None
        if name in libraries.CALL_THEIR_KEY or last_name(call.func) == "sort":
            return keyword_of(call, "key")
        return None

    def _lacks_await(self, call: ast.Call) -> bool:
        if self._resolver.callee(call) == "asyncio.gather":
            return self._uses.is_never_awaited(call) and not self._uses.is_kept_as_a_future(call)
        is_coroutine = isinstance(self._resolver.meaning(call), Pending)
        return is_coroutine and self._uses.is_never_awaited(call)


def _with_first_argument(call: ast.Call) -> str:
    first = call.args[0] if call.args else None
    if not isinstance(first, ast.Name | ast.Attribute):
        return spelled(call)
    rest = ", ..." if call.args[1:] or call.keywords else ""
    return f"{spelled(call.func)}({spelled(first)}{rest})"
