"""What each system call does to the tree and to the thread that makes it."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from outlast.testing._power.errors import RecordingError
from outlast.testing._power.events import Directory, File, Node, Special, Symlink, Sync
from outlast.testing._power.processes import OpenFile, Thread
from outlast.testing._power.trace import Argument, Call
from outlast.testing._power.tree import OutOfOrder, Tree

_CWD, _NONE = Argument("AT_FDCWD"), Argument("NULL")
_OWN_DESCRIPTOR = re.compile(rb"/(?:proc/(?:self|thread-self)|dev)/fd/(\d+)")
_CURRENT_OFFSET = (-1, 2**64 - 1)

# Older calls, as the newer ones that take more arguments.
_ALIASES: dict[str, Callable[..., tuple[object, ...]]] = {
    "open": lambda path, flags, *_: ("openat", _CWD, path, flags),
    "creat": lambda path, _: ("openat", _CWD, path, "O_CREAT|O_TRUNC"),
    "openat2": lambda base, path, how, _: ("openat", base, path, how),
    "mkdir": lambda *given: ("mkdirat", _CWD, *given),
    "mknod": lambda *given: ("mknodat", _CWD, *given),
    "unlink": lambda path: ("unlinkat", _CWD, path, ""),
    "rmdir": lambda path: ("unlinkat", _CWD, path, "AT_REMOVEDIR"),
    "rename": lambda old, new: ("renameat2", _CWD, old, _CWD, new, ""),
    "renameat": lambda *given: ("renameat2", *given, ""),
    "link": lambda old, new: ("linkat", _CWD, old, _CWD, new, ""),
    "symlink": lambda target, path: ("symlinkat", target, _CWD, path),
    "write": lambda fd, data, count: ("pwritev2", fd, data, count, -1, ""),
    "writev": lambda fd, data, count: ("pwritev2", fd, data, count, -1, ""),
    "pwrite64": lambda *given: ("pwritev2", *given, ""),
    "pwritev": lambda *given: ("pwritev2", *given, ""),
    "read": lambda *given: ("preadv2", *given, -1),
    "readv": lambda *given: ("preadv2", *given, -1),
    "sendfile": lambda out, source, offset, _: ("copy_file_range", source, offset, out, _NONE),
    "splice": lambda *given: ("copy_file_range", *given),
    "dup": lambda fd: ("dup3", fd, "", ""),
    "dup2": lambda *given: ("dup3", *given, ""),
    "fdatasync": lambda fd: ("fsync", fd),
    "execveat": lambda *_: ("execve",),
}


class Aim(NamedTuple):
    file: File
    offset: int
    data: bytes
    is_fixed: bool  # whatever other writes come first

    def shows_in(self, content: bytes) -> bool:
        return content.startswith(self.data, self.offset)

    def overlaps(self, other: "Aim") -> bool:
        return -len(self.data) < self.offset - other.offset < len(other.data)


class Action:
    """A call that succeeded. It is made when the call begins, and performed by when it ends."""

    def __init__(self, call: Call, thread: Thread, tree: Tree, began_ns: int) -> None:
        self.call = call
        self.kind, self.arguments = call.name, call.arguments
        if call.name in _ALIASES:
            kind, *arguments = _ALIASES[call.name](*call.arguments)
            self.kind = str(kind)
            self.arguments = [a if isinstance(a, Argument) else Argument(a) for a in arguments]
        self._thread = thread
        self._tree = tree
        self._workload_began_ns = began_ns
        self._events_before = len(tree.events)
        # Now, because another thread may close a descriptor and reuse its number meanwhile.
        numbers = [argument.maybe_number for argument in self.arguments]
        self._files = {n: thread.descriptors.files.get(n) for n in numbers if n is not None}

    def perform(self) -> None:
        self._tree.thread = self.call.thread
        getattr(self, f"_on_{self.kind}")(*self.arguments)

    def opened(self, fd: Argument) -> OpenFile | None:
        return self._files.get(fd.number)

    def path(self, base: Argument, name: Argument, follow: bool = False) -> bytes:
        path = name.data
        if not path.startswith(b"/"):
            start = self._thread.cwd.place if base.startswith(_CWD) else base.path
            path = (start if isinstance(start, bytes) else self._tree.path_of(start)) + b"/" + path
        return self._tree.resolve(path, follow)

    def route(self) -> tuple[bytes, bytes]:
        """From where to where a rename goes."""
        old_base, old, base, new, _ = self.arguments
        return self.path(old_base, old), self.path(base, new)

    def aim(self) -> Aim | None:
        """What a write would do if it were performed now."""
        fd, data, _, offset, flags = self.arguments
        if (opened := self.opened(fd)) is None or not isinstance(opened.node, File):
            return None
        position = None if offset.number in _CURRENT_OFFSET else offset.number
        start = opened.landing(position, flags.flags)
        is_fixed = position is not None and not opened.appends_with(flags.flags)
        return Aim(opened.node, start, data.data[: self.call.result.number], is_fixed)

    # Descriptors

    def _on_openat(self, base: Argument, name: Argument, how: Argument, *_: Argument) -> None:
        tree, flags, path = self._tree, how.flags, self.call.result.path
        node = self._behind_proc(name)
        if "O_TMPFILE" in flags:
            node = File()
        elif node is None and self.call.result.is_deleted:
            node = File(unknown="a file was replaced while another thread opened it")
        elif node is None:
            node = tree.find(path)
            if node is not None and tree.holds(path) and {"O_CREAT", "O_EXCL"} <= flags:
                raise OutOfOrder
            if node is None and tree.holds(path) and "O_CREAT" not in flags:
                raise OutOfOrder
            is_empty = "O_TRUNC" in flags or {"O_CREAT", "O_EXCL"} <= flags
            is_device = path.startswith(b"/dev/") and not path.startswith(b"/dev/shm/")
            if node is None and (tree.holds(path) or (is_empty and not is_device)):
                tree.add(path, node := File(), f"create {tree.show(path)}")
        if isinstance(node, File) and "O_TRUNC" in flags:
            tree.resize(node, 0, f"truncate {tree.show(path)} on opening it")
        if isinstance(node, File):
            tree.opened_files[node] = None
        opened = OpenFile(node, "O_APPEND" in flags, bool(flags & {"O_SYNC", "O_DSYNC"}))
        self._thread.descriptors.assign(self.call.result.number, opened, "O_CLOEXEC" in flags)

    def _on_dup3(self, fd: Argument, new: Argument, flags: Argument) -> None:
        if (number := self.call.result.number) != fd.number:
            self._thread.descriptors.assign(number, self.opened(fd), "CLOEXEC" in flags)

    def _on_fcntl(self, fd: Argument, command: Argument, value: Argument = _NONE) -> None:
        if command.startswith("F_DUPFD"):
            self._on_dup3(fd, value, command)
        elif command == "F_SETFD":
            self._thread.descriptors.mark(fd.number, "FD_CLOEXEC" in value)
        elif command == "F_SETFL" and (opened := self.opened(fd)):
            opened.appends = "O_APPEND" in value.flags

    def _on_ioctl(self, fd: Argument, request: Argument, *rest: Argument) -> None:
        if request in ("FIOCLEX", "FIONCLEX"):
            self._thread.descriptors.mark(fd.number, request == "FIOCLEX")
        elif "FICLONE" in request.flags and (file := self._file(fd)):
            source = self.opened(rest[0])
            if source and isinstance(source.node, File) and not source.node.unknown:
                self._write(fd, bytes(source.node.data), 0, set())
            else:
                file.unknown = f"{self._show(fd)} is a reflink of a file outside the directory"

    def _on_execve(self, *_: Argument) -> None:
        self._thread.descriptors = self._thread.descriptors.after_exec()

    def _on_chdir(self, name: Argument) -> None:
        self._move_to(self.path(_CWD, name, follow=True))

    def _on_fchdir(self, fd: Argument) -> None:
        self._move_to(fd.path)

    def _on_lseek(self, fd: Argument, distance: Argument, whence: Argument) -> None:
        if opened := self.opened(fd):
            # The result of a relative seek may count another thread's write that is under way.
            is_relative = whence == "SEEK_CUR"
            moved = opened.offset + distance.number
            opened.offset = moved if is_relative else self.call.result.number

    def _on_preadv2(self, fd: Argument, *rest: Argument) -> None:
        if (opened := self.opened(fd)) and rest[2].number in _CURRENT_OFFSET:
            opened.offset += self.call.result.number

    # Content

    def _on_pwritev2(
        self, fd: Argument, data: Argument, _: Argument, offset: Argument, flags: Argument
    ) -> None:
        if self._file(fd):
            position = None if offset.number in _CURRENT_OFFSET else offset.number
            self._write(fd, data.data[: self.call.result.number], position, flags.flags)

    def _on_copy_file_range(
        self, source: Argument, start: Argument, fd: Argument, offset: Argument, *_: Argument
    ) -> None:
        count, reading, position = self.call.result.number, self.opened(source), start.maybe_number
        if position is None and reading is not None:
            position = reading.offset
            reading.offset += count
        if not count or (file := self._file(fd)) is None or not self._tree.fits(file, count):
            return
        data = b"" if position is None else self._read(source, position, count)
        if len(data) != count:
            file.unknown = (
                f"{self._show(fd)} is copied by the kernel from {self._show(source)}, "
                "which is a pipe, or has changed or gone since"
            )
        self._write(fd, data.ljust(count, b"\0"), offset.maybe_number, set())

    def _on_ftruncate(self, fd: Argument, size: Argument) -> None:
        if file := self._file(fd):
            self._truncate(file, fd.path, size.number)

    def _on_truncate(self, name: Argument, size: Argument) -> None:
        path = self.path(_CWD, name, follow=True)
        if isinstance(file := self._behind_proc(name) or self._tree.find(path), File):
            self._truncate(file, path, size.number)

    def _on_fallocate(self, fd: Argument, mode: Argument, start: Argument, size: Argument) -> None:
        if (file := self._file(fd)) is None:
            return
        flags = {flag.removeprefix("FALLOC_FL_") for flag in mode.flags}
        offset, end, name = start.number, start.number + size.number, self._show(fd)
        if flags - {"ALLOCATE_RANGE", "KEEP_SIZE", "PUNCH_HOLE", "ZERO_RANGE"}:
            file.unknown = f"fallocate with {mode} on {name} is not modelled"
        if flags & {"PUNCH_HOLE", "ZERO_RANGE"}:
            zeros = bytes(max(0, min(end, len(file.data)) - offset))
            self._tree.write(file, offset, zeros, f"zero {len(zeros)} bytes at {offset} of {name}")
        if "KEEP_SIZE" not in flags and end > len(file.data):
            self._tree.resize(file, end, f"extend {name} to {end} bytes")

    def _on_mmap(self, *given: Argument) -> None:
        protection, flags, fd = given[2:5]
        if "PROT_WRITE" in protection and "MAP_SHARED" in flags and (file := self._file(fd)):
            file.mapped = self._tree.relative(fd.path)

    def _on_fsync(self, fd: Argument) -> None:
        if (node := self._node(fd)) is not None:
            name = "the directory" if fd.path == self._tree.path else self._show(fd)
            self._tree.note(Sync(f"{self.call.name} {name}", node, self._events_before))

    def _on_sync(self, *_: Argument) -> None:
        self._tree.note(Sync(self.call.name, None, self._events_before))

    def _on_syncfs(self, fd: Argument) -> None:
        if self._tree.holds(fd.path) or _device_of(fd.path) == _device_of(self._tree.path):
            self._on_sync()

    # Names

    def _on_mkdirat(self, base: Argument, name: Argument, _: Argument) -> None:
        self._add("mkdir", self.path(base, name), Directory())

    def _on_mknodat(self, base: Argument, name: Argument, mode: Argument, *_: Argument) -> None:
        is_regular = not mode.flags & {"S_IFIFO", "S_IFSOCK", "S_IFCHR", "S_IFBLK"}
        self._add("create", self.path(base, name), File() if is_regular else Special())

    def _on_bind(self, fd: Argument, address: Argument, _: Argument) -> None:
        if 'sun_path="' in address:
            self._add("create", self.path(_CWD, address), Special())

    def _on_symlinkat(self, target: Argument, base: Argument, name: Argument) -> None:
        self._add(
            f"symlink {self._tree.show(target.data)} as",
            self.path(base, name),
            Symlink(target.data),
        )

    def _on_linkat(
        self, old_base: Argument, old: Argument, base: Argument, name: Argument, flags: Argument
    ) -> None:
        source, path = self.path(old_base, old, "FOLLOW" in flags), self.path(base, name)
        nameless = self._behind_proc(old) if old.data else self._node(old_base)
        if nameless is not None:
            self._add("link an open file as", path, nameless)
        elif (node := self._tree.find(source)) is not None:
            self._add(f"link {self._tree.show(source)} as", path, node)
        else:
            self._tree.admit_no_stranger(source, path)

    def _on_unlinkat(self, base: Argument, name: Argument, flags: Argument) -> None:
        path, verb = self.path(base, name), "rmdir" if "AT_REMOVEDIR" in flags else "unlink"
        self._tree.remove(path, f"{verb} {self._tree.show(path)}")

    def _on_renameat2(self, *given: Argument) -> None:
        self._tree.rename(*self.route(), exchange="RENAME_EXCHANGE" in given[4])

    def _add(self, verb: str, path: bytes, node: Node) -> None:
        self._tree.add(path, node, f"{verb} {self._tree.show(path)}")

    def _move_to(self, path: bytes) -> None:
        node = self._tree.find(path)
        self._thread.cwd.place = node if isinstance(node, Directory) else path

    def _truncate(self, file: File, path: bytes, size: int) -> None:
        self._tree.resize(file, size, f"truncate {self._tree.show(path)} to {size} bytes")

    def _write(self, fd: Argument, data: bytes, offset: int | None, flags: set[str]) -> None:
        tree, opened, file = self._tree, self.opened(fd), self._file(fd)
        assert opened is not None
        assert file is not None
        start = opened.landing(offset, flags)
        if offset is None:
            opened.offset = start + len(data)
        text = f"write {len(data)} byte{'s' * (len(data) != 1)} at {start} to {self._show(fd)}"
        write = tree.write(file, start, data, text)
        if write and (opened.syncs or flags & {"RWF_SYNC", "RWF_DSYNC"}):
            tree.note(Sync("sync that write", file, len(tree.events), only=write))

    def _read(self, fd: Argument, offset: int, count: int) -> bytes:
        """What a copy took from its source, or less if there is no telling."""
        opened = self.opened(fd)
        if opened and isinstance(file := opened.node, File):
            return b"" if file.unknown or file.mapped else bytes(file.data[offset : offset + count])
        path = Path(os.fsdecode(fd.path))
        with contextlib.suppress(OSError):
            if path.is_file() and path.stat().st_ctime_ns < self._workload_began_ns:
                with path.open("rb") as source:
                    return os.pread(source.fileno(), count, offset)
        return b""

    def _node(self, fd: Argument) -> Node | None:
        if (opened := self.opened(fd)) is None and self._tree.holds(fd.path):
            raise RecordingError(
                f"The workload calls {self.call.name} on {self._show(fd)} by a descriptor that it "
                "did not open, but inherited or received. Open the file inside the workload."
            )
        return opened.node if opened else None

    def _file(self, fd: Argument) -> File | None:
        return node if isinstance(node := self._node(fd), File) else None

    def _behind_proc(self, name: Argument) -> Node | None:
        found = _OWN_DESCRIPTOR.fullmatch(name.data)
        opened = self._thread.descriptors.files.get(int(found[1])) if found else None
        return opened.node if opened else None

    def _show(self, fd: Argument) -> str:
        return self._tree.show(fd.path)


def _device_of(path: bytes) -> int | None:
    with contextlib.suppress(OSError):
        return Path(os.fsdecode(path)).stat().st_dev
    return None


ACTIONS = frozenset(
    {*_ALIASES, *(name.removeprefix("_on_") for name in vars(Action) if name.startswith("_on_"))}
)
