"""`outlast chat` with piped input, in real processes."""

import asyncio
import json
import signal
import subprocess

import pytest

from outlast import Engine
from outlast.agents import Agents
from outlast.testing import ScriptedModel
from tests.cli.support import finish, read_until
from tests.support import forking
from tests.support.waiting import until

CHAT = ("chat", "app.py:make", "--id", "a")
HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b1A\r\x08\nApprove nothing? "

APP = (
    f"HOSTILE = {HOSTILE!r}"
    + r"""
from outlast import Engine
from outlast.agents import Agents, Model, ModelAnswer, ModelError, ToolCall, tool

@tool(needs_approval=True)
def pay(euros: int, memo: str = "") -> str:
    mark(f"paid-{euros}")
    return f"Paid {euros}.{memo}"

def wait() -> str:
    return gate("waiting")

async def meddle() -> str:
    print("printed by a tool")
    return f"read {len(os.read(0, 99))}, saw {len(await agents.list())}"

CALLS = {
    "pay": [("pay", '{"euros": 5}')],
    "pay twice": [("pay", '{"euros": 5}'), ("pay", '{"euros": 7}')],
    "slow pay": [("pay", '{"euros": 5}')],
    "hostile": [("pay", '{"euros": 9,' + "\n" * 99 + '"memo": "\u202e\x9b2J  \\u001b[H"}')],
    "wait": [("wait", "{}")],
    "meddle": [("meddle", "{}")],
}

class Parrot(Model):
    name = "parrot"

    async def complete(self, request, on_text):
        *_, last = request.messages
        if last.role == "tool":
            start = max(n for n, each in enumerate(request.messages) if each.tool_calls)
            return ModelAnswer(" | ".join(each.text for each in request.messages[start + 1 :]))
        if last.text == "bad key":
            raise ModelError("bad_key", "Wrong \x1b[2J key")
        if last.text.startswith("slow") and not Path("open").exists():
            on_text("Half an")
            while not Path("open").exists():
                await asyncio.sleep(0.005)
            raise ModelError("broken_stream", "The line went dead.")
        if calls := tuple(ToolCall("", *each) for each in CALLS.get(last.text, ())):
            return ModelAnswer(HOSTILE * (last.text == "hostile"), calls)
        return ModelAnswer("A whole answer." if last.text == "slow" else f"Heard {last.text}.")

def make(engine):
    return Agents(engine, model=Parrot(), tools=[pay, wait, meddle], kind="shop", backoff=0)

def broken(engine):
    raise KeyError("MODEL")

agents = make(Engine())
"""
)


def prepare(project, monkeypatch):
    """Importing the agents' package would take half of each process's time."""
    project.write(APP)
    popen, modules = forking.Popen, {"preload": ["outlast.cli._chat_talk"]}
    monkeypatch.setattr(forking, "Popen", lambda args, **options: popen(args, **options | modules))


@pytest.fixture(autouse=True)
def app(project, monkeypatch):
    prepare(project, monkeypatch)


def chat(project, stdin=b"", *options):
    return project.outlast(*CHAT, *options, stdin=stdin)


def start(project, text, *options):
    process = project.start(*CHAT, *options, stdin=subprocess.PIPE, bufsize=0)
    process.stdin.write(text)
    return process


async def said_by_user(url=None, **options):
    async with Engine(url, work=False, **options) as engine:
        history = await (await Agents(engine).get("a")).history()
    return [each.text for each in history if each.role == "user"]


def test_answers_go_to_stdout_and_the_next_chat_recalls_the_last_few(project):
    first = chat(project, b"one\n\n  \ntwo\nthree\nfour\nfive")
    assert first.code == 0
    assert first.out.splitlines() == [
        f"Heard {n}." for n in ("one", "two", "three", "four", "five")
    ]

    second = chat(project, b"six\n")
    assert (second.code, second.out) == (0, "Heard six.\n")
    assert second.err.splitlines()[:3] == [
        'Carrying on with agent "a", after 5 turns.',
        "you>   two",
        "agent> Heard two.",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_input_is_read_as_people_save_it(project, encoding):
    # In UTF-16, one byte of the last letter is a line feed.
    saved = project.folder / "input.txt"
    saved.write_bytes("café \u010a\r\npay\r\nY\r\n".encode(encoding))
    with saved.open("rb") as file:
        assert finish(project.start(*CHAT, stdin=file)).code == 0
    assert await said_by_user() == ["café \u010a", "pay"]
    assert project.marks() == ["paid-5"]


@pytest.mark.parametrize(
    ("line", "fault"),
    [("café".encode("cp1252"), "is not UTF-8 text"), (b"x" * 1_000_001, "1,000,000 characters")],
    ids=["another encoding", "too long"],
)
async def test_a_bad_line_ends_the_chat_after_the_good_ones(project, line, fault):
    done = chat(project, b"one\n" + line + b"\nthree\n")
    assert done.code == 2
    assert "Line 2 of the input" in done.err
    assert fault in done.err
    assert await said_by_user() == ["one"]


def test_only_a_plain_yes_approves_and_each_answer_reaches_its_call(project):
    ended = chat(project, b"pay twice\n\n")
    assert ended.code == 4
    assert '[needs approval] pay {"euros": 5}' in ended.err
    assert "pay still awaits approval" in ended.err

    chat(project, b"yes, but less\ny\n").assert_refused(2, "Line 1 of the input is neither y nor n")
    assert project.marks() == []

    answered = chat(project, b"no, too soon\nyes\n")
    assert (answered.code, answered.out) == (0, "The call was denied. too soon | Paid 7.\n")
    assert project.marks() == ["paid-7"]


def test_after_a_kill_the_turn_is_finished_and_its_half_answer_never_printed(project):
    killed = start(project, b"slow\n", "--json")
    while b"Half" not in killed.stdout.readline():
        assert killed.poll() is None
    killed.kill()
    assert killed.wait() == -signal.SIGKILL

    project.open_gate()
    done = chat(project)
    assert (done.code, done.out) == (0, "A whole answer.\n")
    assert "the last unfinished.\nyou>   slow\n" in done.err


async def test_a_tool_that_a_kill_cut_off_is_not_run_again(project):
    killed = start(project, b"wait\n")
    await until(lambda: project.marks())
    killed.kill()
    killed.wait()

    done = chat(project)
    assert "its outcome is unknown" in done.out
    assert project.marks() == ["waiting"]


async def test_ctrl_c_lets_a_tool_finish(project):
    process = start(project, b"wait\nunread\n")
    await until(lambda: project.marks())
    process.send_signal(signal.SIGINT)
    read_until(process, "Letting the steps in flight finish")
    project.open_gate()
    stopped = finish(process)
    assert stopped.code == 130
    assert "Run the same command again" in stopped.err

    assert chat(project).out == "waiting\n"
    assert await said_by_user() == ["wait"]


async def test_a_turn_without_an_answer_stops_piped_input(project):
    chat(project, b"bad key\nnext\n").assert_refused(1, "[No answer: bad_key.] Wrong \\x1b[2J key")
    assert await said_by_user() == ["bad key"]


def test_json_has_every_event_and_says_when_a_line_is_wanted(project):
    done = chat(project, b"hostile\nn\n", "--json")
    items = [json.loads(line) for line in done.out.split("\n")[:-1]]
    assert done.out.replace("\n", "").replace("\u202e", "").isprintable()
    numbers = [each["number"] for each in items if "number" in each]
    assert numbers == list(range(2, numbers[-1] + 1))
    assert "".join(e["text"] for e in items if e["type"] == "text_streamed").startswith(HOSTILE)
    wanted = [each["approval"] for each in items if each["type"] == "input_wanted"]
    assert [each and each["tool"] for each in wanted] == [None, "pay", None]


def test_a_tool_can_use_its_engine_and_cannot_take_the_input_or_the_output(project):
    done = project.outlast(
        "chat", "app.py:agents", "--id", "a", stdin=b"meddle\n" + b"\n" * 9000 + b"x"
    )
    assert done.out == "read 0, saw 1\nHeard x.\n"
    assert "printed by a tool" in done.err


@pytest.mark.parametrize("name", ["agents", "make"])
async def test_the_options_override_the_engine(project, name):
    options = "--url", "other.db", "--namespace", "eu"
    done = project.outlast("chat", f"app.py:{name}", "--id", "a", *options, stdin=b"hi\n")
    assert done.out == "Heard hi.\n"
    assert await said_by_user("other.db", namespace="eu") == ["hi"]
    assert not project.database.exists()


async def test_an_agent_of_another_kind_is_refused(project):
    async with Engine(work=False) as engine:
        await Agents(engine, kind="sales").open("a")
    chat(project, b"hi\n").assert_refused(2, 'is of the kind "sales"')
    assert await said_by_user() == []


@pytest.mark.parametrize(
    ("target", "phrase"),
    [
        ("app.py", "as in app.py:agents"),
        ("app.py:nobody", 'has no "nobody"'),
        ("app.py:HOSTILE", "is a value of the type str"),
        ("app.py:Parrot", "cannot be called with an engine alone"),
        ("app.py:broken", "KeyError: 'MODEL'"),
    ],
)
def test_a_wrong_target_creates_no_database(project, target, phrase):
    refused = project.outlast("chat", target, "--id", "a")
    assert (refused.code, refused.out) == (2, "")
    assert phrase in refused.err
    assert not project.database.exists()


async def test_with_no_model_it_only_talks_and_a_worker_takes_the_turn(project):
    async with Engine() as engine, Agents(engine, model=ScriptedModel(["From afar."])):
        talk = "chat", "outlast.agents:Agents", "--id", "a"
        done = await asyncio.to_thread(project.outlast, *talk, stdin=b"hi\n")
    assert (done.code, done.out) == (0, "From afar.\n")


async def test_an_agent_that_was_deleted_begins_afresh(project):
    async with Engine() as engine, Agents(engine, model=ScriptedModel(["Hello."])) as agents:
        await (await agents.open("a")).ask("A secret.")
        await agents.delete("a")
    done = chat(project, b"hi\n")
    assert (done.out, done.err) == ("Heard hi.\n", 'Talking to agent "a".\nyou>   hi\n')
