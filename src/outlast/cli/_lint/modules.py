"""Which of the given files an import names."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from outlast.cli._lint.scopes import Index, Scope
from outlast.cli._lint.sources import Source, Unreadable


def place_of(source: Source) -> Path:
    """A file's absolute path with no suffix. Modules and packages are known by such places."""
    return Path(os.path.abspath(source.path)).with_suffix("")  # noqa: PTH100 - links stay


class Modules:
    def __init__(self, sources: Iterable[Source], refuse: Callable[[Unreadable], None]) -> None:
        self._refuse = refuse
        self.index = Index()
        self._sources = {place_of(source): source for source in sources}
        self._scopes: dict[Source, list[Scope]] = {}
        self._places = {each for place in self._sources for each in (place, *place.parents)}
        self._top_level: defaultdict[str, list[Path]] = defaultdict(list)
        for place in self._sources:
            top = place.parent if place.name == "__init__" else place
            if not self._is_package(top.parent):
                self._top_level[top.name].append(top)

    def scopes_in(self, source: Source) -> list[Scope]:
        """The module's first. None at all, if the file cannot be parsed."""
        if source not in self._scopes:
            try:
                self._scopes[source] = self.index.add(source)
            except Unreadable as error:
                self._scopes[source] = []
                self._refuse(error)
        return self._scopes[source]

    def exists(self, place: Path) -> bool:
        return place in self._places

    def scope_at(self, place: Path) -> Scope | None:
        source = self._sources.get(place / "__init__") or self._sources.get(place)
        return next(iter(self.scopes_in(source)), None) if source else None

    def find(self, name: str, importer: Source) -> Path | None:
        """A top-level module: the nearest to its importer, or else the only one of that name."""
        if name in sys.stdlib_module_names or name == "outlast":
            return None
        for folder in place_of(importer).parents:
            if not self._is_package(folder) and self.exists(folder / name):
                return folder / name
        others = self._top_level[name]
        return others[0] if len(others) == 1 else None

    def _is_package(self, folder: Path) -> bool:
        return folder / "__init__" in self._sources
