"""What can be a workload or a check, and the errors when there is no verdict."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from outlast import InvalidOptionError, OutlastError
from outlast.testing import PowerCutReport, cut_power_everywhere
from tests.testing.power.tools import accept, states_of, story_of


def touch(directory, ack, label="done"):
    (directory / "f").touch()
    ack(label)


async def touch_later(directory, ack):
    await asyncio.to_thread(touch, directory, ack)


def touch_and_exit(directory, ack):
    touch(directory, ack)
    sys.exit(0)


def refusal(workload, **options):
    with pytest.raises(OutlastError) as error:
        cut_power_everywhere(workload, accept, **options)
    return str(error.value)


@pytest.mark.parametrize(
    "workload", [touch, touch_later, touch_and_exit, partial(touch), lambda *both: touch(*both)]
)
def test_any_callable_is_a_workload(workload, tmp_path):
    report = cut_power_everywhere(workload, accept)
    assert report == PowerCutReport(points=3, states=4, acked=("done",), unseen=())
    assert list(tmp_path.iterdir()) == []


def test_an_ack_comes_back_as_it_was():
    label = 'é\0\n"\ud800' * 2000
    assert list(states_of(partial(touch, label=label))) == [None, label]


async def test_it_runs_inside_an_event_loop_and_beside_other_threads():
    async def check(directory, acked):
        await asyncio.sleep(0)
        assert not acked

    await asyncio.to_thread(int)
    assert threading.active_count() > 1
    assert "assert not acked" in story_of(touch_later, check)


def test_an_async_check_that_hangs_fails(monkeypatch):
    timeout = asyncio.timeout
    monkeypatch.setattr(asyncio, "timeout", lambda seconds: timeout(0))
    story = story_of(touch, lambda directory, acked: asyncio.Event().wait(), timeout="1m")
    assert "TimeoutError: It did not end within 1m." in story


def test_a_check_may_fail_by_pytest_or_by_returning_false():
    story = story_of(touch, lambda directory, acked: pytest.fail("no good"))
    assert "Failed: no good" in story
    assert "The check must accept the directory as the workload finds it." in story
    assert "The check returned False." in story_of(touch, lambda directory, acked: not acked)


def test_a_check_cannot_read_the_workloads_own_directory():
    def workload(directory, ack):
        (directory / "f").touch()
        ack(str(directory / "f"))

    story = story_of(workload, lambda directory, acked: all(Path(p).exists() for p in acked))
    assert "Lost: nothing." in story


def test_a_workload_that_raises_is_shown_with_its_traceback():
    message = refusal(lambda directory, ack: (directory / "absent").read_text())
    assert message.startswith("The workload raised, with no power cut.")
    assert "in <lambda>" in message
    assert "FileNotFoundError" in message


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        (lambda directory, ack: ack("only"), "changed nothing in its directory"),
        (lambda directory, ack: ack(1), "ack takes a str, not int"),
        (lambda directory, ack: os._exit(3), "exited with status 3"),
        (lambda directory, ack: signal.raise_signal(signal.SIGKILL), "died of signal 9"),
        (lambda directory, ack: directory.rmdir(), "removes or renames the directory"),
    ],
)
def test_a_workload_that_gives_nothing_to_check_is_an_error(workload, expected):
    assert expected in refusal(workload)


def test_a_workload_that_hangs_is_killed():
    message = refusal(lambda directory, ack: threading.Event().wait(), timeout="200ms")
    assert message.startswith("The workload did not end within 200ms, and was killed.")


@pytest.mark.parametrize("new_session", [False, True])
def test_processes_that_a_workload_leaves_behind_are_ended(new_session):
    reading, writing = os.pipe()

    def workload(directory, ack):
        ack.process = subprocess.Popen(
            ["sleep", "600"], stdout=writing, start_new_session=new_session
        )
        touch(directory, ack)

    cut_power_everywhere(workload, accept)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert pipe.read() == ""  # it ends only when nobody holds the other end


def overwrite_often(directory, ack):
    file = os.open(directory / "f", os.O_RDWR | os.O_CREAT)
    for _ in range(3):
        os.pwrite(file, bytes(30_000), 0)


def write_elsewhere_for_ever(directory, ack):
    while True:
        Path(os.devnull).write_bytes(bytes(60_000))


def make_a_sparse_file(directory, ack):
    os.ftruncate(os.open(directory / "f", os.O_RDWR | os.O_CREAT), 2**40)


@pytest.mark.parametrize(
    "workload", [overwrite_often, write_elsewhere_for_ever, make_a_sparse_file]
)
def test_too_many_bytes_are_refused(workload):
    assert "past the limit of 65,536 bytes" in refusal(workload, max_bytes=65_536)


def test_content_that_the_trace_cannot_tell_is_an_error(tmp_path):
    outside = tmp_path / "outside"

    def copy_and_remove(directory, ack):
        shutil.copy(outside, directory / "f")
        outside.unlink()

    outside.write_bytes(b"data")
    assert "f is copied by the kernel from" in refusal(copy_and_remove)
    outside.write_bytes(b"data")
    assert "does not tell what it holds" in refusal(lambda d, ack: outside.rename(d / "f"))


def test_a_descriptor_that_the_workload_did_not_open_is_an_error():
    files = []
    message = refusal(
        lambda directory, ack: os.write(files[0], b"x"),
        setup=lambda directory: files.append(os.open(directory / "f", os.O_RDWR | os.O_CREAT)),
    )
    os.close(files[0])
    assert "calls write on f by a descriptor that it did not open" in message


def test_a_missing_strace_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt-get install strace" in refusal(touch)


def test_a_forbidden_ptrace_says_how_to_allow_it(monkeypatch, tmp_path):
    complaint = "strace: attach: ptrace(PTRACE_SEIZE, 7): Operation not permitted"
    (tmp_path / "strace").write_text(f"#!/bin/sh\necho '{complaint}' >&2\nexit 1\n")
    (tmp_path / "strace").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    message = refusal(lambda directory, ack: (tmp_path / "ran").touch())
    assert complaint in message
    assert "--cap-add=SYS_PTRACE" in message
    assert not (tmp_path / "ran").exists()


def test_another_system_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "needs Linux and strace, and this is darwin" in refusal(touch)


def yielding(directory, acked):
    yield


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"workload": None}, "Cannot call the workload"),
        ({"check": lambda directory: None}, r"called as check\(directory, acked\)"),
        ({"check": yielding}, "The check is a generator"),
        ({"setup": accept}, "Cannot call the setup"),
        ({"states_per_point": 3}, "Invalid states_per_point 3"),
        ({"seed": None}, "Invalid seed None"),
        ({"max_bytes": "1MB"}, "Invalid max_bytes '1MB'"),
        ({"timeout": "soon"}, "Invalid timeout"),
    ],
)
def test_bad_arguments_are_refused(given, expected):
    with pytest.raises(InvalidOptionError, match=expected):
        cut_power_everywhere(**{"workload": touch, "check": accept, **given})
