"""The files as the workload sees them. Each change to them is noted as an event."""

import os
from pathlib import Path
from typing import TypeVar

from outlast.testing._power.errors import RecordingError, too_large
from outlast.testing._power.events import (
    SECTOR_BYTES,
    Directory,
    Event,
    File,
    Naming,
    Node,
    Resize,
    Symlink,
    Write,
    put,
    resize,
)
from outlast.testing._power.images import show

E = TypeVar("E", bound=Event)

_MAX_SYMLINKS = 40


class OutOfOrder(Exception):
    """A call that succeeded would fail here: one that is still under way must have come first."""


class Tree:
    """Paths are absolute, and free of symlinks once they have been through `resolve`."""

    def __init__(self, root: Directory, path: bytes, max_bytes: int) -> None:
        self.root = root
        self.path = path
        self.events: list[Event] = []
        self.opened_files: dict[File, None] = {}
        self.thread = 0
        # Files that the workload made elsewhere, since it may yet move or copy them in.
        self._outside: dict[bytes, Node] = {}
        self._last_namings: dict[tuple[Directory, bytes], Naming] = {}
        self._max_bytes = max_bytes
        self._written_bytes = 0

    def note(self, event: E) -> E:
        event.thread, event.number = self.thread, len(self.events)
        self.events.append(event)
        return event

    def holds(self, path: bytes) -> bool:
        return path == self.path or path.startswith(self.path + b"/")

    def relative(self, path: bytes) -> bytes:
        return (path[len(self.path) + 1 :] or b".") if self.holds(path) else path

    def show(self, path: bytes) -> str:
        return show(self.relative(path))

    def find(self, path: bytes) -> Node | None:
        if not self.holds(path):
            return self._outside.get(path)
        node: Node | None = self.root
        for name in path[len(self.path) :].split(b"/")[1:]:
            node = node.entries.get(name) if isinstance(node, Directory) else None
        return node

    def path_of(self, directory: Directory) -> bytes:
        if directory.place is None:
            return self.path
        parent, name = directory.place
        return self.path_of(parent) + b"/" + name

    def resolve(self, path: bytes, follow: bool) -> bytes:
        """`follow` says whether a symlink at the very end is followed too."""
        done, ahead, symlinks = b"", path.split(b"/")[::-1], 0
        while ahead:
            name = ahead.pop()
            if name == b"..":
                done = done.rpartition(b"/")[0]
            elif name not in (b"", b"."):
                here = done + b"/" + name
                target = self._target_of(here) if follow or any(ahead) else None
                if target is None or (symlinks := symlinks + 1) > _MAX_SYMLINKS:
                    done = here
                else:
                    ahead += target.split(b"/")[::-1]
                    done = b"" if target.startswith(b"/") else done
        return done or b"/"

    def write(self, file: File, offset: int, data: bytes, text: str) -> Write | None:
        end = offset + len(data)
        self._written_bytes += len(data)
        if self._written_bytes > self._max_bytes:
            raise too_large("What the workload writes", self._max_bytes)
        if not data or not self.fits(file, end):
            return None
        grows = end > len(file.data)
        put(file.data, offset, data)
        start = offset - offset % SECTOR_BYTES
        sectors = bytes(file.data[start : end + -end % SECTOR_BYTES])
        return self.note(Write(text, file, start, sectors, grows))

    def resize(self, file: File, size: int, text: str) -> None:
        if size != len(file.data) and self.fits(file, size):
            resize(file.data, size)
            self.note(Resize(text, file, size))

    def fits(self, file: File, size: int) -> bool:
        if size > self._max_bytes:
            if file.ever_inside:
                raise too_large(f"A file of {size:,} bytes", self._max_bytes)
            file.unknown = "a file from outside the directory is larger than max_bytes"
        return size <= self._max_bytes

    def add(self, path: bytes, node: Node, text: str) -> None:
        if self.holds(path) and self.find(path) is not None:
            raise OutOfOrder
        self._name(text, (path, node))

    def remove(self, path: bytes, text: str) -> None:
        if self.find(path) is not None or path == self.path:
            self._name(text, (path, None))
        elif self.holds(path):
            raise OutOfOrder

    def rename(self, old: bytes, new: bytes, exchange: bool) -> None:
        node, replaced = self.find(old), self.find(new)
        text = f"rename {self.show(old)} to {self.show(new)}"
        if node is None:
            self.admit_no_stranger(old, new)
            self._outside.pop(new, None)
        elif node is replaced:
            return
        elif exchange:
            if replaced is None:
                self.admit_no_stranger(new, old)
            text = f"exchange {self.show(old)} and {self.show(new)}"
            self._name(text, (new, node), (old, replaced))
        elif self._parent_of(old) is self._parent_of(new) or isinstance(node, Directory):
            self._name(text, (new, node), (old, None))
        else:
            # Each directory is synced for itself, but the file is never without a name.
            arrival = self._name(text, (new, node))
            departure = self._name(f"remove {self.show(old)}, by that rename", (old, None))
            if arrival and departure:
                departure.needs.append(arrival)

    def admit_no_stranger(self, source: bytes, destination: bytes) -> None:
        """For a rename or link of something that the model does not have."""
        if self.holds(source):
            raise OutOfOrder
        if self.holds(destination):
            raise RecordingError(
                f"The workload moves or links {show(source)} to {self.show(destination)}, and the "
                "trace does not tell what it holds. Make it inside the directory, or copy it in."
            )

    def _name(self, text: str, *names: tuple[bytes, Node | None]) -> Naming | None:
        entries = [
            (parent, path.rpartition(b"/")[2], node)
            for path, node in names
            if (parent := self._parent_of(path)) is not None
        ]
        for path, node in names:
            if self.holds(path):
                continue
            if isinstance(node, File):
                self._outside[path] = node
            else:
                self._outside.pop(path, None)
        if not entries:
            return None
        naming = self.note(Naming(text, entries[0][0], entries, []))
        for parent, name, node in entries:
            if earlier := self._last_namings.get((parent, name)):
                naming.needs.append(earlier)
            self._last_namings[parent, name] = naming
            if node is None:
                del parent.entries[name]
                continue
            parent.entries[name] = node
            if isinstance(node, File):
                node.ever_inside = True
            elif isinstance(node, Directory):
                node.place = (parent, name)
        return naming

    def _parent_of(self, path: bytes) -> Directory | None:
        if path == self.path:
            raise RecordingError(
                "The workload removes or renames the directory that it was given. "
                "Have it work in a subdirectory."
            )
        if not self.holds(path):
            return None
        if not isinstance(parent := self.find(path.rpartition(b"/")[0]), Directory):
            raise OutOfOrder
        return parent

    def _target_of(self, path: bytes) -> bytes | None:
        if self.holds(path):
            return node.target if isinstance(node := self.find(path), Symlink) else None
        try:
            return bytes(Path(os.fsdecode(path)).readlink())
        except OSError:
            return None
