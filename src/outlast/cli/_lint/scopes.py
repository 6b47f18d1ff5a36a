"""Which names each module, class and function binds and uses, found in one pass over a tree."""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from outlast.cli._lint.sources import Source

Def: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
Function: TypeAlias = Def | ast.Lambda
Comprehension: TypeAlias = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_MAX_PAIRS = 20
_MAX_SPELLED_PARTS = 4
_SIGNS = {ast.Sub: "-", ast.BitOr: "|", ast.BitAnd: "&", ast.BitXor: "^", ast.Div: "/"}


class Scope:
    def __init__(self, node: ast.AST, source: Source, outer: "Scope | None") -> None:
        self.node = node
        self.source = source
        self.outer = outer
        self.module: Scope = outer.module if outer else self
        # A comprehension has names of its own, but runs as a part of the code around it.
        self.runner: Scope = outer.runner if outer and isinstance(node, Comprehension) else self
        self.expressions: list[ast.expr] = []
        # Each name's targets, parameters, imports and definitions, in the order of the source.
        self.bindings: dict[str, list[ast.AST]] = {}
        self.uses: defaultdict[str, list[ast.Name]] = defaultdict(list)
        self.attributes: dict[str, list[ast.AST]] = {}  # of a class: what it assigns to `self.x`
        self.foreign: dict[str, ast.Global | ast.Nonlocal] = {}
        self.star_imports: list[ast.ImportFrom] = []
        self.returns: list[ast.expr] = [node.body] if isinstance(node, ast.Lambda) else []
        self.yields = False
        self.name: str = getattr(node, "name", "lambda")
        self.decorators: list[ast.expr] = getattr(node, "decorator_list", [])
        self.is_class = isinstance(node, ast.ClassDef)
        self.is_function = isinstance(node, Function)
        self.is_async = isinstance(node, ast.AsyncFunctionDef)
        self.is_property = self.is_marked("property", "cached_property")
        self.method_of = outer if outer and outer.is_class and self.is_function else None
        positional = [*node.args.posonlyargs, *node.args.args] if isinstance(node, Function) else []
        takes_self = self.method_of is not None and not self.is_marked("staticmethod")
        self.receiver = positional.pop(0) if takes_self and positional else None
        self.parameters = positional

    @property
    def title(self) -> str:
        return f"{self.method_of.name}.{self.name}" if self.method_of else self.name

    @functools.cached_property
    def names_a_step(self) -> bool:
        return any(last_name(node) in ("step", "transaction") for node in ast.walk(self.node))

    def is_marked(self, *decorators: str) -> bool:
        return any(last_name(each) in decorators for each in self.decorators)

    def owner_of(self, name: str) -> "Scope":
        """The scope whose variable this is. The module, if nothing else binds it."""
        scope = self
        while scope.outer is not None:
            declared = scope.foreign.get(name)
            if isinstance(declared, ast.Global):
                return self.module
            if not declared and name in scope.bindings and (scope is self or not scope.is_class):
                break
            scope = scope.outer
        return scope


@dataclass(frozen=True)
class Variable:
    scope: Scope
    name: str

    @property
    def uses(self) -> list[ast.Name]:
        return self.scope.uses[self.name]


class Index:
    """Where every node of the modules read so far stands."""

    def __init__(self) -> None:
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, Scope] = {}  # in which a node is evaluated
        self.opened_by: dict[ast.AST, Scope] = {}

    def add(self, source: Source) -> list[Scope]:
        """A file's scopes, the module first. It does not recurse, as trees can be deep."""
        tree = source.parse()
        scopes = [Scope(tree, source, None)]
        names: list[ast.Name | ast.Attribute] = []
        pending: list[tuple[ast.AST, Scope]] = [(tree, scopes[0])]
        while pending:
            node, scope = pending.pop()
            self.scope[node] = scope
            self._note(node, scope)
            if isinstance(node, ast.Name | ast.Attribute):
                names.append(node)
            if isinstance(node, Function | ast.ClassDef | Comprehension):
                scopes.append(inner := Scope(node, source, scope))
                self.opened_by[node] = inner
                children = list(_parts_of(node, scope, inner))
            elif isinstance(node, ast.comprehension) and scope.outer is not None:
                is_first = (
                    isinstance(scope.node, Comprehension) and scope.node.generators[0] is node
                )
                children = [(node.iter, scope.outer if is_first else scope)]
                children += [(each, scope) for each in (node.target, *node.ifs)]
            else:  # operators and contexts have no fields, and are shared by all trees
                children = [(each, scope) for each in ast.iter_child_nodes(node) if each._fields]
            for child in reversed(children):
                self.parent[child[0]] = node
                pending.append(child)
        for name in names:
            self._link(name)
        return scopes

    def variable(self, name: ast.Name) -> Variable:
        return Variable(self.scope[name].owner_of(name.id), name.id)

    def kept_in(self, value: ast.expr) -> Variable | None:
        """The local variable to which, and to which alone, a value is assigned."""
        match self.parent[value]:
            case (
                ast.Assign(targets=[ast.Name() as name]) | ast.AnnAssign(target=ast.Name() as name)
            ):
                variable = self.variable(name)
                return variable if variable.scope.is_function else None
        return None

    def paired_with(self, target: ast.AST, targets: ast.Tuple) -> ast.expr | None:
        """The value that `a, b = 1, 2` gives one of its targets."""
        match self.parent[targets]:
            case ast.Assign(value=ast.Tuple(elts=values)) if len(values) <= _MAX_PAIRS:
                parts = (*values, *targets.elts[: _MAX_PAIRS + 1])
                if not any(isinstance(each, ast.Starred) for each in parts):
                    return dict[ast.AST, ast.expr](zip(targets.elts, values, strict=False)).get(
                        target
                    )
        return None

    def method_with_receiver(self, node: ast.expr) -> Scope | None:
        """The method whose `self` this is."""
        if not isinstance(node, ast.Name):
            return None
        scope = self.variable(node).scope
        return scope if scope.receiver and scope.receiver.arg == node.id else None

    def _note(self, node: ast.AST, scope: Scope) -> None:
        if isinstance(node, ast.expr):
            scope.runner.expressions.append(node)
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                is_walrus = isinstance(self.parent[node], ast.NamedExpr)
                _bind(scope.runner if is_walrus else scope, name, node)
            case ast.arg(arg=name):
                _bind(scope, name, node)
            case ast.alias(name="*") if isinstance(statement := self.parent[node], ast.ImportFrom):
                scope.star_imports.append(statement)
            case ast.alias():
                _bind(scope, node.asname or node.name.partition(".")[0], node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                _bind(scope, node.name, node)
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                _bind(scope, name, node)
            case ast.Global() | ast.Nonlocal():
                scope.foreign.update(dict.fromkeys(node.names, node))
            case ast.Return(value=ast.expr() as value):
                scope.returns.append(value)
            case ast.Yield() | ast.YieldFrom():
                scope.yields = True

    def _link(self, node: ast.Name | ast.Attribute) -> None:
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Load):
                self.variable(node).uses.append(node)
        elif isinstance(node.ctx, ast.Store):
            method = self.method_with_receiver(node.value)
            if method and method.method_of:
                method.method_of.attributes.setdefault(node.attr, []).append(node)


def _bind(scope: Scope, name: str, node: ast.AST) -> None:
    owner = scope.owner_of(name) if name in scope.foreign else scope
    owner.bindings.setdefault(name, []).append(node)


def _parts_of(node: ast.AST, outer: Scope, inner: Scope) -> Iterator[tuple[ast.AST, Scope]]:
    """Decorators, defaults and bases are evaluated outside what they belong to."""
    for field, value in ast.iter_fields(node):
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, ast.arguments):
                for each in ast.iter_child_nodes(part):
                    yield each, inner if isinstance(each, ast.arg) else outer
            elif isinstance(part, ast.AST):
                is_outside = field in ("decorator_list", "returns", "bases", "keywords")
                yield part, outer if is_outside else inner


def last_name(node: ast.AST | None) -> str:
    """The `c` of `a.b.c`."""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def without_call(decorator: ast.expr) -> ast.expr:
    return decorator.func if isinstance(decorator, ast.Call) else decorator


def keyword_of(call: ast.Call, name: str) -> ast.expr | None:
    return next((each.value for each in call.keywords if each.arg == name), None)


def spelled(node: ast.expr, parts: int = _MAX_SPELLED_PARTS) -> str:
    """An expression in short, such as `Path(...).read_text()`."""
    match node:
        case ast.Name():
            return node.id
        case ast.Attribute() if parts:
            return f"{spelled(node.value, parts - 1)}.{node.attr}"
        case ast.Call() if parts:
            return f"{spelled(node.func, parts - 1)}({'...' if node.args or node.keywords else ''})"
        case ast.Set() | ast.SetComp():
            return "{...}"
        case ast.BinOp() if parts and (sign := _SIGNS.get(type(node.op))):
            return f"({spelled(node.left, parts - 1)} {sign} {spelled(node.right, parts - 1)})"
        case ast.BoolOp(values=[first, *_]) | ast.IfExp(body=first) if parts:
            return spelled(first, parts - 1)
        case ast.Await() | ast.NamedExpr() if parts:
            return spelled(node.value, parts - 1)
    return "(...)"
