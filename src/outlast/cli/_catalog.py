"""The workflows of the user's module, by attribute, by name and by version."""

import difflib
import inspect
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Any

from outlast import Engine, name_and_version, workflows_in
from outlast.cli._exits import Mistake
from outlast.cli._modules import import_module, split_target


@dataclass(frozen=True)
class Entry:
    name: str
    version: str
    workflow: Any
    factory: Callable[[Any], object] | None
    in_engine: bool = False  # the user's own engine has it, perhaps with a factory

    def require_buildable(self) -> None:
        if isinstance(self.workflow, type) and self.factory is None and not self.in_engine:
            try:
                inspect.signature(self.workflow).bind()
            except TypeError as error:
                raise Mistake(
                    f"{self.workflow.__name__}() cannot be built: {error}. Write a function that "
                    "takes the class and returns an instance, and name it with "
                    "--factory MODULE:NAME."
                ) from None


class Catalog:
    def __init__(self, module: str, factory: str | None) -> None:
        self.source = module
        self._module = import_module(module)
        self.factory = build = None if factory is None else _load_factory(factory)
        self._entries = [
            Entry(*name_and_version(each), each, build if isinstance(each, type) else None)
            for each in workflows_in(self._module)
        ]
        if not self._entries:
            raise Mistake(f"{module} has no workflows. Mark one with @workflow, or import one.")
        if build is not None and not any(entry.factory for entry in self._entries):
            raise Mistake(f"--factory builds classes, and {module} has only functions. Drop it.")

    @property
    def names(self) -> list[str]:
        return sorted({entry.name for entry in self._entries})

    def versions_of(self, name: str) -> list[Entry]:
        return [entry for entry in self._entries if entry.name == name]

    def find(self, name: str, version: str | None) -> Entry | None:
        """A run that has no version yet will take any."""
        matching = [each for each in self.versions_of(name) if version in (None, each.version)]
        return matching[-1] if matching else None

    def lack_of(self, name: str, version: str | None) -> str:
        """Why `find` found nothing."""
        if versions := ", ".join(f'"{entry.version}"' for entry in self.versions_of(name)):
            return f'{self.source} has no version "{version}" of "{name}", only {versions}.'
        return f'{self.source} has no workflow "{name}".'

    def choose(self, given: str) -> tuple[str, Entry | None]:
        """A workflow's name, and one version of it if `given` is an attribute of another name."""
        names = self.names
        if not given and len(names) > 1:
            raise Mistake(
                f"{self.source} has several workflows: {', '.join(names)}. Name one, as in "
                f"{self.source}:{names[0]}."
            )
        attribute = vars(self._module).get(given)
        for entry in self._entries:
            if entry.workflow is attribute and entry.name != given:
                return entry.name, entry
        if not given or given in names:
            return given or names[0], None
        if attribute is not None:
            raise Mistake(f'"{given}" in {self.source} is not a workflow. Mark it with @workflow.')
        close = difflib.get_close_matches(given, names, 1)
        hint = f'Did you mean "{close[0]}"?' if close else f"It has: {', '.join(names)}."
        raise Mistake(f'{self.source} has no workflow "{given}". {hint}')

    def defer_to(self, registered: Container[tuple[str, str]]) -> None:
        """What the user's own engine has stays as it was registered there."""
        self._entries = [
            replace(each, in_engine=(each.name, each.version) in registered)
            for each in self._entries
        ]

    def register(self, engine: Engine, name: str | None = None) -> None:
        """One workflow's versions, or all."""
        registered = engine.workflows
        for entry in self._entries if name is None else self.versions_of(name):
            if not (entry.in_engine and (entry.name, entry.version) in registered):
                engine.register(entry.workflow, factory=entry.factory)


def _load_factory(target: str) -> Callable[[Any], object]:
    module, name = split_target(target)
    if not name:
        raise Mistake(f'--factory is "{target}". Give a module and a function, as in app.py:build.')
    factory: object = getattr(import_module(module), name, None)
    if not callable(factory):
        raise Mistake(f'{module} has no function "{name}". Check --factory.')
    try:
        inspect.signature(factory).bind(object)
    except TypeError:
        raise Mistake(f"The factory must take the class alone: def {name}(cls).") from None
    except ValueError:
        pass  # it has no signature to check
    return factory
