"""Calls of several threads. To force an overlap, a line of the real trace is split and moved."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from outlast import OutlastError
from outlast.testing import cut_power_everywhere
from outlast.testing._power import recording
from tests.testing.power.tools import accept, contents_of, holding, states_of, story_of, sync


@pytest.fixture
def edit_trace(monkeypatch):
    parse = recording.parse
    return lambda edit: monkeypatch.setattr(recording, "parse", lambda f: parse(edit(whole(f))))


def whole(lines):
    """The trace without the overlaps that chance made."""
    joined, unfinished = [], {}
    for line in lines:
        thread = line.split()[0]
        if " resumed>" in line:
            line = unfinished.pop(thread, f"{thread} read(") + line.partition(" resumed>")[2]
        if line.endswith(" <unfinished ...>\n"):
            unfinished[thread] = line.removesuffix(" <unfinished ...>\n")
        else:
            joined.append(line)
    return joined


def line_of(lines, *parts):
    """The number of the first line with these parts, of which bytes are looked for as data."""
    texts = [p if isinstance(p, str) else "".join(f"\\x{byte:02x}" for byte in p) for p in parts]
    return next(n for n, line in enumerate(lines) if all(text in line for text in texts))


def slow(call, until):
    """An edit by which one call, made by a thread of its own, returns only after a later one."""

    def edit(lines):
        first, last = line_of(lines, *call), line_of(lines, *until)
        thread, text = lines[first].split(maxsplit=1)
        start, _, result = text.rpartition(" = ")
        end = f"{thread} <... {text.partition('(')[0]} resumed>) = {result}"
        begin = f"{thread} {start.rstrip().removesuffix(')')} <unfinished ...>\n"
        between = [line for line in lines[first + 1 : last + 1] if line.split()[0] != thread]
        return [*lines[:first], begin, *between, end, *lines[last + 1 :]]

    return edit


def in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(function, *arguments).result()


def test_a_sync_does_not_cover_a_write_made_while_it_ran(edit_trace):
    def workload(directory, ack):
        file = os.open(directory / "f", os.O_RDWR)
        os.write(file, b"X")
        in_thread(os.fsync, file)
        os.write(file, b"Y")
        ack("done")

    edit_trace(slow(["fsync("], until=["write(", b"Y", ", 1)"]))
    assert contents_of(states_of(workload, setup=holding(f=b"ab"))["done"]) == {b"Xb", b"XY"}


def test_a_sync_does_not_cover_a_write_that_had_not_returned(edit_trace):
    def workload(directory, ack):
        file = os.open(directory / "f", os.O_RDWR)
        in_thread(os.pwrite, file, b"X", 0)
        os.fsync(file)
        ack("done")

    edit_trace(slow(["pwrite64("], until=["fsync("]))
    assert contents_of(states_of(workload, setup=holding(f=b"a"))["done"]) == {b"a", b"X"}


def test_an_ack_made_while_the_sync_ran_comes_too_early(edit_trace):
    def workload(directory, ack):
        (directory / "f").touch()
        in_thread(sync, directory)
        ack("done")

    def check(directory, acked):
        return not acked or (directory / "f").exists()

    assert cut_power_everywhere(workload, check).acked == ("done",)
    edit_trace(slow(["fsync("], until=["write(-1"]))
    assert "create f  <- LOST" in story_of(workload, check)


def test_an_ack_counts_from_when_it_was_made(edit_trace):
    def workload(directory, ack):
        (directory / "f").touch()
        in_thread(ack, "done")
        sync(directory)

    edit_trace(slow(["write(-1"], until=["fsync("]))
    story = story_of(workload, lambda directory, acked: not acked or (directory / "f").exists())
    assert "[thread 2] ack 'done'" in story


@pytest.mark.parametrize(("flags", "content"), [(os.O_APPEND, b"onetwo"), (0, b"two")])
def test_writes_that_return_out_of_order_are_put_in_order(edit_trace, flags, content):
    def workload(directory, ack):
        file = os.open(directory / "f", os.O_RDWR | flags)
        in_thread(os.pwrite, file, b"one", 0)
        os.pwrite(file, b"two", 0)
        os.fsync(file)
        ack("done")

    edit_trace(slow(["pwrite64(", b"one"], until=["pwrite64(", b"two"]))
    assert states_of(workload, setup=holding(f=b""))["done"] == [{"f": content}]


def test_renames_that_return_out_of_order_are_put_in_order(edit_trace):
    def workload(directory, ack):
        in_thread(os.replace, directory / "first", directory / "f")
        (directory / "second").replace(directory / "f")
        sync(directory)
        ack("done")

    edit_trace(slow(["rename", b"/first"], until=["rename", b"/second"]))
    assert states_of(workload, setup=holding(first=b"1", second=b"2"))["done"] == [{"f": b"2"}]


@pytest.mark.parametrize("meets_it_first", [False, True])
def test_a_directory_is_there_for_a_call_that_found_it(edit_trace, meets_it_first):
    def workload(directory, ack):
        in_thread(os.mkdir, directory / "sub")
        if meets_it_first:
            (directory / "sub").mkdir(exist_ok=True)
        else:
            (directory / "sub/f").touch()
        sync(directory)
        ack("done")

    edit_trace(slow(["mkdir"], until=["fsync("]))
    assert all("sub" in state for state in states_of(workload)["done"])


def test_threads_that_really_race_to_append_pass():
    def workload(directory, ack):
        file = os.open(directory / "f", os.O_RDWR | os.O_APPEND)

        def append(number):
            os.write(file, b"<%d>" % number)
            os.fsync(file)
            ack(f"<{number}>")

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(append, range(24)))

    def check(directory, acked):
        content = (directory / "f").read_text()
        return all(label in content for label in acked)

    assert len(cut_power_everywhere(workload, check, setup=holding(f=b"")).acked) == 24


def write_twice(directory, ack):
    file = os.open(directory / "f", os.O_RDWR | os.O_CREAT)
    os.write(file, b"one")
    os.pwrite(file, b"two", 0)


def test_a_call_that_is_missed_cannot_pass_in_silence(edit_trace):
    edit_trace(lambda lines: [line for line in lines if "pwrite64(" not in line])
    with pytest.raises(OutlastError, match="do not explain what the workload left in f"):
        cut_power_everywhere(write_twice, accept)


def test_what_went_through_io_uring_is_listed(edit_trace):
    ring = "{} io_uring_setup(8, {{flags=0}}) = 9\n".format
    edit_trace(lambda lines: [ring(x.split()[0]) if "pwrite64(" in x else x for x in lines])
    assert cut_power_everywhere(write_twice, accept).unseen == (
        "whatever was submitted through io_uring",
        "f: differs from what the traced calls wrote",
    )


def test_a_line_that_cannot_be_read_is_not_skipped(edit_trace):
    edit_trace(lambda lines: [*lines, "something new\n"])
    with pytest.raises(OutlastError, match="Cannot read this line from strace: 'something new"):
        cut_power_everywhere(write_twice, accept)
