"""What a listing reads, counted at two sizes and never timed, and that it finds what it should."""

import itertools
import random
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from outlast import Status
from outlast.stores import PostgresStore, SqliteStore
from outlast.stores.contract import Batch, Cancel, RunQuery, Start
from tests.outbox.support import watch_connections
from tests.support.engines import sql
from tests.support.postgres import eventually
from tests.support.services import connect, split_schema

RARE = {"statuses": [Status.CANCELLED], "workflow": "rare", "tag": "rare", "parent": "rare"}
COMMON = {"statuses": [Status.PENDING], "workflow": "job", "tag": "common", "parent": "common"}
FILTERS = [
    {},
    *({name: values[name]} for values in (RARE, COMMON) for name in values),
    *({one: RARE[one], other: COMMON[other]} for one, other in itertools.permutations(RARE, 2)),
    *({one: RARE[one], other: RARE[other]} for one, other in itertools.combinations(RARE, 2)),
    *({one: COMMON[one], other: COMMON[other]} for one, other in itertools.combinations(RARE, 2)),
]


def start(run_id, workflow="job", tag="common", parent="common"):
    return Start(
        run_id=run_id, workflow=workflow, version="1", input="null", tags=(tag,), parent=parent
    )


def write(store, *writes, namespace="here"):
    store.commit(Batch(namespace, "client", writes))


@contextmanager
def opened(url):
    is_sqlite = url.startswith("sqlite")
    with closing(
        SqliteStore(url.removeprefix("sqlite:///")) if is_sqlite else PostgresStore(url)
    ) as store:
        store.open()
        yield store


def add_rare_runs(store):
    """The oldest, so that a search for one has the furthest to go."""
    write(store, *(start(name, "parent", "parent", None) for name in ("rare", "common")))
    rare = [start("w", workflow="rare"), start("t", tag="rare"), start("p", parent="rare")]
    write(store, *rare, start("s"))
    write(store, Cancel("s", "1", force=True))


def add_common_runs(store, numbers):
    """Gives listings of the first page, and of one from the middle."""
    write(store, *(start(str(number)) for number in numbers))
    places = (None, str(numbers.stop // 2))
    return [RunQuery(**each, after=after, limit=10) for each in FILTERS for after in places]


def test_sqlite_takes_as_many_steps_in_a_store_ten_times_the_size(sqlite_url, monkeypatch):
    steps = []
    watch_connections(monkeypatch, lambda db: db.set_progress_handler(lambda: steps.append(1), 50))

    def steps_of(query):
        steps.clear()
        store.list_runs("here", query)
        return 50 * len(steps)

    with opened(sqlite_url) as store:
        add_rare_runs(store)
        few = [steps_of(query) for query in add_common_runs(store, range(300))]
        many = [(query, steps_of(query)) for query in add_common_runs(store, range(300, 3_000))]
    assert sum(few) > 0
    assert [each for each, before in zip(many, few, strict=True) if each[1] > before + 500] == []


@pytest.mark.parametrize("statistics", ["of the few", "of the many"])
def test_postgres_reads_as_many_rows_in_a_store_ten_times_the_size(postgres_url, statistics):
    schema = split_schema(postgres_url)[1]
    url = postgres_url.replace("schema=", f"application_name={schema}&schema=")

    def rows_so_far():
        # A backend reports its counts as it ends.
        alive = "SELECT 1 FROM pg_stat_activity WHERE application_name = ?"
        eventually(lambda: not sql(postgres_url, alive, schema))
        counts = """SELECT sum(seq_tup_read + (
                SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid))
            FROM pg_stat_user_tables t WHERE schemaname = ? AND relname ~ 'runs|tags'"""
        return sql(postgres_url, counts, schema)[0][0]

    def rows_read(numbers, *, analyze):
        with opened(url) as store:
            queries = add_common_runs(store, numbers)
        if analyze:
            with connect(postgres_url, autocommit=True) as admin:
                admin.execute("VACUUM ANALYZE outlast_runs, outlast_tags")
        before = rows_so_far()
        with opened(url) as store:
            for query in queries:
                store.list_runs("here", query)
        return rows_so_far() - before

    with opened(url) as store:
        add_rare_runs(store)
    few = rows_read(range(300), analyze=True)
    many = rows_read(range(300, 3_000), analyze=statistics == "of the many")
    # One listing that went astray would add 1,350 or more.
    assert 0 < many < few + 500


def test_every_mix_of_filters_finds_its_runs_by_list_and_by_scan(url_of_each_store):
    chance = random.Random(1)

    def scanned(query):
        found = []
        while True:
            runs, last = store.scan_runs("here", query, 60)
            found += runs
            query = replace(query, after=runs[-1].id if len(runs) == query.limit else last)
            if query.after is None:
                return [run.id for run in found]

    with opened(url_of_each_store) as store:
        for namespace in ("here", "elsewhere"):
            write(store, *(start(name, parent=None) for name in "ab"), namespace=namespace)
        # What is common changes as time goes by, and so does the best index.
        for era, namespace in itertools.product(range(6), ("here", "elsewhere")):
            weights = [chance.sample([1, 9], 2) for _ in range(3)]
            ids = [f"{era}-{n}" for n in range(150 if namespace == "here" else 40)]
            starts = [start(id, *(chance.choices("ab", w)[0] for w in weights)) for id in ids]
            write(store, *starts, namespace=namespace)
            write(
                store, *(Cancel(id, "1", force=True) for id in ids[:: era + 2]), namespace=namespace
            )
        everything = store.list_runs("here", RunQuery(limit=1_000))
        assert [run.id for run in everything[:-2]] == [
            f"{era}-{n}" for era in reversed(range(6)) for n in reversed(range(150))
        ]
        statuses = (None, [Status.PENDING], [Status.CANCELLED, Status.DEAD])
        for wanted, workflow, tag, parent in itertools.product(statuses, *[(None, "a")] * 3):
            query = RunQuery(statuses=wanted, workflow=workflow, tag=tag, parent=parent, limit=50)
            matches = [
                run.id
                for run in everything
                if (wanted is None or run.status in wanted)
                and workflow in (None, run.workflow)
                and tag in (None, *run.tags)
                and parent in (None, run.parent)
            ]
            assert [run.id for run in store.list_runs("here", query)] == matches[:50]
            assert scanned(query) == matches
