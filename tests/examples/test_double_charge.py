"""examples/double_charge.py"""

import os
import re
import signal
import sys
from collections import Counter

import pytest

from examples import double_charge
from outlast import SyncEngine
from outlast.testing import crash_everywhere
from tests.examples.killed_checkout import STEPS
from tests.support import forking
from tests.support.examples import EXAMPLES, run_example


def test_it_tells_the_story_and_passes_once_mended(tmp_path):
    lines = run_example("double_charge.py", cwd=tmp_path).splitlines()

    assert (
        lines[0] == "crashed after step charge(order) ran and before it was recorded; it ran again"
    )
    assert lines[1] == "AssertionError: assert len(bank.charges) == 1"
    assert lines[3] == "Pass current_step().idempotency_key to the service, or use ctx.transaction."
    assert lines[-1] == "With the key, it survives all 18 crashes."


def simulated(workflow):
    """For each point: where it is, how often each step ran, and how many charges there were."""
    outcomes = []

    async def scenario(t):
        ran = Counter()
        double_charge.bank.charges.clear()
        for name in {*STEPS} - {"charge" if "mended" in workflow.__name__ else "charge_once"}:
            real = getattr(double_charge, name)
            t.stub(name, lambda order, real=real: ran.update([real.__name__]) or real(order))
        await t.run(workflow, double_charge.ORDER)
        outcomes.append((ran, len(double_charge.bank.charges)))

    moments = crash_everywhere(scenario, workflow).moments
    places = [re.match(r"\w+ (the commit|step \w+)", moment)[0] for moment in moments]
    return [(place, *outcome) for place, outcome in zip(places, outcomes[1:], strict=True)]


def killed(workflow, point, folder):
    def work(points):
        command = [
            sys.executable,
            "-m",
            "tests.examples.killed_checkout",
            workflow.__name__,
            points,
        ]
        env = os.environ | {"PYTHONPATH": str(EXAMPLES.parent)}
        return forking.run(command, cwd=folder, env=env, preload=["examples.double_charge"])

    folder.mkdir()
    with SyncEngine(folder / "shop.db", work=False) as client:
        client.start(workflow, double_charge.ORDER, id="o1")
    assert work(str(point)).returncode == -signal.SIGKILL
    assert (recovery := work("0")).returncode == 0, recovery.stderr
    notes = [line.split(" ", 1) for line in (folder / "ledger").read_text().splitlines()]
    [place] = [what for verb, what in notes if verb == "killed"]
    ran = Counter(what for verb, what in notes if verb == "ran")
    return place, ran, len({what for verb, what in notes if verb == "charged"})


@pytest.mark.parametrize(
    ("workflow", "double_charges"),
    [(double_charge.checkout, 2), (double_charge.mended_checkout, 0)],
    ids=["careless", "mended"],
)
def test_real_kills_at_the_same_points_have_the_same_outcomes(workflow, double_charges, tmp_path):
    expected = simulated(workflow)

    real = [killed(workflow, n, tmp_path / str(n)) for n in range(1, len(expected) + 1)]

    assert real == expected
    assert sum(charges == 2 for _, _, charges in real) == double_charges
