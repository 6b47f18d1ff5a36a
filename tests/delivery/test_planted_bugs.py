"""Each deliberate bug is caught, and by the suites that docs/delivery-proof.md names."""

import pytest

from tests.delivery.planted import BUGS, planted
from tests.delivery.receipts import case_fails, failure_of, recorded

RECORDED = recorded()
BY_HISTORIES = [name for name, receipt in RECORDED.items() if receipt.history]
BY_KITS = [name for name, receipt in RECORDED.items() if receipt.cases]
# A race inside a store takes hundreds of histories to find, so here its history is only replayed.
SOON_FOUND = [name for name in BY_HISTORIES if "store" not in name]


def test_every_bug_is_caught_by_some_suite():
    assert {name.partition(".")[0] for name in BUGS} == set("123456789")
    assert list(RECORDED) == list(BUGS)
    assert {*BY_HISTORIES, *BY_KITS} == set(BUGS)


@pytest.mark.parametrize("name", SOON_FOUND)
def test_generated_histories_catch(name):
    with planted(name):
        history, _ = failure_of(shrink=False)
    assert history is not None
    assert failure_of(replay=history) == (None, None)


@pytest.mark.parametrize("name", BY_HISTORIES)
def test_the_shrunk_history_fails_as_recorded_and_only_with(name):
    history, verdict, _ = RECORDED[name]
    with planted(name):
        assert failure_of(replay=history) == (history, verdict)
    assert failure_of(replay=history) == (None, None)


@pytest.mark.parametrize("name", BY_KITS)
def test_a_conformance_kit_catches(name):
    for case in RECORDED[name].cases:
        with planted(name):
            assert case_fails(*case), case
        assert not case_fails(*case), case
