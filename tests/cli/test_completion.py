"""Pressing Tab in real shells, and what is on offer."""

import os
import pty
import select
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from outlast import SyncEngine, workflow
from tests.support.waiting import PATIENCE_S

AWKWARD_ID = "it's $(touch hacked) `a`; *"
APP = """
open("imported", "w")

@workflow
async def checkout(ctx): ...

@outlast.workflow(version="2")
class Refund: ...

def build(cls): ...

engine = Engine()
"""
SHELLS = {
    "bash": ("bash --norc", 'eval "$(outlast --completion bash)"; say() { {say} "$@"; }'),
    "zsh": (
        "zsh -f",
        'autoload compinit; compinit -uD; eval "$(outlast --completion zsh)"; '
        'say() { {say} "$@"; }',
    ),
    "fish": (
        "fish --no-config",
        "outlast --completion fish | source; function say; {say} $argv; end",
    ),
}


@workflow
async def waiting(ctx):
    await ctx.wait_for_signal("approved")


@pytest.fixture
def shop(project):
    project.write(APP)
    project.write("", "flows/billing.py")
    (project.folder / "order 7.json").write_text("{}")
    with SyncEngine(workflows=[waiting]) as engine:
        for run_id in ("order-42", "eu:order-1", AWKWARD_ID):
            engine.start(waiting, id=run_id)
            engine.wait_for_run(run_id, terminal=False)
    return project


class Shell:
    """An interactive one, on a terminal, in which `say` writes its arguments to a file."""

    def __init__(self, name, folder):
        command, setup = SHELLS[name]
        self._said = folder / ".said"
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {"PATH": path, "HOME": str(folder), "TERM": "xterm", "LANG": "C.UTF-8"}
        self._terminal, theirs = pty.openpty()
        self._process = subprocess.Popen(
            ["sh", "-c", f"exec {command} <>{os.ttyname(theirs)} >&0 2>&0"],
            env=environment,
            start_new_session=True,  # so that the terminal, once opened, is its own
        )
        self._theirs = theirs
        (folder / ".setup").write_text(setup.replace("{say}", "printf '%s\\n' >> .said"))
        self._enter("source ./.setup; say")

    def words_after(self, keys):
        """The arguments that the command would get."""
        return self._enter(f"outlast {keys}\x01say \x05")[1:]

    def _enter(self, keys):
        self._said.write_text("")
        os.write(self._terminal, f"{keys} END\r".encode())
        screen, give_up_at = b"", time.monotonic() + PATIENCE_S
        while not (said := self._said.read_text()).endswith("END\n"):
            assert time.monotonic() < give_up_at, screen
            if select.select([self._terminal], [], [], 0.01)[0]:
                screen += os.read(self._terminal, 65536)
        return said.splitlines()[:-1]

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._terminal)
        os.close(self._theirs)


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_words_whole_and_an_id_stays_text(shop, name):
    shell = Shell(name, shop.folder)
    try:
        for keys, words in {
            "run app.py:ch\t--input @or\t": ["run", "app.py:checkout", "--input", "@order 7.json"],
            "lint fl\tbilling.py": ["lint", "flows/billing.py"],
            "show it\t": ["show", AWKWARD_ID],
        }.items():
            assert shell.words_after(keys) == words
    finally:
        shell.close()
    assert not {"hacked", "imported"} & set(shop.files())


@pytest.fixture
def offers(ask, monkeypatch):
    def offers(line):
        monkeypatch.setenv("_OUTLAST_SHELL", "fish")
        monkeypatch.setenv("_OUTLAST_LINE", f"outlast {line}")
        done = ask()
        assert (done.code, done.err) == (0, "")
        return sorted(row.partition("\t")[0] for row in done.out.splitlines())

    return offers


def test_each_argument_is_offered_what_suits_it(shop, offers):
    expected = {
        "re": ["replay", "retry"],
        "outbox f": ["flush"],
        "list --st": ["--status"],
        "list --status failed,su": ["failed,suspended"],
        "list --status=bl": ["--status=blocked"],
        "list --workflow ": ["waiting"],
        "run app.py:": ["app.py:Refund", "app.py:checkout"],
        "run app:c": ["app:checkout"],
        "run app.py --factory app.py:b": ["app.py:build"],
        "run app.py --engine app.py:": ["app.py:engine"],
        "run ": ["app.py:", "flows/"],
        "worker ": ["app.py", "flows/"],
        "show ": sorted(["order-42", "eu:order-1", AWKWARD_ID]),
        "cancel eu:": ["eu:order-1"],
        "show --namespace other ": [],
        f"signal {shlex.quote(AWKWARD_ID)} ": ["approved"],
    }
    assert {line: offers(line) for line in expected} == expected
    assert "imported" not in shop.files()


def test_what_cannot_be_read_offers_nothing_and_is_left_alone(project, offers):
    project.write("def broken(")
    (project.folder / "notes.db").write_text("not a database")
    before = project.files()
    for line in ("show ", "show --url notes.db ", "run app.py:", "run gone.py:", "lint gone/"):
        assert offers(line) == []
    assert project.files() == before


def test_among_too_many_runs_nothing_is_filled_in_that_only_some_share(project, offers):
    with SyncEngine(work=False) as engine:
        for run_id in [*(f"order-1{number:03}" for number in range(100)), "order-2"]:
            engine.start("job", id=run_id)
    assert offers("show or")[:2] == ["or", "order-1000"]


def test_an_id_with_control_characters_is_not_offered(project, offers):
    with SyncEngine(work=False) as engine:
        engine.start("job", id="plain")
        engine.start("job", id="painted")
    project.sql("UPDATE outlast_runs SET id = 'p' || char(27) || '[2J' WHERE id = 'painted'")
    assert offers("show p") == ["plain"]
