"""The package as users get it: from a wheel or a git URL, in new environments of their own."""

import email
import json
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import httpx
import pytest

from tests.packaging import installer
from tests.packaging.environments import Environment, pythons, run, variables
from tests.packaging.lowest import EXTRAS, PROJECT, ROOT

pytestmark = pytest.mark.timeout(600)  # they fetch the build backend and the dependencies

NAME = f"outlast-{PROJECT['version']}"
PROGRAMS = ROOT / "tests" / "packaging"


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the sdist, which lies beside it."""
    folder = tmp_path_factory.mktemp("dist")
    run(*installer.UV, "build", "--python", sys.executable, "--out-dir", ".", ROOT, cwd=folder)
    return folder / f"{NAME}-py3-none-any.whl"


@pytest.fixture(params=["wheel", "git"])
def url(request):
    """From git comes the last commit, and not what has been edited since."""
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    return request.getfixturevalue("wheel").as_uri()


def files_under(folder):
    listing = run("git", "ls-files", "-zco", "--exclude-standard", ".", cwd=folder).stdout
    return {name for name in listing.split("\0") if (folder / name).is_file()}


def check_the_main_job(environment):
    shutil.copy(ROOT / "examples" / "index_folder.py", environment.folder)
    (environment.folder / "data").mkdir()
    for name in ("one", "two"):
        (environment.folder / "data" / name).write_text("same")
    job = ("index_folder.py:index_folder", "--input", '"data"', "--id", "first-index")
    index = json.loads(environment.run("outlast", "run", *job).stdout)
    assert index["duplicates"] == [{"size": 4, "copies": 2, "paths": ["one", "two"]}]


def optional_parts(environment):
    shutil.copy(PROGRAMS / "parts_program.py", environment.folder)
    return json.loads(environment.run("python", "parts_program.py").stdout)


def test_the_core_runs_the_main_job_and_each_other_part_names_its_extra(url, tmp_path):
    core = Environment(tmp_path).install(f"outlast @ {url}")
    check_the_main_job(core)
    for part, said in optional_parts(core).items():
        assert f'pip install "outlast[{part.split()[0]}]"' in said, part
    assert 'pip install "outlast[dashboard]"' in core.run("outlast", "ui", status=2).stderr


def test_with_all_extras_each_part_works_and_the_dashboard_has_its_files(url, tmp_path):
    everything = Environment(tmp_path).install(f"outlast[all] @ {url}")
    check_the_main_job(everything)
    assert set(optional_parts(everything).values()) == {"works"}

    command = [everything.program("outlast"), "ui", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, env=variables(), stdout=subprocess.PIPE) as ui:
        try:
            address = ui.stdout.readline().decode().strip()
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as web:
                page = web.get("/").raise_for_status().text
                links = set(re.findall(r'(?:src|<link .*href)="([^"]+)"', page))
                served = {web.get(link).raise_for_status().content for link in links}
        finally:
            ui.kill()
    assert "first-index" in page
    static = ROOT / "src" / "outlast" / "dashboard" / "static"
    assert served == {path.read_bytes() for path in static.iterdir()}


def test_the_histories_replay_on_each_python_of_this_machine(wheel, tmp_path):
    expected = sorted(n for n in files_under(ROOT / "tests" / "histories") if n.endswith(".json"))
    found = pythons()
    assert sys.version_info[:3] in found
    for version, python in found.items():
        (folder := tmp_path / ".".join(map(str, version))).mkdir()
        core = Environment(folder, python).install(wheel)
        replay = (core.program("python"), "-W", "error", "-m", "tests.histories.replay")
        assert run(*replay, cwd=ROOT).stdout.split() == expected


def test_both_plugins_work_with_the_oldest_pytest_that_the_docs_name(wheel, tmp_path):
    [oldest] = re.findall(r"pytest ([\d.]+) or later", (ROOT / "docs/install.md").read_text())
    if sys.version_info >= (3, 14):
        oldest = "7.3.2"  # no earlier one starts there
    core = Environment(tmp_path).install(wheel, f"pytest=={oldest}")
    shutil.copy(PROGRAMS / "plugins_program.py", tmp_path / "test_mine.py")
    assert "1 failed, 1 passed" in core.run("pytest", status=1).stdout
    (tmp_path / "mended").touch()
    assert "skipped step 1 prepare" in core.run("pytest", "--outlast-resume").stdout


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    about = ("METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE")
    assert names == files_under(ROOT / "src") | {f"{NAME}.dist-info/{name}" for name in about}
    assert "outlast/py.typed" in names


def test_the_sdist_holds_the_sources_with_their_docs_and_examples(wheel):
    with tarfile.open(wheel.with_name(f"{NAME}.tar.gz")) as archive:
        names = {name.removeprefix(f"{NAME}/") for name in archive.getnames()}
    expected = {".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    for folder in ("src", "docs", "examples"):
        expected |= {f"{folder}/{name}" for name in files_under(ROOT / folder)}
    assert names == expected


def test_the_metadata_never_sends_an_installer_to_an_index_for_outlast(wheel):
    with zipfile.ZipFile(wheel) as archive:
        metadata = email.message_from_bytes(archive.read(f"{NAME}.dist-info/METADATA"))
    assert (metadata["Requires-Python"], metadata["License-Expression"]) == (">=3.11", "MIT")
    assert metadata["Description-Content-Type"] == "text/markdown"
    assert set(metadata.get_all("Provides-Extra")) == set(EXTRAS)

    needs = {}
    for requirement in metadata.get_all("Requires-Dist"):
        extra = re.search(r"extra == .(\w+)", requirement)
        needs.setdefault(extra and extra[1], set()).add(re.match(r"[\w.-]+", requirement)[0])
    assert "outlast" not in set().union(*needs.values())
    assert needs.pop(None) == {"pydantic", "click", "rich", "cronsim", "tzdata"}
    del needs["dev"]
    assert needs.pop("all") == set().union(*needs.values())
