"""Of what the rounds of a search print, a report has only that of the round that failed."""

import os
import re
import sys

from tests.support import forking

SEARCHES = """
import itertools, logging, os, sys
from outlast import workflow
from outlast.testing import crash_everywhere, cut_power_everywhere, simulate

rounds, charges = itertools.count(1), []

def speak():
    number = next(rounds)
    print(f"<out {number}>")
    os.write(2, f"<err {number}>\\n".encode())
    logging.getLogger("shop").warning("<log %d>", number)
    return number

def charge():
    charges.append(1)

@workflow
async def checkout(ctx):
    await ctx.step(charge)

async def buy(t):
    charges.clear()
    number = speak()
    await t.run(checkout)
    if len(charges) > 1:
        raise ValueError(f"<failed {number}>")

def test_crash():
    print("<own before>")
    try:
        crash_everywhere(buy, checkout)
    finally:
        print("<own after>")

def test_simulation():
    simulate(buy, checkout)

def test_power():
    def workload(directory, ack):
        (directory / "file").write_text("unsynced")
        ack("saved")

    def check(directory, acked):
        number = speak()
        if acked and not (directory / "file").exists():
            raise ValueError(f"<failed {number}>")

    cut_power_everywhere(workload, check)

def test_a_scenario_can_read_its_own_output(capsys, caplog):
    async def scenario(t):
        number = speak()
        await t.run(checkout)
        assert capsys.readouterr().out == f"<out {number}>\\n"
        assert caplog.messages[-1] == f"<log {number}>"

    crash_everywhere(scenario, checkout)
"""


def test_a_failure_shows_what_its_own_round_printed_and_no_others(tmp_path):
    (tmp_path / "test_shop.py").write_text(SEARCHES)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-rN", "-p", "outlast.testing.pytest_plugin"]
    output = forking.run(command, cwd=tmp_path, env=environment, preload=["pytest"]).stdout

    assert "3 failed, 1 passed" in output, output
    failed = set(re.findall(r"<failed (\d+)>", output))
    assert len(failed) == 3
    for stream in ("out", "err", "log"):
        assert sorted(re.findall(rf"<{stream} (\d+)>", output)) == sorted(failed), output
    assert re.findall(r"^<own (\w+)>", output, re.MULTILINE) == ["before", "after"]
