"""`outlast worker` serves, logs, waits for its database and stops in good order."""

import json
import signal

import pytest

from outlast import SyncEngine
from tests.cli.support import GATED, finish, read_until
from tests.support.services import connect
from tests.support.waiting import PATIENCE_S, until

SECRET = "s3cr3t"
WITH_ENGINE = """
from outlast import Engine, Limit

@workflow
class Greeter:
    def __init__(self, greeting):
        self.greeting = greeting

    async def run(self, ctx):
        ctx.log.info("two\\nlines \\x1b[2J")
        return await ctx.remote_step("shout", await ctx.step(mark, self.greeting, limit="api"))

async def make():
    limits = {"api": Limit(concurrency=1)}
    engine = Engine("own.db", namespace="own", handlers={"shout": str.upper}, limits=limits)
    engine.register(Greeter, factory=lambda cls: cls("hello"))
    return engine

client = Engine(work=False)
idle = Engine()
"""


def serve(project, *args):
    worker = project.start("worker", *args, bufsize=0)
    return worker, read_until(worker, " serves ")


async def worker_in_a_step(project, *options):
    project.write(GATED)
    worker, _ = serve(project, "app.py", *options)
    with SyncEngine(work=False) as client:
        client.start("job", id="r")
    await until(lambda: "x2" in project.marks(), "the second step")
    return worker


async def test_sigterm_lets_the_step_in_flight_finish_and_the_next_worker_goes_on(project):
    worker = await worker_in_a_step(project)
    worker.terminate()
    read_until(worker, "Letting the steps in flight finish")
    project.open_gate()
    assert finish(worker).code == 0

    worker, _ = serve(project, "app.py:job")
    assert '[r] "job" ended as completed' in read_until(worker, "ended")
    assert project.marks() == ["x1", "x2", "x3"]


async def test_a_second_ctrl_c_stops_at_once(project):
    worker = await worker_in_a_step(project, "--drain-timeout", "1h")
    worker.send_signal(signal.SIGINT)
    read_until(worker, "Letting the steps in flight finish")
    worker.send_signal(signal.SIGINT)
    finish(worker).assert_refused(130, "will run again")


async def test_a_drain_that_cuts_a_step_off_says_so_and_hands_the_run_back(project):
    worker = await worker_in_a_step(project, "--drain-timeout", "50ms")
    worker.terminate()
    finish(worker).assert_refused(124, "drain timeout")
    assert project.sql("SELECT status, owner FROM outlast_runs") == [("pending", None)]


def test_the_users_engine_brings_its_options_and_the_command_overrides_them(project):
    project.write(WITH_ENGINE)
    project.write(GATED + 'print("Hello from the module")', "more.py")
    project.open_gate()
    args = ("app.py:make", "app.py", "more.py", "--namespace", "given", "--json")
    worker = project.start("worker", *args, bufsize=0)
    log = read_until(worker, " serves ", worker.stdout)
    with SyncEngine("own.db", namespace="given", work=False) as client:
        assert client.start("Greeter", id="g").result(PATIENCE_S) == "HELLO"
        assert client.start("job").result(PATIENCE_S) == ["x1", "x2", "x3"]
    worker.terminate()
    done = finish(worker)
    assert (done.code, project.database.exists()) == (0, False)
    assert "\x1b" not in done.out
    assert done.err == "Hello from the module\n"
    records = [json.loads(line) for line in (log + done.out).splitlines()]
    assert ("g", "two\nlines \x1b[2J") in [(each["run_id"], each["message"]) for each in records]


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["app.py"], "--factory"),
        (["app.py:client"], "work=False"),
        (["app.py:idle"], "no workflows and no handlers"),
        (["app.py:mark"], "is not an Engine"),
        (["app.py:make", "app.py:idle"], "one engine"),
        (["app.py:make", "--lease", "1ms"], "too short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_ends_the_worker_before_it_creates_a_database(project, args, phrase):
    project.write(WITH_ENGINE)
    project.outlast("worker", *args).assert_refused(2, phrase)
    assert list(project.files()) == ["app.py"]


def test_a_missing_extra_ends_the_worker_with_the_install_command(project):
    project.write(GATED)
    program = "import sys, outlast.cli; sys.modules['psycopg'] = None; outlast.cli.main()"
    url = f"postgresql://me:{SECRET}@127.0.0.1/db"
    done = project.outlast("worker", "app.py", "--url", url, python_args=("-c", program))
    done.assert_refused(2, 'pip install "outlast[postgres]"')


def test_a_worker_waits_for_a_database_that_is_away_but_not_for_one_that_refuses_it(
    project, ask, private_postgres
):
    project.write(GATED)
    project.open_gate()
    with connect(private_postgres.url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE app SUPERUSER LOGIN PASSWORD '{SECRET}'")
    url = f"postgresql://app:{SECRET}@127.0.0.1:{private_postgres.port}/postgres"
    private_postgres.stop()
    worker, given_up = (project.start("worker", "app.py", "--url", url, bufsize=0) for _ in "ab")
    said = read_until(worker, "Waiting for the database") + read_until(given_up, "Waiting")
    given_up.terminate()
    assert finish(given_up).code == 0
    away = ask("list", "--url", url)
    away.assert_refused(3, "Cannot connect")

    private_postgres.start()
    said += read_until(worker, " serves ")
    private_postgres.stop()
    said += read_until(worker, "keep trying")
    private_postgres.start()
    assert project.outlast("start", "job", "--url", url).code == 0
    said += read_until(worker, "ended as completed")

    wrong = project.outlast("worker", "app.py", "--url", url.replace(SECRET, f"{SECRET}x"))
    wrong.assert_refused(3, "password authentication failed")
    with connect(url, autocommit=True) as admin:
        admin.execute("UPDATE outlast_schema SET version = 99")
    newer = project.outlast("worker", "app.py", "--url", url)
    newer.assert_refused(3, "newer Outlast")
    assert SECRET not in said + away.err + wrong.err + newer.err


def test_a_worker_names_its_postgres_database_in_words(project, postgres_url):
    project.write(GATED)
    _, log = serve(project, "app.py", "--url", postgres_url)
    assert 'in the namespace "default" of the schema "' in log
