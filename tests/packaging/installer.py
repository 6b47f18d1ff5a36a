"""Runs uv against the package index that pip is set up for: python -m tests.packaging.installer ...

uv installs many times faster than pip, but reads none of its settings.
"""

import ast
import functools
import os
import subprocess
import sys

UV = (sys.executable, "-m", "uv")
_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def translate(listing):
    """uv's variables for what `pip config list` printed."""
    settings = dict(line.split("=", 1) for line in listing.splitlines())
    variables = {
        variable: " ".join(ast.literal_eval(settings[key]).split())
        for section in ("global", "install", ":env:")  # the last one wins
        for option, variable in _VARIABLES.items()
        if (key := f"{section}.{option}") in settings
    }
    if "UV_INDEX" in variables:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip chooses among indexes
    return variables


@functools.cache
def _from_pip():
    command = [sys.executable, "-m", "pip", "config", "list"]
    return translate(subprocess.check_output(command, text=True))


def variables():
    """The environment for uv. What is set in it already stands."""
    return {"UV_PYTHON_DOWNLOADS": "never", **_from_pip(), **os.environ}


if __name__ == "__main__":
    sys.exit(subprocess.call([*UV, *sys.argv[1:]], env=variables()))
