"""The things in a file system, and what a workload does to them."""

from dataclasses import dataclass, field
from typing import TypeAlias

SECTOR_BYTES = 512


@dataclass(eq=False)
class File:
    initial: bytes = b""
    data: bytearray = field(default_factory=bytearray)
    ever_inside: bool = False
    mapped: bytes | None = None  # its path when it was mapped for writing
    unknown: str | None = None  # why the trace does not tell its content


@dataclass(eq=False)
class Directory:
    initial: dict[bytes, "Node"] = field(default_factory=dict)
    entries: dict[bytes, "Node"] = field(default_factory=dict)
    place: "tuple[Directory, bytes] | None" = None


@dataclass(eq=False)
class Symlink:
    target: bytes


class Special:
    """A pipe, socket or device. It takes up a name, and holds no data."""


Node: TypeAlias = File | Directory | Symlink | Special


@dataclass(eq=False)
class Event:
    text: str
    thread: int = field(default=0, init=False)
    number: int = field(default=0, init=False)


@dataclass(eq=False)
class Write(Event):
    """Whole sectors as they were after the call, since a sector takes earlier writes with it."""

    owner: File
    offset: int
    data: bytes
    grows: bool

    @property
    def sectors(self) -> int:
        return -(-len(self.data) // SECTOR_BYTES)


@dataclass(eq=False)
class Resize(Event):
    owner: File
    size: int


@dataclass(eq=False)
class Naming(Event):
    """Entries that are set or removed as one. It reaches the disk only after those it `needs`."""

    owner: Directory
    entries: list[tuple[Directory, bytes, Node | None]]
    needs: "list[Naming]"


Change: TypeAlias = Write | Resize | Naming


@dataclass(eq=False)
class Sync(Event):
    owner: Node | None  # None for the whole file system
    before: int  # the number of the first event that came too late for it
    only: Write | None = None  # as O_DSYNC does

    def covers(self, change: Change) -> bool:
        if change.number >= self.before or self.owner not in (None, change.owner):
            return False
        return self.only in (None, change) or isinstance(change, Resize)


@dataclass(eq=False)
class Ack(Event):
    label: str


def put(content: bytearray, offset: int, data: bytes) -> None:
    if offset > len(content):
        resize(content, offset)
    content[offset : offset + len(data)] = data


def resize(content: bytearray, size: int) -> None:
    content[size:] = bytes(max(0, size - len(content)))
