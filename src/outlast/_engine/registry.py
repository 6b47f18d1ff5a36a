"""The workflows that an engine has, by name and version."""

import difflib
from collections.abc import Iterable

from outlast._model.errors import InvalidOptionError, UnknownWorkflowError
from outlast._workflow.decorator import definition_of
from outlast._workflow.definition import Definition, version_order
from outlast._workflow.sites import format_site
from outlast.stores.contract import ANY_VERSION, WorkflowKey


class Registry:
    def __init__(self) -> None:
        # The newest version of each name also stands under ANY_VERSION.
        self._by_key: dict[WorkflowKey, Definition] = {}
        self._by_target: dict[object, Definition] = {}
        self._implied: set[WorkflowKey] = set()  # here only as another's `on_error` route

    def keys(self) -> tuple[WorkflowKey, ...]:
        return tuple(self._by_key)

    def add(self, definition: Definition) -> None:
        name, version = key = definition.name, definition.version
        existing = self._by_key.get(key)
        if existing is not None and existing.target is not definition.target:
            raise InvalidOptionError(
                f'Two workflows are "{name}" version "{version}": {format_site(existing.site)} '
                f"and {format_site(definition.site)}. Give one another name or version."
            )
        # Annotations that cannot be resolved are refused now, and not in the middle of a run.
        definition.input_codec, definition.output_codec  # noqa: B018
        definition.require_input_for_ticks()
        self._implied.discard(key)
        self._by_key[key] = self._by_target[definition.target] = definition
        newest = self._by_key.get((name, ANY_VERSION), definition)
        if version_order(version) >= version_order(newest.version):
            self._by_key[name, ANY_VERSION] = definition
        for _, route in definition.routes:
            if route.target not in self._by_target:
                self.add(route)
                self._implied.add((route.name, route.version))

    def all(self) -> list[Definition]:
        return [each for (_, version), each in self._by_key.items() if version != ANY_VERSION]

    def given(self) -> list[Definition]:
        """Those from which `add` makes the same registry."""
        return [each for each in self.all() if (each.name, each.version) not in self._implied]

    def newest(self) -> list[Definition]:
        return [each for (_, version), each in self._by_key.items() if version == ANY_VERSION]

    def find(self, name: str, version: str = ANY_VERSION) -> Definition | None:
        return self._by_key.get((name, version))

    def resolve(self, workflow: object) -> Definition:
        """A workflow as it was registered here; failing that, as it was defined."""
        if callable(workflow) and workflow in self._by_target:
            return self._by_target[workflow]
        return self.registered_as(definition_of(workflow))

    def registered_as(self, own: Definition) -> Definition:
        registered = self._by_key.get(key := (own.name, own.version))
        if registered is not None and registered.target is own.target and key not in self._implied:
            return registered
        return self._by_target.get(own.target, own)


def unknown_workflow(name: str, known: Iterable[str]) -> UnknownWorkflowError:
    names = sorted(set(known))
    if close := difflib.get_close_matches(name, names, 1):
        hint = f'Did you mean "{close[0]}"?'
    else:
        hint = f"Known: {', '.join(names[:20]) or 'none'}."
    return UnknownWorkflowError(
        f'There is no workflow "{name}" in this engine or in a running worker. {hint} '
        "Register it with Engine(workflows=[...])."
    )
