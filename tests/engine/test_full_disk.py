"""A disk that is really full. `tests/support/full_disk_program.py` tells the story."""

import shutil
import subprocess
import sys

import pytest

PROGRAM = [sys.executable, "-m", "tests.support.full_disk_program"]


def run(command, pytestconfig):
    return subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_a_limit_on_file_sizes_fails_writes_and_harms_nothing(tmp_path, pytestconfig):
    done = run([*PROGRAM, tmp_path, "limit"], pytestconfig)
    assert done.stdout == "unharmed\n", done.stderr


def test_a_full_disk_fails_writes_and_harms_nothing(tmp_path, pytestconfig):
    # In a mount namespace of its own, so that the disk goes when the process does.
    mount = 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"'
    on_a_small_disk = ["unshare", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or run([*on_a_small_disk, "true"], pytestconfig).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    done = run([*on_a_small_disk, *PROGRAM, tmp_path, "fill"], pytestconfig)
    assert done.stdout == "unharmed\n", done.stderr
