"""Follows the tutorial in a new folder: saves its files, types its commands and reads the answers.

Its `sh` block, the installation, is left to test_wheel.py.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support import forking

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
KEY = r"[0-9a-f]{8}-[0-9a-f-]{27}"
TIMES_AND_PORTS = r"\d{4}-\d\d-\d\d [\d:.]+|(?<=passed in )[\d.]+s.*|(?<=127\.0\.0\.1:)\d+"


def files():
    found = re.findall(r"Save this as `(.*?)`.*?^```python\n(.*?)^```$", TUTORIAL, re.S | re.M)
    assert len(found) == TUTORIAL.count("```python")
    return found


def commands():
    """Each with the lines that the page shows after it."""
    for block in re.findall(r"^```console\n(.*?)^```$", TUTORIAL, re.S | re.M):
        for exchange in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = exchange.splitlines()
            yield command, shown


def comparable(lines):
    """Keys are numbered as they appear, so that the same key must be the same on both sides."""
    text = re.sub(TIMES_AND_PORTS, "_", "\n".join(lines))
    for number, key in enumerate(dict.fromkeys(re.findall(KEY, text))):
        text = text.replace(key, f"key {number}")
    return re.sub(r" +\[100%\]", " [100%]", text).splitlines()


@contextlib.contextmanager
def started(command, folder):
    words = shlex.split(command)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("OUTLAST_", "PYTEST_"))}
    # As for a reader, who has installed no other plugin.
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-p outlast-engine"}
    while "=" in words[0]:
        name, value = words.pop(0).split("=")
        env[name] = value
    module = {"outlast": "outlast.cli", "pytest": "pytest"}[words[0]]
    with forking.Popen(
        [sys.executable, "-m", module, *words[1:]],
        preload=[module],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def first_lines(process, count):
    return [process.stdout.readline().rstrip("\n") for _ in range(count)]


def last_lines(process):
    lines = process.stdout.read().splitlines()
    if process.wait() == -signal.SIGKILL:
        return [*lines, "Killed"]  # as a shell says
    assert process.returncode == 0, lines
    return lines


def test_the_tutorial_goes_as_it_says(tmp_path):
    for name, text in files():
        (tmp_path / name).write_text(text, "utf-8")

    expected, seen, jobs, home_page = [], [], [], ""
    with contextlib.ExitStack() as running:
        for command, shown in commands():
            if command == "wait":
                lines = last_lines(jobs.pop())
            elif command.endswith(" &"):
                jobs.append(running.enter_context(started(command[:-2], tmp_path)))
                lines = first_lines(jobs[-1], len(shown))
            elif command == "outlast ui":
                with started(f"{command} --port 0", tmp_path) as server:
                    lines = first_lines(server, len(shown))
                    home_page = httpx.get(lines[0], trust_env=False, timeout=None).text
            else:
                with started(command, tmp_path) as process:
                    lines = last_lines(process)
            # Sorted, since a step prints from a thread of its own.
            expected += [command, *sorted(shown)]
            seen += [command, *sorted(lines)]
            assert comparable(seen) == comparable(expected)

    assert set(re.findall(r"order-\d", home_page)) == {"order-1", "order-2", "order-3"}
