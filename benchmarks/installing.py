"""Puts the peers in an environment of their own, so that their dependencies touch nothing."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.lineup import OWN_STORE, Entrant
from benchmarks.processes import ROOT, CannotRunError, Installed, last_line

_PINS = ROOT / "benchmarks" / "peers.txt"
_PEERS_HOME = ROOT / ".venv-peers"
_TEMPORAL_HOME = ROOT / ".venv-temporal"
_TEMPORAL_PACKAGE = "temporalio-cli=1.7.0"
_LIST_VERSIONS = """
import importlib.metadata as metadata, json
print(json.dumps({each.name.lower(): each.version for each in metadata.distributions()}))
"""


def _run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotRunError(str(error)) from None
    if done.returncode != 0:
        raise CannotRunError(f"not installed: {last_line(done.stderr or done.stdout)}")
    return done.stdout


def install(entrant: Entrant) -> Installed:
    """One peer at a time, so that one that fails leaves the others standing."""
    if not entrant.is_peer:
        return Installed(sys.executable)
    python = _PEERS_HOME / "bin" / "python"
    if not (_PEERS_HOME / "bin" / "pip").exists():
        _run(sys.executable, "-m", "venv", _PEERS_HOME)
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    _run(*pip, "--constraint", _PINS, *entrant.requirements)
    return Installed(str(python), _temporal() if OWN_STORE in entrant.stores else None)


def _temporal() -> Path:
    program = _TEMPORAL_HOME / "bin" / "temporal"
    if program.exists():
        return program
    if on_path := shutil.which("temporal"):
        return Path(on_path)
    if not shutil.which("micromamba"):
        raise CannotRunError("neither `temporal` nor `micromamba`, to install it, is on PATH")
    channel = ["--override-channels", "--channel", "conda-forge"]
    _run("micromamba", "create", "--yes", "--prefix", _TEMPORAL_HOME, *channel, _TEMPORAL_PACKAGE)
    return program


def versions_of(entrant: Entrant, installed: Installed) -> str:
    """Of what is in fact installed."""
    found = json.loads(_run(installed.python, "-c", _LIST_VERSIONS))
    names = [name.partition("[")[0] for name in entrant.requirements]
    parts = [
        f"{name} {found[name]}"
        for name in [*(names or ["outlast"]), *entrant.libraries]
        if name in found
    ]
    if installed.server_program:
        parts.append(last_line(_run(installed.server_program, "--version")))
    return ", ".join(parts)
