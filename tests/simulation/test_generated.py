"""The simulator, turned on the engine. `make soak` goes on from here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from outlast.testing import crash_everywhere, simulate
from outlast.testing._simulation.faults import Kind
from tests.simulation import generated, generated_timeouts, soak

SEEDS = range(1_000)


@pytest.mark.parametrize("first", SEEDS[:: soak.BATCH])
def test_generated_histories_keep_every_guarantee(first):
    report = soak.explore(range(first, first + soak.BATCH))

    assert report.histories > report.runs == soak.BATCH
    assert set(report.faults) == set(Kind)


def test_a_runs_timeout_strikes_whatever_the_run_has_done():
    scenario, workflows = generated_timeouts.scenario, generated_timeouts.WORKFLOWS

    assert simulate(scenario, *workflows, seed=0, runs=100, **generated.OPTIONS).runs == 100


def test_a_generated_history_survives_a_crash_at_every_point():
    report = crash_everywhere(generated.scenario, *generated.WORKFLOWS, **generated.OPTIONS)

    assert report.points > 20


def test_a_seed_gives_the_same_trace_in_any_process():
    def digests(hash_seed):
        program = (
            "from tests.simulation.soak import explore\n"
            "print(explore(range(20)).digest, explore(range(400, 410)).digest)"
        )
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        root = Path(__file__).parents[2]
        return subprocess.check_output([sys.executable, "-c", program], env=env, cwd=root).split()

    here = [soak.explore(seeds).digest.encode() for seeds in (range(20), range(400, 410))]

    assert digests("1") == digests("2") == here
    assert soak.explore(range(1, 21)).digest.encode() != here[0]
