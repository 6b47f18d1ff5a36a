"""Installs llama-server and a small model in a folder, and runs it."""

import contextlib
import http.client
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.agents.models.real_server.scenes import CONTEXT_TOKENS, KEY, NAME

HERE = Path(__file__).parent
_START_WITHIN_S = 120


def install(home):
    home.mkdir(parents=True, exist_ok=True)
    if not (home / "env/bin/llama-server").exists():
        installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        if installer is None:
            sys.exit("llama.cpp comes from conda-forge. Install micromamba, mamba or conda first.")
        channel = ("--override-channels", "--channel", "conda-forge")
        _run(installer, "create", "--yes", "--prefix", home / "env", *channel, "llama.cpp=*=cpu*")
    if not (weights := home / f"{NAME}.gguf").exists():
        python = home / "tools/bin/python"
        _run(sys.executable, "-m", "venv", home / "tools")
        _run(python, "-m", "pip", "install", "--quiet", "gguf", "huggingface_hub")
        _run(python, HERE / "convert.py", f"HuggingFaceTB/{NAME}", weights)


@contextlib.contextmanager
def serving(home, port):
    command = [
        *(home / "env/bin/llama-server", "--model", home / f"{NAME}.gguf", "--alias", NAME),
        *("--host", "127.0.0.1", "--port", str(port), "--api-key", KEY),
        *("--threads", "1", "--threads-batch", "1", "--parallel", "1"),
        *("--ctx-size", str(CONTEXT_TOKENS)),
        *("--jinja", "--chat-template-file", HERE / "chat_template.jinja"),
    ]
    log_path = home / "server.log"
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            give_up_at = time.monotonic() + _START_WITHIN_S
            # By its own log first, since something else may have the port.
            while not (b"listening on" in log_path.read_bytes() and _is_healthy(port)):
                if process.poll() is not None or time.monotonic() > give_up_at:
                    sys.exit(f"llama-server did not start. See {log_path}")
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()


def _is_healthy(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


def _run(*command):
    subprocess.run(command, check=True)
