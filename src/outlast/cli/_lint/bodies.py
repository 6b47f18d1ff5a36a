"""Tells which functions and classes are workflows."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from outlast.cli._lint import libraries
from outlast.cli._lint.libraries import CONTEXT, WORKFLOW
from outlast.cli._lint.meanings import Meaning, function_in
from outlast.cli._lint.resolver import Resolver
from outlast.cli._lint.scopes import Scope, keyword_of, without_call


@dataclass(frozen=True)
class Body:
    name: str
    function: Scope
    cls: Scope | None


def declared_bodies(resolver: Resolver, scopes: list[Scope]) -> list[Body]:
    """Those that `workflow` is applied to, or that an engine is given."""
    calls = [node for scope in scopes for node in scope.expressions if isinstance(node, ast.Call)]
    markers: set[Meaning] = {WORKFLOW}
    for call in calls:
        if resolver.callee(call) == WORKFLOW:
            markers.update(_wrappers(resolver, call))

    def is_marker(node: ast.expr) -> bool:
        return not markers.isdisjoint(map(resolver.meaning, (node, without_call(node))))

    targets: list[Meaning] = [scope for scope in scopes if any(map(is_marker, scope.decorators))]
    for call in calls:
        if resolver.meaning(call.func) in markers or resolver.callee(call) in libraries.REGISTERS:
            targets += map(resolver.meaning, call.args)
        elif resolver.callee(call) in libraries.ENGINES:
            targets += map(resolver.meaning, _listed(resolver, keyword_of(call, "workflows")))
    bodies = (_body_of(resolver, target) for target in dict.fromkeys(targets))
    return [body for body in bodies if body is not None]


def annotated_bodies(resolver: Resolver, scopes: list[Scope]) -> Iterator[Body]:
    """Whatever takes a `Context` first is a body or a part of one, however it comes to run."""
    for scope in scopes:
        first = scope.parameters[0] if scope.is_async and scope.parameters else None
        is_annotated = first is not None and resolver.described_by(first.annotation) == CONTEXT
        if is_annotated and resolver.runs_when_called(scope):
            cls = scope.method_of
            yield Body(cls.name if cls and scope.name == "run" else scope.title, scope, cls)


def _wrappers(resolver: Resolver, call: ast.Call) -> Iterator[Scope]:
    """A decorator of the user's that hands its argument to `workflow`."""
    if call.args and isinstance(given := call.args[0], ast.Name):
        scope = resolver.index.variable(given).scope
        if scope.parameters and scope.parameters[0].arg == given.id:
            yield scope


def _listed(resolver: Resolver, node: ast.expr | None) -> list[ast.expr]:
    if isinstance(node, ast.Name):
        bindings = resolver.index.variable(node).scope.bindings.get(node.id)
        node = getattr(resolver.index.parent[bindings[0]], "value", None) if bindings else None
    return node.elts if isinstance(node, ast.List | ast.Tuple) else []


def _body_of(resolver: Resolver, target: Meaning) -> Body | None:
    if not isinstance(target, Scope):
        return None
    function = function_in(resolver.member(target, "run") if target.is_class else target)
    if function is None or not function.is_async:
        return None
    return Body(target.title, function, target if target.is_class else function.method_of)
