"""URLs, schemas and migrations, and what is said when PostgreSQL cannot be used."""

import logging
import socket
import subprocess
import sys
import threading
import time
import traceback

import psycopg
import pytest

from outlast import Engine, InvalidOptionError, StoreError, StoreUnavailableError, workflow
from outlast.stores import PostgresStore
from outlast.stores.contract import Edit, Verdict
from outlast.stores.postgres import schema
from outlast.testing import create_test_engine
from tests.support.engines import doubling, sql
from tests.support.postgres import Store, meanwhile, start
from tests.support.servers import PostgresServer, free_port
from tests.support.services import running, split_schema, with_schema

SECRET = "hunter2"


@pytest.fixture(scope="module")
def server():
    """Its defaults are all wrong for Outlast."""
    settings = {
        "synchronous_commit": "off",
        "default_transaction_isolation": "serializable",
        "standard_conforming_strings": "off",
        "extra_float_digits": -5,
    }
    with running(PostgresServer(**settings)) as server:
        sql(server.url, f"CREATE USER guest PASSWORD 'right-{SECRET}'")
        yield server


def all_that_it_tells(error):
    told = [*traceback.format_exception(error)]
    while error is not None:
        told += [repr(error), repr(vars(error))]
        assert not isinstance(error, psycopg.Error), "its connection holds the password"
        error = error.__cause__ or error.__context__
    return "".join(told)


def tables_in(url):
    statement = "SELECT tablename FROM pg_tables WHERE schemaname = ?"
    return {name for (name,) in sql(url, statement, split_schema(url)[1])}


async def test_the_tables_go_into_a_schema_of_their_own(server):
    async with Engine(
        server.url.replace("postgresql:", "postgres:"), workflows=[doubling]
    ) as engine:
        assert await engine.run(doubling, 2) == 4
    assert "outlast_runs" in tables_in(server.url)
    assert tables_in(with_schema(server.url, "public")) == set()


def test_two_schemas_know_nothing_of_each_other(server):
    with Store(server.url, schema="Team-A") as one, Store(f"{server.url}?schema=b") as other:
        assert one.write(start("x")) == other.write(start("x")) == [Verdict.APPLIED]


def test_many_workers_may_create_the_schema_at_once(server):
    together = threading.Barrier(12)

    def open_and_write(number):
        together.wait()
        with Store(server.url, schema="crowd") as store:
            return store.write(start(str(number)))

    outcomes = [meanwhile(open_and_write, number) for number in range(12)]
    assert [each.result() for each in outcomes] == [[Verdict.APPLIED]] * 12


def test_an_older_schema_is_migrated_once_and_a_newer_one_refused(postgres_url, monkeypatch):
    with Store(postgres_url) as store:
        store.write(start("x"))
    with monkeypatch.context() as later:
        step = ("ALTER TABLE @outlast_runs ADD COLUMN colour text",)
        later.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
        with pytest.raises(StoreError, match="older Outlast"):
            Store(postgres_url, setup="never").open()
        for _ in range(2):
            with Store(postgres_url) as store:
                assert store.run("x").input == "null"
    with pytest.raises(StoreError, match=r"newer Outlast.*Upgrade"):
        Store(postgres_url).open()


def test_setup_decides_whether_tables_are_added(postgres_url):
    sql(postgres_url, "CREATE TABLE orders (n integer)")
    for setup in ("never", "if-empty"):
        with pytest.raises(StoreError, match="not an Outlast database"):
            Store(postgres_url, setup=setup).open()
    assert tables_in(postgres_url) == {"orders"}
    for setup in ("always", "never", "if-empty"):
        with Store(postgres_url, setup=setup) as store:
            store.write(start(setup))


def test_a_user_who_owns_only_a_schema_can_do_everything(server):
    guest = f"postgresql://guest:right-{SECRET}@127.0.0.1:{server.port}/postgres?schema=guests"
    with pytest.raises(StoreError, match=r"permission denied.*Grant"):
        Store(guest).open()
    sql(server.url, "CREATE SCHEMA guests AUTHORIZATION guest")
    with Store(guest) as store:
        store.own("x")
        assert store.claim("a", reap=True).registered
        assert SECRET not in repr(store)


async def test_the_grants_in_the_manual_are_enough(server, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "postgres.md").read_text()
    grants = "".join(line for line in manual.splitlines() if line.startswith("GRANT"))
    with Store(server.url), psycopg.connect(server.url) as admin:
        admin.execute(f"CREATE USER web PASSWORD 'right'; {grants}")
    url = f"postgresql://web:right@127.0.0.1:{server.port}/postgres"
    async with Engine(url, workflows=[doubling]) as engine:
        assert await engine.run(doubling, 2) == 4


@pytest.mark.parametrize(
    ("role", "query", "way_out", "error"),
    [
        ("NOLOGIN", "", "Give the role LOGIN", StoreError),
        ("LOGIN CONNECTION LIMIT 0", "", "Raise the limit", StoreUnavailableError),
        ("LOGIN", "?sslmode=require", "Check the URL's sslmode", StoreError),
        ("LOGIN", "?sslmode=maybe", "Check the URL's sslmode", StoreError),
    ],
)
def test_a_server_that_is_running_is_not_said_to_be_down(server, role, query, way_out, error):
    sql(server.url, "DROP ROLE IF EXISTS hindered")
    sql(server.url, f"CREATE ROLE hindered {role} PASSWORD 'right'")
    with pytest.raises(StoreError, match=way_out) as refused:
        Store(f"postgresql://hindered:right@127.0.0.1:{server.port}/postgres{query}").open()
    assert type(refused.value) is error


@pytest.mark.parametrize(
    ("login", "database", "cause"),
    [
        (f"guest:{SECRET}", "postgres", "password authentication failed.*Check the user"),
        ("guest", "postgres", "no password supplied"),
        (f"guest:right-{SECRET}", "nowhere", 'database "nowhere" does not exist. Create it'),
    ],
)
def test_a_refused_login_names_its_cause_and_not_the_password(
    server, login, database, cause, caplog
):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    with pytest.raises(StoreError, match=cause) as refused:
        PostgresStore(f"postgresql://{login}@127.0.0.1:{server.port}/{database}").open()
    assert type(refused.value) is StoreError
    assert SECRET not in all_that_it_tells(refused.value) + caplog.text


async def test_an_unreachable_server_is_named():
    port = free_port()
    with pytest.raises(StoreUnavailableError, match=f"127.0.0.1:{port}.*refused") as refused:
        await Engine(f"postgresql://me@127.0.0.1:{port}/db?password={SECRET}").open()
    assert SECRET not in all_that_it_tells(refused.value)


def test_a_server_that_never_greets_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"postgresql://127.0.0.1:{mute.getsockname()[1]}/db?connect_timeout=2"
        with pytest.raises(StoreUnavailableError, match="timeout"):
            PostgresStore(url).open()


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://me:a@{SECRET}@127.0.0.1/db",
        f"postgresql://me:1/{SECRET}@127.0.0.1/db",
        f"postgresql://me:%{SECRET}@127.0.0.1/db",
        f"postgresql://me:{SECRET}/db",
        f"postgresql://127.0.0.1/db?{SECRET}=1",
        f"postgresql:/me:{SECRET}@127.0.0.1/db",
        f" postgresql://me:{SECRET}@127.0.0.1/db",
        f"host=127.0.0.1 password={SECRET}",
        f"Server=127.0.0.1;Password={SECRET}",
        f"postgresql://127.0.0.1?user=me&password=a@{SECRET}",
        f"postgresql://127.0.0.1?user=me@work&password={SECRET}",
        f"postgresql://127.0.0.1/db&password={SECRET}",
        f"postgresql://127.0.0.1/db?sslmode=require%26password%3D{SECRET}",
        f"postgresql//me:{SECRET}@127.0.0.1/db",
        f"'postgresql+psycopg://me:1/{SECRET}@127.0.0.1/db'",
        f"me:{SECRET}@127.0.0.1/db",
    ],
)
def test_a_malformed_url_is_not_repeated(url):
    with pytest.raises(InvalidOptionError, match="URL is malformed") as refused:
        Engine(url)
    assert SECRET not in all_that_it_tells(refused.value)


@pytest.mark.parametrize(
    "url", ["postgresql://me:password=?a=b@127.0.0.1/db", "postgresql://127.0.0.1/db?password=a@b"]
)
def test_an_odd_password_in_its_right_place_is_accepted(url):
    assert repr(PostgresStore(url)).endswith(" at 127.0.0.1/db>")


@pytest.mark.parametrize(
    "options",
    [
        {"schema": 'a"; DROP'},
        {"schema": "pg_catalog"},
        {"schema": "x" * 64},
        {"schema": "other"},
        {"setup": "maybe"},
        {"timeout": 0},
        {"max_transactions": 0},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(InvalidOptionError, match=next(iter(options))):
        PostgresStore("postgresql:///db?schema=one", **options)


def test_a_database_that_cannot_hold_all_text_is_refused(server):
    with psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    with pytest.raises(StoreError, match="encoding LATIN1"):
        Store(server.url.removesuffix("postgres") + "latin").open()


def test_psycopg_is_needed_only_for_postgresql_and_its_absence_is_explained():
    script = """if True:
        import sys
        sys.modules["psycopg"] = None
        import outlast, outlast.stores
        outlast.Engine("memory://")
        outlast.Engine("postgresql:///db")
    """
    failed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install "outlast[postgres]"' in failed.stderr.splitlines()[-1]


def test_any_text_and_any_time_come_back_whatever_the_servers_defaults(server):
    text = "\0 \x01 \x010000 \ud800 '; -- \\' \\\\ \" {a,NULL} $1 @x %s \n é \U0010ffff"
    with Store(server.url, schema="text") as store:
        store.write(start("'\\\"$2@", input=text, pages=[text, "", "NULL"], wake_at=4e9 + 1e-6))
        loaded = store.load("here", "'\\\"$2@")
    assert (loaded.run.input, loaded.pages) == (text, [text, "", "NULL"])
    assert loaded.run.wake_at == 4e9 + 1e-6


async def test_the_longest_names_fit_into_every_index(postgres_url):
    def name(seed, length=255):  # of four bytes a character, and with no pattern to compress
        return "".join(chr(0x20000 + (n * n * 7919 + seed * n) % 40_000) for n in range(length))

    def note(desk):
        desk.notes.put(f"stream/{name(5)}", name(6, 400), "kept", owner=name(5))
        return desk.notes.get(f"stream/{name(5)}", [name(6, 400)])

    @workflow(name=name(1), version=name(2))
    async def job(ctx):
        return await ctx.wait_for_signal("go")

    async with Engine(postgres_url, namespace=name(3), workflows=[job]) as engine:
        run = await engine.start(job, id=name(5), tags=[name(4)])
        await run.signal("go", 1, id=name(7))
        assert await run.result() == 1
    with Store(postgres_url) as store:
        edited, _ = store.write(Edit(note), start(name(8), parent=name(5), singleton=name(9)))
    assert list(edited.value.values()) == ["kept"]


async def test_a_sleep_keeps_its_length_when_the_database_is_a_minute_ahead(
    postgres_url, monkeypatch
):
    @workflow
    async def nap(ctx):
        await ctx.sleep(0.3)

    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() - 60)
    async with Engine(postgres_url, workflows=[nap]) as engine:
        began = time.monotonic()
        await engine.run(nap, id="x")
        await (await engine.start(nap, delay=0.3)).result()
        assert 0.9 <= time.monotonic() - began < 30
        [(server_time,)] = sql(postgres_url, "SELECT date_part('epoch', clock_timestamp())")
        assert abs(engine.store.now() - server_time) < 30


async def test_the_test_engine_brings_its_own_clock(postgres_url):
    @workflow
    async def hibernate(ctx):
        await ctx.sleep("90 days")
        return "spring"

    async with create_test_engine(hibernate, store=postgres_url) as t:
        assert (await t.run(hibernate, id="x")).status == "suspended"
        await t.tick("90 days")
        assert (await t.engine.get_run("x")).output == "spring"
