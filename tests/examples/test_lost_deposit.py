"""examples/lost_deposit.py"""

import re

import pytest

from examples import lost_deposit
from outlast.testing import SimulationFailure, simulate
from tests.support.examples import run_example


def test_it_shows_the_race_and_its_cure(tmp_path):
    story, cure = run_example("lost_deposit.py", cwd=tmp_path).split("\n\n")

    assert 'AssertionError: assert balances["savings"] == 20' in story
    assert "ctx.transaction" in story
    assert re.fullmatch(r"In a transaction, it survives [\d,]{3,} faults.\n", cure)


@pytest.mark.parametrize("seed", [0, 100, 200])
def test_the_race_is_shrunk_to_one_fault_and_its_line_reproduces_it(seed):
    with pytest.raises(SimulationFailure, match="Shrunk, it takes 1 fault") as found:
        simulate(lost_deposit.racing, lost_deposit.deposit, seed=seed)
    line = str(found.value).splitlines()[-1]

    with pytest.raises(SimulationFailure, match="The scenario fails under 1 fault") as again:
        eval(line, vars(lost_deposit))
    assert str(again.value).splitlines()[1:] == str(found.value).splitlines()[1:]
    assert eval(re.sub(r'faults=".*"', 'faults=""', line), vars(lost_deposit)).runs == 1
