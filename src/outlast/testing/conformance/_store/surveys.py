"""Cases on counting and searching runs."""

from dataclasses import replace

from outlast.stores.contract import Cancel, RunQuery, Status
from outlast.testing.conformance._store.bench import ELSEWHERE, HERE, Bench, case, end, ids, start


def _scanned(s: Bench, query: RunQuery, reach: int) -> list[str]:
    """All that matches, over as many scans as it takes."""
    found, stops = list[str](), set[str]()
    while True:
        runs, last = s.store.scan_runs(HERE, query, reach)
        found += ids(runs)
        after = found[-1] if len(runs) == query.limit else last
        if after is None:
            return found
        assert after not in stops, "a scan must get further each time"
        stops.add(after)
        query = replace(query, after=after)


class SurveyCases:
    @case
    @staticmethod
    def test_scans_find_each_match_once(s: Bench) -> None:
        for n in range(12):
            tags = ("common", "rare") if n in (1, 9) else ("common",)
            s.write(start(f"foreign-{n}", tags=tags), by="c", namespace=ELSEWHERE)
            s.write(start(str(n), workflow="rare" if n in (0, 7) else "job", tags=tags))
        s.write(end(s.take("1"), Status.FAILED), end(s.take("2")), end(s.take("10")))
        expected = {
            RunQuery(workflow="rare"): ["7", "0"],
            RunQuery(workflow="job", statuses=(Status.COMPLETED, Status.FAILED)): ["10", "2", "1"],
            RunQuery(workflow="job", statuses=()): [],
        }
        if s.hooks.supports_tag_filter:
            expected |= {
                RunQuery(tag="common", statuses=(Status.FAILED,)): ["1"],
                RunQuery(tag="rare", statuses=(Status.PENDING,)): ["9"],
                RunQuery(tag="rare", statuses=(Status.COMPLETED,)): [],
                RunQuery(tag="rare", workflow="job"): ["9", "1"],
            }
        for query, matches in expected.items():
            for reach, limit in ((1, 100), (3, 1), (100, 100)):
                assert _scanned(s, replace(query, limit=limit), reach) == matches

    @case
    @staticmethod
    def test_a_prefix_is_literal_and_finds_runs_by_id(s: Bench) -> None:
        s.write(*map(start, ("a_b", "a", "a_", "A_", "ab", "a_\U0001f600", "a_B", "b")))
        s.write(start("a_foreign"), by="c", namespace=ELSEWHERE)
        find = s.store.find_runs
        assert ids(find(HERE, "a_", 9)) == ["a_", "a_B", "a_b", "a_\U0001f600"]
        assert [(run.id, run.input) for run in find(HERE, "a", 2)] == [("a", None), ("a_", None)]
        assert find(HERE, "%", 9) == []

    @case
    @staticmethod
    def test_a_count_stops_at_its_limit(s: Bench) -> None:
        s.write(end(s.own("done")), *map(start, "abc"))
        s.write(start("foreign"), by="c", namespace=ELSEWHERE)
        count = s.store.count_runs
        assert [count(HERE, Status.PENDING, limit) for limit in (2, 3, 9)] == [2, 3, 3]
        assert (count(HERE, Status.COMPLETED, 9), count(HERE, Status.DEAD, 9)) == (1, 0)

    @case
    @staticmethod
    def test_the_latest_endings_are_counted_by_period(s: Bench) -> None:
        runs = {run_id: s.own(run_id) for run_id in ("early", "a", "b", "c", "d", "running")}
        s.write(end(runs["early"]))
        s.clock.advance(1)
        since = s.clock.now()
        s.write(end(runs["a"]))
        s.clock.advance(9)
        s.write(end(runs["b"]))
        s.clock.advance(12)
        s.write(end(runs["c"], Status.FAILED), end(runs["d"], Status.FAILED))
        s.write(start("foreign"), Cancel("foreign", "1"), by="c", namespace=ELSEWHERE)
        count = s.store.count_ended
        assert count(HERE, since, 10, 9) == {(0, Status.COMPLETED): 2, (2, Status.FAILED): 2}
        assert count(HERE, since, 10, 3) == {(0, Status.COMPLETED): 1, (2, Status.FAILED): 2}
        assert count(ELSEWHERE, since, 10, 9) == {(2, Status.CANCELLED): 1}
