"""What is certainly on the disk at one point, what is not yet, and what a cut makes of the two."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from outlast.testing._power.events import (
    SECTOR_BYTES,
    Change,
    Directory,
    Event,
    File,
    Naming,
    Node,
    Resize,
    Sync,
    Write,
    put,
    resize,
)
from outlast.testing._power.images import Image, image_of


class Damage(NamedTuple):
    kept_sectors: frozenset[int] = frozenset()
    keeps_length: bool = False  # the file grew, though the data may not have arrived


LOST = Damage()

Cut: TypeAlias = dict[Change, Damage]  # any other change reached the disk whole


class Disk:
    def __init__(self, root: Directory) -> None:
        self._root = root
        self._contents: dict[File, bytes] = {}
        self._entries: dict[Directory, dict[bytes, Node]] = {}
        self._unsynced: dict[Change, None] = {}
        # A file's changes from its first unsynced one on. O_DSYNC makes some of them certain.
        self._tails: dict[File, list[Write | Resize]] = {}

    @property
    def unsynced(self) -> list[Change]:
        return list(self._unsynced)

    def advance(self, event: Event) -> None:
        if isinstance(event, Change):
            self._unsynced[event] = None
            if not isinstance(event, Naming):
                self._tails.setdefault(event.owner, []).append(event)
        elif isinstance(event, Sync):
            self._settle(self._with_needs(filter(event.covers, self._unsynced)))

    def possible(self, cut: Cut) -> Cut:
        """`cut` without the loss of anything that a surviving change needs."""
        kept = self._with_needs(change for change in self._unsynced if change not in cut)
        return {change: damage for change, damage in cut.items() if change not in kept}

    def after(self, cut: Cut) -> Image:
        renamed: dict[Directory, list[tuple[bytes, Node | None]]] = defaultdict(list)
        for change in self._unsynced:
            if isinstance(change, Naming) and change not in cut:
                for directory, name, node in change.entries:
                    renamed[directory].append((name, node))

        def entries_of(directory: Directory) -> dict[bytes, Node]:
            entries = {
                **self._entries.get(directory, directory.initial),
                **dict(renamed[directory]),
            }
            return {name: node for name, node in entries.items() if node is not None}

        return image_of(
            self._root, entries_of, lambda file: self._content(file, self._tails.get(file, []), cut)
        )

    def _with_needs(self, changes: Iterable[Change]) -> set[Change]:
        found, ahead = set(), list(changes)
        while ahead:
            if (change := ahead.pop()) not in found and change in self._unsynced:
                found.add(change)
                ahead += change.needs if isinstance(change, Naming) else []
        return found

    def _settle(self, changes: set[Change]) -> None:
        for change in sorted(changes, key=lambda change: change.number):
            del self._unsynced[change]
            for directory, name, node in change.entries if isinstance(change, Naming) else []:
                entries = self._entries.setdefault(directory, dict(directory.initial))
                if node is None:
                    entries.pop(name, None)
                else:
                    entries[name] = node
        for file in {change.owner for change in changes if not isinstance(change, Naming)}:
            tail = self._tails[file]
            count = next((n for n, each in enumerate(tail) if each in self._unsynced), len(tail))
            self._contents[file] = self._content(file, tail[:count], {})
            del tail[:count]

    def _content(self, file: File, changes: list[Write | Resize], cut: Cut) -> bytes:
        synced = self._contents.get(file, file.initial)
        if not changes:
            return synced
        content = bytearray(synced)
        for change in changes:
            damage = cut.get(change)
            if isinstance(change, Resize):
                if damage is None:
                    resize(content, change.size)
            elif damage is None:
                put(content, change.offset, change.data)
            else:
                for sector in damage.kept_sectors:
                    start = sector * SECTOR_BYTES
                    put(content, change.offset + start, change.data[start : start + SECTOR_BYTES])
                if damage.keeps_length:
                    resize(content, max(len(content), change.offset + len(change.data)))
        return bytes(content)
