"""What the commands look like on a terminal."""

import os
import pty
import select

import pytest

from outlast import Engine, SyncEngine
from tests.cli.support import finish
from tests.support.waiting import until


class Terminal:
    def __init__(self):
        self._ours, self.theirs = pty.openpty()
        self._seen = b""

    def text(self):
        while select.select([self._ours], [], [], 0)[0]:
            self._seen += os.read(self._ours, 65536)
        return self._seen.decode(errors="replace")

    def close(self):
        os.close(self._ours)
        os.close(self.theirs)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    terminal = Terminal()
    yield terminal
    terminal.close()


async def test_progress_counts_earlier_steps_and_says_what_the_run_waits_for(project, terminal):
    project.write("""
        @workflow
        async def job(ctx):
            await ctx.step(mark, "first")
            await ctx.step(gate, "second")
            await ctx.step(print, "[bold]as printed")
            return await ctx.wait_for_signal("[red]go")
    """)
    killed = project.start("run", "app.py", "--id", "r")
    await until(lambda: "second" in project.marks())
    killed.kill()
    killed.wait()

    process = project.start("run", "app.py", stderr=terminal.theirs)
    await until(lambda: "1 step done" in terminal.text() and "steps/s" in terminal.text())
    project.open_gate()
    await until(lambda: 'waiting for the signal "[red]go"' in terminal.text())
    assert "3 steps done" in terminal.text()
    assert "[bold]as printed" in terminal.text()
    # Were it killed now, the shell would still have a cursor.
    assert terminal.text().rfind("\x1b[?25h") > terminal.text().rfind("\x1b[?25l")

    async with Engine(work=False) as engine:
        await engine.signal("r", "go", "ignored")
        await engine.signal("r", "[red]go", "gone")
    await until(lambda: terminal.text() and process.poll() is not None)
    assert finish(process).json == "gone"


def test_a_listing_fits_the_terminal_and_keeps_ids_whole(project, terminal):
    with SyncEngine(work=False) as engine:
        run_id = engine.start("checkout", delay="1 day").id
    assert finish(project.start("list", stdout=terminal.theirs)).code == 0
    _, row, detail = terminal.text().splitlines()
    assert row.startswith(run_id)
    assert detail.startswith("  waits for a timer until")
    assert max(len(row), len(detail)) <= 80
