"""Spares the suite work that proves nothing: waiting for a disk, and collecting garbage early."""

import gc
import os
import tempfile
from pathlib import Path

import pytest

_MEMORY = Path("/dev/shm")
_ROOM_BYTES = 4 * 2**30


def _memory_will_do():
    if not os.access(_MEMORY, os.W_OK):
        return False
    found = os.statvfs(_MEMORY)
    return found.f_bavail * found.f_frsize >= _ROOM_BYTES and not found.f_flag & os.ST_NOEXEC


def pytest_configure(config):
    # Tests kill processes and never the machine, so what a disk would keep, memory keeps too.
    if "TMPDIR" not in os.environ and _memory_will_do():
        patch = pytest.MonkeyPatch()
        patch.setenv("TMPDIR", str(_MEMORY))
        patch.setattr(tempfile, "tempdir", None)
        config.add_cleanup(patch.undo)
    # The tests themselves are a heap that is slow to go through. `gc.freeze` would spare that, but
    # breaks Hypothesis on Python 3.14.
    gc.set_threshold(50_000)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A third of the tests' time goes to waiting for leases and timeouts."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return cores + 1


@pytest.fixture
def small_heap():
    """For a test that collects much garbage: the collector sees only what is made from now on."""
    gc.freeze()
    yield
    gc.unfreeze()
