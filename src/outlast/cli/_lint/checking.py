"""Goes from each workflow through all that its body calls, and gathers the findings."""

import ast
import contextlib
import gc
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from outlast.cli._lint.bodies import Body, annotated_bodies, declared_bodies
from outlast.cli._lint.defaults import stands_in_for
from outlast.cli._lint.inspection import Edge, Fault, Inspector
from outlast.cli._lint.meanings import function_in
from outlast.cli._lint.modules import Modules
from outlast.cli._lint.resolver import Resolver
from outlast.cli._lint.rules import ALL_RULES, FRESH_VALUES, WORDING, Finding, Hop, Rule
from outlast.cli._lint.scopes import Scope, spelled
from outlast.cli._lint.sources import Source, Unreadable, python_files

_MAX_CHAIN = 8
_MAX_VISITS = 100  # to one function, for different classes and arguments
_MAX_ROUNDS = 8
# A file with none of these neither defines a workflow nor registers one.
_TELLTALES = ("async", "workflow", "outlast")


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    files: int
    workflows: int


@dataclass(frozen=True)
class _Visit:
    workflow: str
    function: Scope
    cls: Scope | None
    rules: frozenset[Rule] = ALL_RULES
    given: frozenset[ast.arg] = frozenset()
    chain: tuple[Hop, ...] = ()
    left_out: int = 0


def check(paths: Sequence[str]) -> Report:
    unreadable: dict[Finding, None] = {}

    def refuse(error: Unreadable) -> None:
        unreadable[error.finding] = None

    files, sources = python_files(paths, refuse), []
    with _no_collections():
        for path in files:
            try:
                source = Source(path)
                if not _may_have_workflows(source):
                    source.parse()  # its tree is kept only once a body leads there
                sources.append(source)
            except Unreadable as error:
                refuse(error)
        modules = Modules(sources, refuse)
        scopes = [
            s for each in filter(_may_have_workflows, sources) for s in modules.scopes_in(each)
        ]
        walk = _settled_walk(Resolver(modules), scopes)
    findings = [*unreadable, *walk.findings.values()]
    findings.sort(key=lambda finding: (finding.file, finding.line or 0))
    return Report(findings, len(files), walk.workflows)


def _may_have_workflows(source: Source) -> bool:
    return any(word in source.text for word in _TELLTALES)


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """The collector would go over the trees again and again, and find nothing to free."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _settled_walk(resolver: Resolver, scopes: list[Scope]) -> "_Walk":
    """A walk learns which functions are steps and where `ctx` goes, and the next one uses that."""
    declared = declared_bodies(resolver, scopes)
    annotated = list(annotated_bodies(resolver, scopes))
    resolver.contexts.update(each for body in declared for each in body.function.parameters[:1])
    functions = {body.function for body in declared}
    steps: set[Scope] = set()
    for _ in range(_MAX_ROUNDS):
        resolver.forget()
        known = len(resolver.contexts), len(steps)
        walk = _Walk(resolver, inspector := Inspector(resolver, functions), steps)
        walk.through(declared, annotated)
        steps = steps | inspector.steps.with_effects()
        if known == (len(resolver.contexts), len(steps)):
            break
    return walk


class _Walk:
    """Breadth first, so that each finding comes with the shortest way to it."""

    def __init__(self, resolver: Resolver, inspector: Inspector, steps: set[Scope]) -> None:
        self.findings: dict[tuple[str, int, str], Finding] = {}
        self.workflows = 0
        self._resolver = resolver
        self._inspector = inspector
        self._steps = steps
        self._visits: defaultdict[Scope, set[object]] = defaultdict(set)
        self._called: set[Scope] = set()

    def through(self, declared: list[Body], annotated: list[Body]) -> None:
        self._follow(_Visit(body.name, body.function, body.cls) for body in declared)
        others = [body for body in annotated if body.function not in self._visits]
        others = [body for body in others if body.function not in self._steps]
        self._follow(_Visit(body.name, body.function, body.cls) for body in others)
        bodies = declared + [body for body in others if body.function not in self._called]
        self.workflows = len(bodies)
        # A constructor runs on each replay too, but it is the place to set up what steps need.
        self._follow(
            _Visit(body.name, constructor, body.cls, FRESH_VALUES)
            for body in bodies
            if body.function.name == "run"
            and (constructor := function_in(self._resolver.member(body.cls, "__init__")))
        )

    def _follow(self, starts: Iterable[_Visit]) -> None:
        queue = deque(starts)
        while queue:
            visit = queue.popleft()
            earlier, key = self._visits[visit.function], (visit.cls, visit.rules, visit.given)
            if key in earlier or len(earlier) >= _MAX_VISITS:
                continue
            earlier.add(key)
            inspection = self._inspector.inspect(visit.function)
            for fault in inspection.faults:
                if self._runs(visit, fault.node):
                    self._report(visit, fault)
            for edge in inspection.edges:
                if self._runs(visit, edge.node):
                    queue.extend(self._along(visit, edge))

    def _runs(self, visit: _Visit, node: ast.expr) -> bool:
        return not visit.given or stands_in_for(self._resolver.index, node) not in visit.given

    def _along(self, visit: _Visit, edge: Edge) -> Iterator[_Visit]:
        function, cls = self._target(visit, edge)
        if function is None or not self._resolver.runs_when_called(function):
            return
        if function is not visit.function:
            self._called.add(function)
        source = visit.function.source
        if function in self._steps and isinstance(edge.node, ast.Call):
            subject = spelled(edge.node) if function.name == "lambda" else f"{function.title}()"
            self._report(visit, Fault(edge.node, Rule.DIRECT_STEP, subject))
        elif rules := visit.rules - edge.harmless - source.silenced(edge.node):
            hop = Hop(function.title, str(source.path), edge.node.lineno)
            left_out = visit.left_out + (len(visit.chain) == _MAX_CHAIN)
            chain = (*visit.chain[: _MAX_CHAIN - 1], hop)
            yield _Visit(visit.workflow, function, cls, rules, edge.given, chain, left_out)

    def _target(self, visit: _Visit, edge: Edge) -> tuple[Scope | None, Scope | None]:
        if edge.own_method is None or visit.cls is None:
            # A function inside a method shares its `self`.
            inside_method = edge.function is not None and edge.function.outer is visit.function
            return edge.function, visit.cls if inside_method else edge.cls
        if edge.after is not None:
            method = self._resolver.inherited(visit.cls, edge.after, edge.own_method)
        else:
            method = self._resolver.member(visit.cls, edge.own_method)
        return function_in(method), visit.cls

    def _report(self, visit: _Visit, fault: Fault) -> None:
        source = visit.function.source
        if fault.rule not in visit.rules or fault.rule in source.silenced(fault.node):
            return
        does, remedy = WORDING[fault.rule]
        finding = Finding(
            file=str(source.path),
            line=fault.node.lineno,
            rule=fault.rule,
            message=f"{fault.subject} {does}.",
            remedy=remedy,
            workflow=visit.workflow,
            chain=visit.chain,
            chain_left_out=visit.left_out,
        )
        self.findings.setdefault((finding.file, fault.node.lineno, finding.message), finding)
