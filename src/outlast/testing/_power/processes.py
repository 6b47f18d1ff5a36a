"""What the kernel keeps for each thread: its descriptors and its working directory."""

from dataclasses import dataclass, field

from outlast.testing._power.events import Directory, File, Node


@dataclass
class OpenFile:
    """Shared by the descriptors that `dup` and `fork` make of one."""

    node: Node | None  # None if it is no concern of the model's
    appends: bool = False
    syncs: bool = False
    offset: int = 0

    def appends_with(self, flags: set[str]) -> bool:
        return (self.appends and "RWF_NOAPPEND" not in flags) or "RWF_APPEND" in flags

    def landing(self, offset: int | None, flags: set[str]) -> int:
        """Where a write goes. On Linux, O_APPEND overrules even the offset of a `pwrite`."""
        if self.appends_with(flags) and isinstance(self.node, File):
            return len(self.node.data)
        return self.offset if offset is None else offset


@dataclass
class Descriptors:
    files: dict[int, OpenFile] = field(default_factory=dict)
    closed_by_exec: set[int] = field(default_factory=set)

    def assign(self, number: int, file: OpenFile | None, closed_by_exec: bool = False) -> None:
        if file is None:
            self.files.pop(number, None)
        else:
            self.files[number] = file
        self.mark(number, closed_by_exec)

    def mark(self, number: int, closed_by_exec: bool) -> None:
        (self.closed_by_exec.add if closed_by_exec else self.closed_by_exec.discard)(number)

    def copy(self) -> "Descriptors":
        return Descriptors(dict(self.files), set(self.closed_by_exec))

    def after_exec(self) -> "Descriptors":
        return Descriptors({n: f for n, f in self.files.items() if n not in self.closed_by_exec})


@dataclass
class WorkingDirectory:
    place: Directory | bytes  # a directory of the model may be renamed meanwhile


@dataclass
class Thread:
    descriptors: Descriptors
    cwd: WorkingDirectory

    def clone(self, flags: set[str]) -> "Thread":
        return Thread(
            self.descriptors if "CLONE_FILES" in flags else self.descriptors.copy(),
            self.cwd if "CLONE_FS" in flags else WorkingDirectory(self.cwd.place),
        )
