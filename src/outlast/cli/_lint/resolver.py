"""Works out what expressions stand for, through imports, assignments and annotations."""

import ast
import builtins
from collections.abc import Callable, Hashable
from pathlib import Path

from outlast.cli._lint import libraries
from outlast.cli._lint.libraries import CONTEXT, PATH, WORKFLOW, is_none
from outlast.cli._lint.meanings import (
    Collection,
    Instance,
    Meaning,
    Pending,
    collection_of,
    function_in,
    is_set,
    item_of,
    pending,
)
from outlast.cli._lint.modules import Modules, place_of
from outlast.cli._lint.scopes import Def, Scope, last_name, without_call

_MAX_DEPTH = 60  # of one meaning resting on another
_MAX_NAME_CHARS = 200
_MAX_ANCESTORS = 50
_SET_METHODS = ("union", "intersection", "difference", "symmetric_difference", "copy")


class Resolver:
    def __init__(self, modules: Modules) -> None:
        self.index = modules.index
        self.contexts: set[ast.arg] = set()  # parameters that are known to be given `ctx`
        self._modules = modules
        self._known: dict[Hashable, Meaning] = {}
        self._lineages: dict[Scope, list[Scope]] = {}
        self._depth = 0

    def forget(self) -> None:
        """For when `contexts` has grown."""
        self._known.clear()

    def meaning(self, node: ast.expr | None) -> Meaning:
        return None if node is None else self._once(node, lambda: self._evaluate(node))

    def callee(self, node: ast.AST | None) -> str:
        """The full name of the library's function that a call calls. Otherwise empty."""
        called = self.meaning(node.func) if isinstance(node, ast.Call) else None
        return called if isinstance(called, str) else ""

    def member(self, owner: Meaning, name: str) -> Meaning:
        if isinstance(owner, str):
            if owner == PATH and name == "parent":
                return PATH
            if owner.startswith("outlast._") and name in ("workflow", "Context"):
                return f"outlast.{name}"
            return f"{owner}.{name}" if len(owner) < _MAX_NAME_CHARS else None
        if isinstance(owner, Path):
            return self._once((owner, name), lambda: self._in_module(owner, name))
        cls = owner.of if isinstance(owner, Instance) else owner
        return self._in_classes(self.lineage(cls), name) if isinstance(cls, Scope) else None

    def inherited(self, cls: Scope, after: Scope, name: str) -> Meaning:
        """`super().name`, in a method that `after` defines."""
        lineage = self.lineage(cls if after in self.lineage(cls) else after)
        return self._in_classes(lineage[lineage.index(after) + 1 :], name)

    def lineage(self, cls: Scope) -> list[Scope]:
        """A class and those of its ancestors that were read, nearest first."""
        if not isinstance(cls.node, ast.ClassDef) or self._depth >= _MAX_DEPTH:
            return [cls] if cls.is_class else []
        if cls not in self._lineages:
            self._lineages[cls] = [cls]
            self._depth += 1
            ancestors: list[Scope] = []
            for base in cls.node.bases:
                meaning = self.meaning(base.value if isinstance(base, ast.Subscript) else base)
                ancestors += self.lineage(meaning) if isinstance(meaning, Scope) else []
            self._depth -= 1
            # A shared ancestor comes after all that derive from it.
            ordered = reversed(dict.fromkeys(reversed(ancestors)))
            self._lineages[cls] = [cls, *ordered][:_MAX_ANCESTORS]
        return self._lineages[cls]

    def result_of(self, function: Scope) -> Meaning:
        """What it returns, once awaited if it is async."""

        def work_out() -> Meaning:
            if function.yields:
                return None
            declared = self.described_by(getattr(function.node, "returns", None))
            returned = {self.meaning(each) for each in function.returns if not is_none(each)}
            inferred = returned.pop() if len(returned) == 1 else None
            return inferred if isinstance(inferred, Pending) else declared or inferred

        return self._once(("result", function), work_out)

    def has_own_decorator(self, function: Scope) -> bool:
        """Whether a call of it may give something other than what it returns."""
        return not all(map(self._is_common, function.decorators))

    def runs_when_called(self, function: Scope) -> bool:
        """False under a decorator that may make a step of it."""
        for decorator in function.decorators:
            own = self.meaning(without_call(decorator))
            if not self._is_common(decorator) and (not isinstance(own, Scope) or own.names_a_step):
                return False
        return True

    def described_by(self, annotation: ast.expr | None) -> Meaning:
        """A value of the type that an annotation names."""
        if annotation is None:
            return None
        return self._once(("type", annotation), lambda: self._read_annotation(annotation))

    def _once(self, key: Hashable, work_out: Callable[[], Meaning]) -> Meaning:
        if key not in self._known:
            if self._depth >= _MAX_DEPTH:
                return None
            self._known[key] = None  # the answer for whatever leads back here
            self._depth += 1
            self._known[key] = work_out()
            self._depth -= 1
        return self._known[key]

    # Expressions

    def _evaluate(self, node: ast.expr) -> Meaning:
        match node:
            case ast.Name():
                return self._named(self.index.scope[node], node.id)
            case ast.Attribute():
                return self._value_of(self.member(self.meaning(node.value), node.attr))
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self.index.opened_by[node]
            case ast.Await():
                awaited = self.meaning(node.value)
                return awaited.result if isinstance(awaited, Pending) else None
            case ast.NamedExpr():
                return self.meaning(node.value)
            case ast.Constant(value=int() | float()):
                return "builtins.int()"
            case ast.Set(elts=[first, *_]) | ast.SetComp(elt=first):
                return collection_of(self.meaning(first), is_set=True)
            case ast.List(elts=[first, *_]) | ast.ListComp(elt=first) | ast.GeneratorExp(elt=first):
                return collection_of(self.meaning(first), is_set=False)
            case ast.Starred():
                return item_of(self.meaning(node.value))
            case ast.Subscript() if not isinstance(node.slice, ast.Slice):
                return item_of(self.meaning(node.value))
            case ast.BoolOp(op=ast.Or(), values=[first, *_]) | ast.IfExp(body=first):
                return chosen if is_set(chosen := self.meaning(first)) else None
            case ast.BinOp():
                return self._operation(node)
        return None

    def _value_of(self, member: Meaning) -> Meaning:
        function = function_in(member)
        return self.result_of(function) if function and function.is_property else member

    def _operation(self, node: ast.BinOp) -> Meaning:
        left = self.meaning(node.left)
        if isinstance(node.op, ast.Sub | ast.BitOr | ast.BitAnd | ast.BitXor):
            if is_set(left):
                return left
            if isinstance(node.left, ast.Call) and last_name(node.left.func) == "keys":
                return Collection(True, item_of(self.meaning(node.right)))
        return left if left == PATH or left in libraries.NUMBERS else None

    def _call(self, call: ast.Call) -> Meaning:
        if isinstance(call.func, ast.Attribute) and call.func.attr in _SET_METHODS:
            owner = self.meaning(call.func.value)
            if is_set(owner):
                return owner
        called = self.meaning(call.func)
        if isinstance(called, str):
            return self._library_call(called, call.args[0] if call.args else None)
        if not isinstance(called, Scope):
            return None
        if called.is_class:
            return Instance(called)
        if called.yields or self.has_own_decorator(called):
            return None
        return pending(self.result_of(called)) if called.is_async else self.result_of(called)

    def _library_call(self, name: str, first: ast.expr | None) -> Meaning:
        if name == WORKFLOW:
            return WORKFLOW if first is None else self.meaning(first)
        if name == "functools.partial":
            return self.meaning(first)
        if name in libraries.LOCAL_STEPS:
            step = function_in(self.meaning(first))
            return pending(self.result_of(step) if step else None)
        if name in libraries.COROUTINES:
            return Pending(libraries.CHILD_RUN if name.endswith(".start_child") else None)
        if name in libraries.SET_TYPES or name in libraries.SEQUENCE_TYPES:
            return collection_of(item_of(self.meaning(first)), is_set=name in libraries.SET_TYPES)
        if name == "builtins.range":
            return Collection(False, "builtins.int()")
        if name in libraries.TASK_MAKERS:
            return libraries.TASK
        return PATH if name in libraries.PATH_MAKERS else f"{name}()"

    def _is_common(self, decorator: ast.expr) -> bool:
        meaning = self.meaning(without_call(decorator))
        return isinstance(meaning, str) and meaning.partition(".")[0] in libraries.COMMON_DECORATORS

    def _read_annotation(self, node: ast.expr) -> Meaning:
        match node:
            case ast.Constant(value=str(text)):
                first, *rest = text.removesuffix("| None").strip().split(".")
                kind = self._named(self.index.scope[node], first)
                for name in rest:
                    kind = self.member(kind, name)
            case ast.BinOp(op=ast.BitOr()) if is_none(node.right):
                return self.described_by(node.left)
            case ast.Subscript():
                kind = self.meaning(node.value)
                inner = node.slice
                first_part = inner.elts[0] if isinstance(inner, ast.Tuple) and inner.elts else inner
                if kind in ("typing.Optional", "typing.Annotated", "typing.Final"):
                    return self.described_by(first_part)
                if kind in libraries.SET_TYPES or kind in libraries.SEQUENCE_TYPES:
                    item = self.described_by(first_part)
                    return collection_of(item, is_set=kind in libraries.SET_TYPES)
            case _:
                kind = self.meaning(node)
        if kind in libraries.SET_TYPES:
            return Collection(True, None)
        if isinstance(kind, str):
            return None if kind.startswith("typing.") else f"{kind}()"
        return Instance(kind) if isinstance(kind, Scope) and kind.is_class else None

    # Names

    def _named(self, scope: Scope, name: str) -> Meaning:
        owner = scope.owner_of(name)
        if name in owner.bindings:
            return self._agreed((owner, name), owner.bindings[name])
        starred = self._starred(owner, name)
        return starred or (f"builtins.{name}" if hasattr(builtins, name) else None)

    def _starred(self, module: Scope, name: str) -> Meaning:
        def work_out() -> Meaning:
            for statement in reversed(module.star_imports):
                found = self.member(source := self._module_of(statement), name)
                if found and (isinstance(source, Path) or found in libraries.STAR_NAMES):
                    return found
            return None

        return self._once((module, "*", name), work_out)

    def _in_module(self, place: Path, name: str) -> Meaning:
        module = self._modules.scope_at(place)
        found = None
        if module is not None and name in module.bindings:
            found = self._named(module, name)
        if found is None and self._modules.exists(place / name):
            return place / name
        return found or (self._starred(module, name) if module else None)

    def _in_classes(self, classes: list[Scope], name: str) -> Meaning:
        for cls in classes:
            if name in cls.bindings or name in cls.attributes:
                if (key := (cls, ".", name)) in self._known:
                    return self._known[key]
                return self._agreed(key, cls.bindings.get(name, []) + cls.attributes.get(name, []))
        return None

    def _agreed(self, key: Hashable, bindings: list[ast.AST]) -> Meaning:
        """What a name means, if all that bind it agree."""

        def work_out() -> Meaning:
            if all(isinstance(each, Def) for each in bindings):  # overloads, or a property's parts
                first, last = (self.index.opened_by[bindings[at]] for at in (0, -1))
                return first if first.is_property else last
            telling = [each for each in bindings if not self._keeps_meaning(each)]
            if not telling:
                return None
            # Later bindings may build on the first, as in `path = path / name`.
            meaning = self._known[key] = self._bound_by(telling[0])
            agree = meaning is not None and all(self._bound_by(b) == meaning for b in telling[1:])
            return meaning if agree else None

        return self._once(key, work_out)

    def _keeps_meaning(self, binding: ast.AST) -> bool:
        statement = self.index.parent[binding]
        if isinstance(statement, ast.Assign):
            value = statement.value
            if isinstance(value, ast.Call) and self.callee(value) == WORKFLOW:
                return [last_name(each) for each in value.args] == [last_name(binding)]
            return is_none(value)
        return isinstance(statement, ast.AugAssign | ast.Delete)

    def _bound_by(self, binding: ast.AST) -> Meaning:
        if binding in self.index.opened_by:
            return self.index.opened_by[binding]
        if isinstance(binding, ast.arg):
            return self._parameter(binding)
        match statement := self.index.parent[binding]:
            case ast.Import() if isinstance(binding, ast.alias):
                path = binding.name if binding.asname else binding.name.partition(".")[0]
                return self._module(path, statement)
            case ast.ImportFrom() if isinstance(binding, ast.alias):
                source = self._module_of(statement)
                # A package's own `from . import part` must not lead back to itself.
                if isinstance(source, Path) and self._modules.exists(source / binding.name):
                    return self.member(source, binding.name) or source / binding.name
                return self.member(source, binding.name)
            case ast.AnnAssign():
                return self.described_by(statement.annotation) or self.meaning(statement.value)
            case ast.Assign() | ast.NamedExpr():
                return self.meaning(statement.value)
            case ast.Tuple():
                return self.meaning(self.index.paired_with(binding, statement))
            case ast.For() | ast.comprehension():
                return item_of(self.meaning(statement.iter))
            case ast.withitem():
                entered = self.meaning(statement.context_expr)
                return entered if isinstance(entered, str) else None
        return None

    def _parameter(self, parameter: ast.arg) -> Meaning:
        function = self.index.scope[parameter]
        if parameter in self.contexts:
            return CONTEXT
        if parameter is function.receiver and (cls := function.method_of):
            return cls if function.is_marked("classmethod") else Instance(cls)
        signature = getattr(function.node, "args", None)
        if signature and parameter in (signature.vararg, signature.kwarg):
            return None
        return self.described_by(parameter.annotation)

    def _module_of(self, statement: ast.ImportFrom) -> Meaning:
        if not statement.level:
            return self._module(statement.module or "", statement)
        folders = place_of(self.index.scope[statement].source).parents
        if statement.level > len(folders):
            return None
        return folders[statement.level - 1].joinpath(*(statement.module or "").split("."))

    def _module(self, dotted: str, statement: ast.stmt) -> Meaning:
        first, *rest = dotted.split(".")
        top = self._modules.find(first, self.index.scope[statement].source)
        return dotted if top is None else top.joinpath(*rest)
