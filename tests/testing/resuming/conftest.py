import os
import sys
import textwrap
import types

import pytest

from outlast.testing.resuming import Resumable
from tests.support import forking

PRELUDE = '''
import asyncio, dataclasses, datetime, functools, os, signal, uuid
from pathlib import Path

def note(*words):
    with open("events.txt", 'a') as events:
        print(*words, file=events)

def mishap(place):
    """Fail or die here, if the run was told to."""
    if os.environ.get("KILL_AT") == place:
        os.kill(os.getpid(), signal.SIGKILL)
    if os.environ.get("FAIL_AT") == place:
        raise RuntimeError(f"failed at {place}")
'''


class Project:
    """A user's folder with one test file, which is edited and run again and again."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.file = folder / "test_story.py"
        self.lines = []
        self.output = ""
        self.returncode = None
        self._monkeypatch = monkeypatch

    def write(self, source):
        self.file.write_text(PRELUDE + textwrap.dedent(source))

    def edit(self, old, new):
        source = self.file.read_text()
        assert old in source
        self.file.write_text(source.replace(old, new))

    def run(self, *, resume=True, fail_at="end"):
        """Load the file anew and run its `story` in this process. Gives what it noted."""
        self._monkeypatch.setenv("FAIL_AT", fail_at or "")
        module = types.ModuleType("test_story")
        self._monkeypatch.setitem(sys.modules, "test_story", module)
        exec(compile(self.file.read_text(), self.file, "exec"), vars(module))
        self.lines, self.error = [], None
        try:
            with Resumable("story", resume=resume, report=self.lines.append) as resumable:
                module.story(resumable)
                module.mishap("end")
        except RuntimeError as error:
            if str(error) != f"failed at {fail_at}":
                raise
            self.error = error
        return self.events()

    def python(self, *arguments, **environment):
        """Run a real process in the folder. Gives what it noted."""
        done = forking.run(
            [sys.executable, "-B", *arguments],
            preload=["outlast", "pytest"] if "pytest" in arguments else ["outlast"],
            env=os.environ | environment,
        )
        self.output, self.returncode = done.stdout + done.stderr, done.returncode
        return self.events()

    def pytest(self, *arguments, **environment):
        """With no plugin but this one and those that `arguments` name."""
        (self.folder / "pytest.ini").write_text("[pytest]\nfilterwarnings = error\n")
        plugin = ("-p", "outlast-resume", "-p", "no:cacheprovider")
        environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        return self.python("-m", "pytest", *plugin, *arguments, **environment)

    def events(self):
        events = self.folder / "events.txt"
        lines = events.read_text().splitlines() if events.exists() else []
        events.unlink(missing_ok=True)
        return lines

    def state_files(self):
        return sorted(path for path in self.folder.glob(".outlast/resume/**/*") if path.is_file())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OUTLAST_RESUME", raising=False)
    return Project(tmp_path, monkeypatch)
