"""A directory's whole content as a value: read from a disk or a model, compared, and written."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from outlast.testing._power.errors import too_large
from outlast.testing._power.events import Directory, File, Node, Special, Symlink


class Entry(NamedTuple):
    kind: Literal["file", "directory", "symlink", "hard link"]
    data: bytes = b""  # the content, the target, or the file's first path


Image: TypeAlias = dict[bytes, Entry]  # by relative path, parents first


def scan(path: Path, max_bytes: int) -> Directory:
    """The model of a real directory, all of which is taken to be on the disk."""
    files: dict[int, File] = {}
    total_bytes = 0

    def read(path: Path) -> Node:
        nonlocal total_bytes
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return Symlink(os.readlink(bytes(path)))  # noqa: PTH115 (a Path would tidy it)
        if stat.S_ISDIR(status.st_mode):
            return read_directory(path)
        if not stat.S_ISREG(status.st_mode):
            return Special()
        if status.st_ino not in files:
            total_bytes += status.st_size
            if total_bytes > max_bytes:
                raise too_large("The size of the workload's directory", max_bytes)
            _allow(path, stat.S_IRUSR)
            data = path.read_bytes()
            files[status.st_ino] = File(data, bytearray(data), ever_inside=True)
        return files[status.st_ino]

    def read_directory(path: Path) -> Directory:
        _allow(path, stat.S_IRWXU)
        entries = {os.fsencode(child.name): read(child) for child in path.iterdir()}
        directory = Directory(entries, dict(entries))
        for name, node in entries.items():
            if isinstance(node, Directory):
                node.place = (directory, name)
        return directory

    return read_directory(path)


def _allow(path: Path, permissions: int) -> None:
    if (mode := path.stat().st_mode) & permissions != permissions:
        path.chmod(mode | permissions)


def image_of(
    root: Directory,
    entries_of: Callable[[Directory], Mapping[bytes, Node]] = lambda directory: directory.entries,
    content_of: Callable[[File], bytes] = lambda file: bytes(file.data),
) -> Image:
    image: Image = {}
    first_paths: dict[Node, bytes] = {}

    def visit(directory: Directory, prefix: bytes) -> None:
        for name, node in sorted(entries_of(directory).items()):
            path = prefix + name
            first = first_paths.setdefault(node, path)
            if isinstance(node, Symlink):
                image[path] = Entry("symlink", node.target)
            elif isinstance(node, File):
                is_first = first == path
                image[path] = (
                    Entry("file", content_of(node)) if is_first else Entry("hard link", first)
                )
            elif isinstance(node, Directory) and first == path:
                image[path] = Entry("directory")
                visit(node, path + b"/")

    visit(root, b"")
    return image


def digest(image: Image) -> bytes:
    hashed = hashlib.sha256()
    for path, (kind, data) in image.items():
        hashed.update(repr((path, kind, len(data))).encode())
        hashed.update(data)
    return hashed.digest()


def build(image: Image, directory: Path, origin: Path) -> None:
    """Fill an empty directory. Absolute symlinks into `origin` lead into it instead."""
    for name, (kind, data) in image.items():
        path = directory / os.fsdecode(name)
        if kind == "directory":
            path.mkdir()
        elif kind == "file":
            path.write_bytes(data)
        elif kind == "hard link":
            path.hardlink_to(directory / os.fsdecode(data))
        elif (data + b"/").startswith(bytes(origin) + b"/"):
            path.symlink_to(bytes(directory) + data.removeprefix(bytes(origin)))
        else:
            path.symlink_to(data)


def remove(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)


def show(path: bytes) -> str:
    """A name that is safe to print, and quoted unless it is plain."""
    try:
        text = path.decode()
    except UnicodeDecodeError:
        return repr(path)
    return text if text.isprintable() and " " not in text else repr(text)
