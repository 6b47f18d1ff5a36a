"""Exactly which states the file system model allows. Every run is also audited against the disk."""

import contextlib
import fcntl
import mmap
import os
import random
import shutil
import socket
import struct
import subprocess
import tempfile
from ctypes import CDLL, byref, c_long, c_void_p, cast
from pathlib import Path

import pytest

from outlast.testing import cut_power_everywhere
from tests.support.soak import SOAK
from tests.testing.power.tools import accept, contents_of, files_in, holding, states_of, sync

A, B, X, Y, ZEROS = (bytes([byte]) * 512 for byte in b"abxy\0")
LIBC = CDLL(None)  # for calls that some builds of Python lack
RWF_DSYNC = 2


def after(act, setup=None, **files):
    """The states that a cut can leave once `act(directory)` has returned."""

    def workload(directory, ack):
        act(directory)
        ack("done")

    return states_of(workload, setup=setup or holding(**files))["done"]


def opened(path, flags=0):
    return os.open(path, os.O_RDWR | flags)


def pwritev2(descriptor, data, offset, flags):
    vector = struct.pack("PN", cast(data, c_void_p).value, len(data))
    assert LIBC.pwritev2(descriptor, vector, 1, c_long(offset), flags) == len(data)


def test_an_overwrite_is_lost_kept_or_torn_in_any_order():
    states = after(lambda d: os.write(opened(d / "f"), X + Y), f=A + B)
    assert contents_of(states) == {A + B, X + B, A + Y, X + Y}


def test_an_append_may_leave_zeros():
    states = after(lambda d: os.write(opened(d / "f", os.O_APPEND), X + Y), f=A)
    tails = {b"", X, X + Y, X + ZEROS, ZEROS + Y, ZEROS + ZEROS}
    assert contents_of(states) == {A + tail for tail in tails}


def test_a_sector_takes_earlier_writes_with_it():
    def act(directory):
        os.pwrite(opened(directory / "f"), b"x", 0)
        os.pwrite(opened(directory / "f"), b"y", 1)

    assert contents_of(after(act, f=b"ab")) == {b"ab", b"xb", b"xy"}


@pytest.mark.parametrize("call", [os.fsync, os.fdatasync])
def test_a_sync_covers_its_file_by_any_descriptor_but_not_its_name_nor_other_files(call):
    def act(directory):
        (directory / "f").write_bytes(b"new")
        os.write(opened(directory / "other"), b"x")
        call(opened(directory / "f"))

    states = after(act, other=b"a")
    assert contents_of(states) == {None, b"new"}
    assert contents_of(states, "other") == {b"a", b"x"}


def test_syncing_a_directory_covers_neither_data_nor_its_own_name():
    def act(directory):
        (directory / "sub").mkdir()
        (directory / "sub/f").write_bytes(b"x")
        sync(directory / "sub")

    assert {tuple(state.values()) for state in after(act)} == {
        (),
        (None, b""),
        (None, b"\0"),
        (None, b"x"),
    }


@pytest.mark.parametrize("call", ["sync", "syncfs"])
def test_syncing_the_file_system_covers_everything(call):
    def act(directory):
        (directory / "f").write_bytes(b"x")
        getattr(LIBC, call)(os.open(directory.parent, os.O_RDONLY))

    assert after(act) == [{"f": b"x"}]


def test_syncing_another_file_system_covers_nothing():
    def act(directory):
        (directory / "f").touch()
        assert LIBC.syncfs(os.open("/proc", os.O_RDONLY)) == 0

    assert contents_of(after(act)) == {None, b""}


@pytest.mark.parametrize(
    "write",
    [
        lambda path: os.pwrite(opened(path, os.O_SYNC), Y, 512),
        lambda path: os.pwrite(opened(path, os.O_DSYNC), Y, 512),
        lambda path: pwritev2(opened(path), Y, 512, RWF_DSYNC),
    ],
)
def test_a_synchronous_write_covers_only_itself(write):
    def act(directory):
        os.write(opened(directory / "f"), X)
        write(directory / "f")

    assert contents_of(after(act, f=A + B)) == {A + Y, X + Y}


def test_a_truncation_and_an_unlink_may_be_undone():
    def act(directory):
        os.truncate(directory / "f", 1)
        (directory / "g").unlink()

    states = after(act, f=b"ab", g=b"g")
    assert len(states) == 4
    assert (contents_of(states), contents_of(states, "g")) == ({b"ab", b"a"}, {b"g", None})


def test_a_rename_is_whole_and_changes_to_one_name_keep_their_order():
    def act(directory):
        (directory / "f").rename(directory / "old")
        (directory / "f").touch()

    assert sorted(map(str, after(act, f=b"a"))) == [
        "{'f': b'', 'old': b'a'}",
        "{'f': b'a'}",
        "{'old': b'a'}",
    ]


@pytest.mark.parametrize(
    ("synced", "places"),
    [([], {"f", "f sub/f", "sub/f"}), (["sub"], {"f sub/f", "sub/f"}), (["."], {"sub/f"})],
)
def test_a_file_that_moves_between_directories_never_vanishes(synced, places):
    def setup(directory):
        (directory / "sub").mkdir()
        (directory / "f").write_bytes(b"a")

    def act(directory):
        (directory / "f").rename(directory / "sub/f")
        for name in synced:
            sync(directory / name)

    assert {" ".join(filter(state.get, state)) for state in after(act, setup)} == places


def test_links_stay_links_in_what_is_checked():
    def workload(directory, ack):
        (directory / "hard").hardlink_to(directory / "f")
        (directory / "soft").symlink_to(directory / "f")
        (directory / "soft").write_bytes(b"new")
        sync(directory / "hard")
        sync(directory)
        ack("done")

    def check(directory, acked):
        if acked:
            assert (directory / "f").read_bytes() == b"new"
            assert (directory / "hard").samefile(directory / "f")
            assert (directory / "soft").samefile(directory / "f")

    assert cut_power_everywhere(workload, check, setup=holding(f=b"a")).acked == ("done",)


def by_offsets(directory):
    first = opened(directory / "f")
    second = os.dup(first)
    os.read(first, 2)
    os.writev(second, [b"A", b"", b"B"])
    os.readv(first, [bytearray(1)])
    os.lseek(os.dup2(second, 200), 1, os.SEEK_CUR)
    os.close(second)
    os.write(200, b"C")
    os.lseek(first, 2, os.SEEK_END)
    pwritev2(first, b"D", -1, 0)
    fcntl.fcntl(first, fcntl.F_SETFL, os.O_APPEND)
    os.pwrite(200, b"E", 0)


def by_allocation(directory):
    file = opened(directory / "f")
    os.posix_fallocate(file, 0, 20)
    keep_size_and_punch_hole = 3
    assert LIBC.fallocate(file, keep_size_and_punch_hole, c_long(2), c_long(3)) == 0
    os.ftruncate(opened(directory / "g", os.O_CREAT), 5)


def by_copies(directory):
    shutil.copy(directory / "f", directory / "copy")
    shutil.copy(os.__file__, directory / "from-outside")
    source, target = opened(directory / "f"), opened(directory / "pieces", os.O_CREAT)
    for start, end in ((None, None), (byref(c_long(7)), byref(c_long(5)))):
        assert LIBC.copy_file_range(source, start, target, end, c_long(2), 0) == 2
    os.sendfile(target, source, None, 2)


def by_temporary_files(directory):
    nameless = opened(directory, os.O_TMPFILE)
    os.write(nameless, b"nameless")
    os.link(f"/proc/self/fd/{nameless}", directory / "named", src_dir_fd=nameless)
    with tempfile.NamedTemporaryFile(buffering=0) as outside:
        outside.write(b"copied")
        shutil.copy(outside.name, directory / "copied")
    descriptor, name = tempfile.mkstemp()
    os.write(descriptor, b"moved")
    Path(name).replace(directory / "f")
    os.write(descriptor, b" in")
    (directory / "copied").rename(name)


def by_relative_paths(directory):
    (directory / "a/b").mkdir(parents=True)
    (directory / "link").symlink_to("a/b")
    os.chdir(directory / "link")
    (directory / "a").rename(directory / "z")
    Path("../made").mkdir()
    handle = os.open("..", os.O_RDONLY)
    os.rename("../f", "moved", src_dir_fd=handle, dst_dir_fd=handle)
    os.fchdir(handle)
    Path("to-b").symlink_to("b")
    Path("to-b/../to-b/c").mkdir()
    shutil.rmtree("made")


def by_odd_names(directory):
    for name in (b'\xff\n"<a>, (deleted', "é) = 0".encode(), b"\\x41 <unfinished ...>"):
        (directory / os.fsdecode(name)).write_bytes(bytes(range(256)))


def by_exchange(directory):
    (directory / "g").mkdir()
    at_cwd, exchange = -100, 2
    paths = bytes(directory / "f"), bytes(directory / "g")
    assert LIBC.renameat2(at_cwd, paths[0], at_cwd, paths[1], exchange) == 0


def by_other_processes(directory):
    file = opened(directory / "f")
    if (child := os.fork()) == 0:
        os.write(file, b"child")
        os.close(file)
        os._exit(0)
    os.waitpid(child, 0)
    script = "printf sh; cp f g; mv g h; echo more >> h; echo $(echo piped) > i"
    subprocess.run(["sh", "-c", script], cwd=directory, stdout=file, check=True)
    os.write(file, b"parent")


def by_a_number_that_exec_frees(directory):
    file = opened(directory / "f")
    if (child := os.fork()) == 0:
        os.dup2(file, 4, inheritable=False)
        os.execvp("sh", ["sh", "-c", "exec 3</dev/null; x=$(echo through a pipe numbered 4)"])
    os.waitpid(child, 0)
    os.write(file, b"parent")


def by_special_files(directory):
    os.mkfifo(directory / "pipe")
    os.write(opened(directory / "pipe", os.O_CREAT), b"not data")
    (directory / "pipe").unlink()
    os.chdir(directory)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    Path("socket").unlink()


@pytest.mark.parametrize(
    "act",
    [
        by_offsets,
        by_allocation,
        by_copies,
        by_temporary_files,
        by_relative_paths,
        by_odd_names,
        by_exchange,
        by_other_processes,
        by_a_number_that_exec_frees,
        by_special_files,
    ],
)
def test_the_model_ends_as_the_real_directory_does(act, tmp_path):
    def workload(directory, ack):
        act(directory)
        (tmp_path / "real").write_text(repr(files_in(directory)))
        ack("done")

    states = states_of(workload, setup=holding(f=b"0123456789"), states_per_point=4)
    assert (tmp_path / "real").read_text() in map(repr, states["done"])
    assert {"f": b"0123456789"} in states["done"]


@pytest.mark.parametrize("seed", range(3 * SOAK))
def test_after_random_calls_and_a_sync_of_everything_one_state_is_left(seed, tmp_path):
    def workload(directory, ack):
        rng, files = random.Random(seed), [opened(directory / "a")]
        os.chdir(directory)
        names = ["a", "b", "c", "a/a", "b/a", "b/b", "c/a"]
        flags = [0, os.O_APPEND, os.O_TRUNC, os.O_DSYNC, os.O_EXCL]
        calls = [
            lambda: files.append(opened(rng.choice(names), os.O_CREAT | rng.choice(flags))),
            lambda: files.append(os.dup(rng.choice(files))),
            lambda: os.write(rng.choice(files), rng.randbytes(rng.randrange(900))),
            lambda: os.pwrite(rng.choice(files), rng.randbytes(600), rng.randrange(900)),
            lambda: os.read(rng.choice(files), rng.randrange(99)),
            lambda: os.ftruncate(rng.choice(files), rng.randrange(900)),
            lambda: sync(rng.choice([".", *names])),
            *[lambda f=f: f(*rng.sample(names, 2)) for f in (os.rename, os.link)],
            *[lambda f=f: f(rng.choice(names)) for f in (os.mkdir, os.rmdir, os.unlink)],
        ]
        for _ in range(120):
            with contextlib.suppress(OSError):
                rng.choice(calls)()
        for path in [directory, *directory.rglob("*")]:
            sync(path)
        (tmp_path / "real").write_text(repr(files_in(directory)))
        ack("done")

    states = states_of(workload, setup=holding(a=A), states_per_point=4)
    assert list(map(repr, states["done"])) == [(tmp_path / "real").read_text()]


def test_a_shared_map_is_listed_and_does_not_fail_the_run():
    def workload(directory, ack):
        mmap.mmap(opened(directory / "shared"), 1)[0] = ord("x")
        mmap.mmap(opened(directory / "private"), 1, mmap.MAP_PRIVATE)[0] = ord("x")

    report = cut_power_everywhere(workload, accept, setup=holding(shared=b"a", private=b"a"))
    assert report.unseen == ("shared: writes through a shared memory map",)


def test_sampling_is_bounded_seeded_and_takes_the_extremes_and_no_state_twice():
    def workload(directory, ack):
        for number in range(12):
            (directory / f"{number}").touch()
        ack("done")

    first, again, other = (states_of(workload, states_per_point=12, seed=n) for n in (1, 1, 2))
    assert first == again != other
    assert len(first["done"]) == 12
    assert {0, 11, 12} <= set(map(len, first["done"]))
    assert len(set(map(str, first[None]))) == len(first[None])
