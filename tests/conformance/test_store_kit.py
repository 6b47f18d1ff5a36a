"""The state store's kit, as someone with another backend and another suite meets it."""

import contextlib
import sys

import pytest

from outlast.testing.conformance import StateStoreConformance
from tests.conformance.dict_store import DictStore
from tests.conformance.receipts import failed_properties, properties
from tests.support import forking

CASES = len(properties(StateStoreConformance))
SUITE = """
import contextlib
from outlast.stores import SqliteStore
from outlast.testing.conformance import StateStoreConformance, StateStoreUnavailableError

class Forgetful(SqliteStore):
    def list_runs(self, namespace, query):
        return []

class TestMine(StateStoreConformance):
    @contextlib.contextmanager
    def new_store(self, clock):
        {}

    def reopen(self, store, clock):
        return None
"""


OF_TRANSACTIONS = (
    *("transact_commits_work_and_letter_once", "transact_is_fenced"),
    *("work_that_fails_leaves_nothing", "work_can_neither_commit_nor_roll_back"),
    *("insert_shares_the_callers_transaction", "insert_of_a_taken_id_spoils_nothing"),
)
NOT_APPLICABLE = (*OF_TRANSACTIONS, "the_tag_filter_is_literal", "everything_survives_a_restart")


class NotSql(StateStoreConformance):
    supports_transactions = False
    supports_tag_filter = False

    def new_store(self, clock):
        return contextlib.nullcontext(DictStore(clock))

    def reopen(self, store, clock):
        return None


class TestAStoreThatIsNotSql(NotSql):
    pass


for name in NOT_APPLICABLE:
    setattr(TestAStoreThatIsNotSql, f"test_{name}", None)  # so that it is not collected


@pytest.mark.parametrize("name", NOT_APPLICABLE)
def test_a_case_that_does_not_apply_tells_so_by_a_skip(name):
    with pytest.raises(pytest.skip.Exception, match="this store"):
        getattr(NotSql(), f"test_{name}")()


def test_without_its_opt_outs_it_fails_just_those_cases():
    class Boastful(NotSql):
        supports_transactions = supports_tag_filter = True

    assert failed_properties(Boastful) == {
        *("the_tag_filter_is_literal", "delete_removes_all_that_a_run_owns"),
        "scans_find_each_match_once",
        *OF_TRANSACTIONS,
    }


def test_a_case_that_fails_still_closes_its_store_and_cleans_up():
    happened = []

    class Failing(DictStore):
        def list_runs(self, namespace, query):
            raise KeyError

        def close(self):
            happened.append("closed")

    class Kit(StateStoreConformance):
        @contextlib.contextmanager
        def new_store(self, clock):
            yield Failing(clock)
            happened.append("cleaned up")  # with no `finally`, as in a pytest fixture

    with pytest.raises(KeyError):
        Kit().test_lists_go_newest_first_in_pages()
    assert happened == ["closed", "cleaned up"]


def run_suite(folder, factory, *options, python=()):
    (folder / "test_mine.py").write_text(SUITE.format(factory))
    command = [sys.executable, *python, "-m", "pytest", "-q", "-p", "no:asyncio", *options]
    return forking.run(command, cwd=folder, preload=["pytest"]).stdout


def test_an_unavailable_store_skips_every_case_with_one_warning(tmp_path):
    factory = "print('tried'); raise StateStoreUnavailableError('no server'); yield"
    output = run_suite(tmp_path, factory, "-W", "error", "-s")
    assert f"{CASES} skipped, 1 warning" in output
    assert (output.count("no server"), output.count("tried")) == (1, 1)


def test_it_needs_no_asyncio_plugin_and_shows_values_even_when_optimised(tmp_path):
    chosen = "engine_resumes or newest_first"
    output = run_suite(tmp_path, "yield Forgetful(clock=clock)", "-k", chosen, python=["-O"])
    assert "1 failed, 1 passed" in output
    assert "assert [] == ['b', 'k', 'a', 'z', 'm']" in output
