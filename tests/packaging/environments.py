"""New environments outside the checkout, and the Pythons to make them with."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.packaging import installer

_HIDDEN = ("PYTHON", "PYTEST_", "OUTLAST_", "VIRTUAL_ENV")
_NAME = re.compile(r"python3(\.(1[1-9]|[2-9]\d))?")
_VERSION = "import sys; print(sys.implementation.name, *sys.version_info[:3])"


def variables():
    return {k: v for k, v in installer.variables().items() if not k.startswith(_HIDDEN)}


def run(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, env=variables(), capture_output=True, text=True)
    assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
    return done


class Environment:
    """Commands run in `folder`, which is a user's project."""

    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.home = folder / ".venv"
        run(*installer.UV, "venv", "--python", python, self.home, cwd=folder)

    def program(self, name):
        return self.home / "bin" / name

    def install(self, *requirements):
        run(*installer.UV, "pip", "install", "--python", self.home, *requirements, cwd=self.folder)
        return self

    def run(self, program, *arguments, status=0):
        return run(self.program(program), *arguments, cwd=self.folder, status=status)


def pythons():
    """One CPython of each version from 3.11 on: this one, and those on PATH and in pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/*/bin"))]
    candidates = [
        path.resolve()
        for folder in folders
        if folder != pyenv / "shims"
        for path in sorted(folder.glob("python3*"))
        if _NAME.fullmatch(path.name) and os.access(path, os.X_OK)
    ]
    found = {}
    for path in dict.fromkeys([Path(sys.executable).resolve(), *candidates]):
        answer = subprocess.run([path, "-c", _VERSION], capture_output=True, text=True).stdout
        if answer.startswith("cpython "):
            found.setdefault(tuple(map(int, answer.split()[1:])), path)
    return {version: path for version, path in found.items() if version >= (3, 11)}
