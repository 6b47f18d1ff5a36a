"""Completes paths, and the names in a module, which is read and never imported."""

import ast
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import click
from click.shell_completion import CompletionItem

from outlast.cli._modules import split_target

Completer: TypeAlias = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]
Fits: TypeAlias = Callable[[ast.stmt], bool]

_MOST_SOURCE_BYTES = 1024 * 1024
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def unfinished(text: str) -> CompletionItem:
    """No space is put after it."""
    return CompletionItem(text, "unfinished")


def paths(typed: str, ending: str | None = "") -> Iterator[CompletionItem]:
    """Folders, and the files whose names have that ending."""
    start = os.path.basename(typed)  # noqa: PTH119, since a Path drops a last slash
    folder = typed.removesuffix(start)
    for entry in sorted(Path(folder).expanduser().iterdir()):
        is_hidden = entry.name.startswith((".", "__pycache__")) and not start
        if entry.name.startswith(start) and not is_hidden:
            if os.path.isdir(entry):  # noqa: PTH112, which takes a refusal for a no
                yield unfinished(f"{folder}{entry.name}/")
            elif ending is not None and entry.name.endswith(ending):
                yield CompletionItem(folder + entry.name)


def files(ending: str | None = "") -> Completer:
    """With None, only folders."""
    return lambda _context, _parameter, typed: list(paths(typed, ending))


def json_file(_context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    if not typed.startswith("@"):
        return []
    return [CompletionItem(f"@{each.value}", each.type) for each in paths(typed[1:])]


def targets(*fits: Fits, needs_name: bool = True) -> Completer:
    """For `MODULE:NAME`, where `fits` pick the statements that define a suitable name."""

    def complete(_context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        if ":" in typed:
            module = split_target(typed)[0]
            return [CompletionItem(f"{module}:{name}") for name in _names_in(module, fits)]
        return [
            unfinished(f"{each.value}:") if needs_name and each.type == "plain" else each
            for each in paths(typed, ".py")
        ]

    return complete


def is_workflow(statement: ast.stmt) -> bool:
    decorators = statement.decorator_list if isinstance(statement, _DEFINITIONS) else []
    return any(_mentions(decorator, "workflow") for decorator in decorators)


def is_function(statement: ast.stmt) -> bool:
    is_defined = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef)
    return is_defined and not is_workflow(statement)


def gives(*classes: str) -> Fits:
    """A variable or a function that has to do with one of these."""
    return lambda statement: (
        (is_function(statement) or isinstance(statement, ast.Assign | ast.AnnAssign))
        and any(_mentions(statement, name) for name in classes)
    )


def _mentions(tree: ast.AST, name: str) -> bool:
    return any(name in (getattr(n, "id", ""), getattr(n, "attr", "")) for n in ast.walk(tree))


def _names_in(module: str, fits: Sequence[Fits]) -> Iterator[str]:
    if module.endswith(".py"):
        path = Path(module).expanduser()
    else:
        package = Path(*module.split("."))
        path = package / "__init__.py" if package.is_dir() else package.with_suffix(".py")
    if not path.is_file() or path.stat().st_size > _MOST_SOURCE_BYTES:
        return
    body = ast.parse(path.read_bytes()).body
    for statement in (each for each in body if any(fit(each) for fit in fits)):
        match statement:
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                yield name
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield statement.name
