"""The package as users get it: a wheel, in a new environment, far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    hidden = ("PYTHONPATH", "OUTLAST_URL")
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)  # it fetches the build backend and the dependencies
def test_the_installed_wheel_runs_the_example_and_is_typed(tmp_path):
    environment = tmp_path / "environment"
    scripts = environment / ("Scripts" if os.name == "nt" else "bin")
    python = scripts / "python"
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("outlast-*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    run(*pip, "--python", environment, "install", "--no-compile", wheel, cwd=tmp_path)

    shutil.copy(ROOT / "examples" / "index_folder.py", tmp_path)
    (tmp_path / "data").mkdir()
    for name in ("one", "two"):
        (tmp_path / "data" / name).write_text("same")
    target = "index_folder.py:index_folder"
    index = json.loads(run(scripts / "outlast", "run", target, "--input", '"data"', cwd=tmp_path))
    assert index["duplicates"] == [{"size": 4, "copies": 2, "paths": ["one", "two"]}]

    where = run(python, "-c", "import outlast.testing; print(outlast.__file__)", cwd=tmp_path)
    package = Path(where.strip()).parent
    assert package.is_relative_to(environment)
    assert (package / "py.typed").is_file()
