"""Small pieces for workloads, and ways to see what a search finds."""

import contextlib
import os
import tempfile
from collections import defaultdict

import pytest

from outlast.testing import SimulationFailure, cut_power_everywhere


@contextlib.contextmanager
def scratch_in_memory(monkeypatch):
    """For checks that sync: a busy disk would make hundreds of them slow, and proves no more."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        monkeypatch.setattr(tempfile, "tempdir", scratch)
        yield


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def files_in(directory):
    """Each file's content and each symlink's target, by relative path. A directory has None."""
    found = {}
    for path in sorted(directory.rglob("*")):
        name = str(path.relative_to(directory))
        if path.is_symlink():
            found[name] = str(path.readlink())
        else:
            found[name] = None if path.is_dir() else path.read_bytes()
    return found


def holding(**files):
    """A `setup` that makes these files."""

    def setup(directory):
        for name, data in files.items():
            (directory / name).write_bytes(data)

    return setup


def states_of(workload, **options):
    """The directories that were checked, by the last ack. Before the first, that is None."""
    states = defaultdict(list)

    def check(directory, acked):
        states[acked[-1] if acked else None].append(files_in(directory))

    cut_power_everywhere(workload, check, **options)
    return dict(states)


def contents_of(states, name="f"):
    return {state.get(name) for state in states}


def story_of(workload, check, **options):
    with pytest.raises(SimulationFailure) as failure:
        cut_power_everywhere(workload, check, **options)
    return str(failure.value)


def section(story, title):
    lines = story.partition(f"\n{title}:\n")[2].splitlines()
    count = next(n for n, line in enumerate(lines) if not line.startswith("  "))
    return [line.strip() for line in lines[:count]]


def accept(directory, acked):
    pass
