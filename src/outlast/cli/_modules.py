"""Imports the user's code, named as `file.py[:name]` or `package.module[:name]`."""

import importlib
import importlib.util
import re
import sys
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from outlast._showing.tracebacks import brief_exception
from outlast.cli._exits import Mistake


def split_target(target: str) -> tuple[str, str]:
    """The module, and the name after its colon, if any. A path may hold colons too."""
    if found := re.fullmatch(r"(?s)(.*?\.py)(?::(.*))?", target):
        return found[1], found[2] or ""
    module, _, name = target.partition(":")
    return module, name


def import_module(given: str) -> ModuleType:
    if given.endswith(".py") or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", given):
        return _import_file(given)
    _put_on_path(Path.cwd())
    try:
        return importlib.import_module(given)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{given}.".startswith(f"{error.name}."):
            raise Mistake(
                f'There is no module "{given}" in this folder or among the installed packages. '
                "Give a file, such as app.py, or a module, such as shop.workflows."
            ) from None
        raise _import_failed(given, error) from None


def _import_file(given: str) -> ModuleType:
    try:
        path = Path(given).expanduser().resolve()
        is_source = path.is_file() and given.endswith(".py")
    except (OSError, RuntimeError) as error:
        raise Mistake(f'Cannot read "{given}": {error}.') from None
    if not is_source:
        raise Mistake(
            f'There is no Python file "{given}". Give a file, such as app.py, or a module, such '
            "as shop.workflows."
        )
    # Recorded exceptions name their module, so it must be what `import app` would call it.
    name = path.stem
    if (loaded := sys.modules.get(name)) is not None:
        if Path(getattr(loaded, "__file__", None) or "").resolve() == path:
            return loaded
        raise Mistake(
            f'"{given}" would hide the module "{name}", which is in use. Rename the file.'
        )
    _put_on_path(path.parent)
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise _import_failed(given, error) from None
    return module


def _put_on_path(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _import_failed(given: str, error: BaseException) -> Mistake:
    lines = [f'Importing "{given}" failed.', brief_exception(error)]
    if isinstance(error, SystemExit):
        lines.append('Put what it does as a script under `if __name__ == "__main__":`.')
    elif isinstance(error, ImportError) and "attempted relative import" in str(error):
        lines.append(f"Name a file that is part of a package as a module: {_as_module(given)}.")
    return Mistake("\n".join(lines))


def _as_module(given: str) -> str:
    path = Path(given).expanduser().resolve()
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    if not (given.endswith(".py") and packages):
        return "package.module"
    root = packages[-1].parent
    name = ".".join(path.with_suffix("").relative_to(root).parts).removesuffix(".__init__")
    return name if root == Path.cwd() else f"{name}, from {root} or once it is installed"


def named_by(target: str, noun: str, remedy: str | None = None) -> object:
    """What `MODULE:NAME` names. `noun` says what that should be."""
    module, name = split_target(target)
    if not name:
        raise Mistake(f'"{target}" names no {noun}. Give a module and a name, as in app.py:{noun}.')
    if (found := vars(import_module(module)).get(name)) is None:
        raise Mistake(f'{module} has no "{name}". {remedy or f"Check the name of the {noun}."}')
    return found
