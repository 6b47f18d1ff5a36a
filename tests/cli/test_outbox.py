"""`outlast outbox`."""

import json
import sqlite3
import time
from contextlib import closing

import httpx
import pytest

from outlast.outbox import SyncOutbox
from tests.outbox.support import DAY, Server, key_of

FILE = "outbox.db"
COMMANDS = [["list"], ["flush"], ["retry", "--all"], ["approve", "--all"], ["discard", "k"]]


def answer(request):
    status = {"bad": 422, "flaky": 503}.get(key_of(request), 201)
    return httpx.Response(status, text="no \x1b[2J\x9b title")


@pytest.fixture
def filled(project):
    """An item that is too old, one sent, one stuck, one in a pause and one never tried."""
    client = Server(answer).client(httpx.Client)
    with SyncOutbox(FILE, client=client, clock=lambda: time.time() - 26 * DAY) as outbox:
        outbox.write("POST", "/notes", key="old")
    with SyncOutbox(FILE, client=client, backoff="5m") as outbox:
        for key in ("good", "bad", "flaky"):
            outbox.write("POST", "/notes", key=key)
        outbox.flush()
        outbox.write("POST", "/notes", key="fresh")


@pytest.fixture
def server(monkeypatch):
    """It stands behind the plain client."""
    server = Server()
    monkeypatch.setattr("httpx._client.AsyncHTTPTransport", lambda **_: httpx.MockTransport(server))
    monkeypatch.setattr("httpx._client.get_environment_proxies", dict)
    return server


def states(ask):
    return {each["key"]: each["state"] for each in ask("outbox", "list", FILE, "--json").json}


def test_list_shows_what_is_unsent_and_why_with_no_control_characters(filled, ask):
    listed = ask("outbox", "list", FILE)
    _, old, bad, flaky, fresh = listed.out.splitlines()
    assert "needs approval" in old
    assert bad.endswith(r"POST /v1/notes  The server answered 422: no \x1b[2J\x9b title")
    assert "Next try in" in flaky
    assert fresh.split()[:2] == ["fresh", "waiting"]
    as_json = ask("outbox", "list", FILE, "--state", "sent", "--json")
    assert [each["answer"]["text"] for each in as_json.json] == ["no \x1b[2J\x9b title"]
    assert not set(listed.out + as_json.out) & {"\x1b", "\x9b"}


def test_list_comes_in_pages(filled, ask):
    first = ask("outbox", "list", FILE, "--limit", "2")
    rest = ask("outbox", "list", FILE, "--json", *first.err.split()[-2:])
    assert [each["key"] for each in rest.json] == ["flaky", "fresh"]


def test_flush_succeeds_only_when_nothing_is_left(filled, server, ask):
    partly = ask("outbox", "flush", FILE)
    assert (partly.code, partly.out) == (1, "Sent 1 item. Left: 1 waiting, 2 stuck.\n")
    assert "outlast outbox list" in partly.err
    assert ask("outbox", "retry", FILE, "--all", "--json").json == [
        {"key": "bad", "outcome": "released"}
    ]
    assert ask("outbox", "approve", FILE, "old").code == 0
    report = ask("outbox", "flush", FILE, "--force", "--json").json
    assert (report["sent"], report["done"]) == (3, True)
    assert sorted(server.keys) == ["bad", "flaky", "fresh", "old"]
    ask("outbox", "flush", FILE).assert_refused(5, "nothing to send")


def test_flush_takes_the_users_client(filled, project):
    project.write("""
        import httpx
        print("importing")

        def answer(request):
            mark(request.headers["authorization"])
            return httpx.Response(201)

        def client():
            return httpx.Client(
                transport=httpx.MockTransport(answer), headers={"Authorization": "secret"}
            )
    """)
    done = project.outlast("outbox", "flush", FILE, "--client", "app.py:client", "--json")
    assert (done.code, json.loads(done.out)["sent"], project.marks()) == (1, 1, ["secret"])


def test_discard_says_whether_the_server_may_have_the_item(filled, ask):
    done = ask("outbox", "discard", FILE, "bad", "fresh", "good")
    bad, fresh = done.out.splitlines()
    assert "may exist on the server" in bad
    assert "never tried" in fresh
    assert (done.code, done.err) == (1, 'Error: "good" has been sent.\n')
    assert ask("outbox", "discard", FILE, "--all").code == 0
    assert states(ask) == {"flaky": "waiting"}


def test_a_command_that_does_nothing_says_why(filled, ask):
    before = states(ask)
    for command, *rest, code, phrase in (
        ("retry", "old", 5, "outbox approve"),
        ("retry", "flaky", 5, "not stuck"),
        ("approve", "bad", 5, "outbox retry"),
        ("discard", "bad", "typo", 2, 'no item with the key "typo"'),
        ("discard", 2, "--all"),
        ("discard", "bad", "--all", 2, "either"),
        ("discard", "\x1b", 2, "control characters"),
        ("list", "--state", "lost", 2, "not a state"),
        ("list", "--after", "9" * 30, 2, "position"),
    ):
        ask("outbox", command, FILE, *rest).assert_refused(code, phrase)
    assert states(ask) == before
    ask("outbox", "approve", FILE, "--all")
    ask("outbox", "approve", FILE, "--all").assert_refused(5, "no item that needs approval")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_no_command_creates_or_changes_a_file_that_is_not_an_outbox(project, ask, command):
    with closing(sqlite3.connect("other.db")) as db:
        db.execute("CREATE TABLE notes (text)")
    (project.folder / "empty").touch()
    before = project.files()
    for file in ("missing.db", "other.db", "empty", "."):
        ask("outbox", command[0], file, *command[1:]).assert_refused(3, "outbox", f'"{file}"')
    assert project.files() == before


def test_only_flush_needs_httpx(filled, project):
    program = """
import sys
sys.modules["httpx"] = None
from outlast.cli import main
for command in (["list"], ["retry", "--all"], ["approve", "old"], ["discard", "bad"], ["flush"]):
    try:
        main(["outbox", command[0], "outbox.db", *command[1:]])
    except SystemExit as exited:
        print("exit", int(exited.code))
"""
    done = project.outlast(python_args=("-c", program))
    codes = [line for line in done.out.splitlines() if line.startswith("exit")]
    assert codes == ["exit 0"] * 4 + ["exit 2"]
    assert 'pip install "outlast[http]"' in done.err
