"""`outlast chat` on a terminal."""

import os
import pty
import re
import select
import signal

import pytest

from outlast import Engine
from outlast.agents import Agents
from tests.cli.test_chat import CHAT, prepare
from tests.support.waiting import PATIENCE_S

YOU = "\x1b[1myou>   \x1b[0m"
QUESTION = "\x1b[1mApprove pay? (y, or n and any reason) \x1b[0m"
CTRL_D = "\x04"
# A program on a terminal cannot be forked ready-made. So it is forked first, and then takes one.
ON_A_TERMINAL = """
import os, sys, outlast.cli
terminal = os.open(sys.argv.pop(1), os.O_RDWR | os.O_NOCTTY)
for stream in range(3):
    os.dup2(terminal, stream)
outlast.cli.main()
"""


class Session:
    def __init__(self, project):
        self._project = project
        self._ours, self._theirs = pty.openpty()
        self._unread = b""

    def start(self):
        self.process = self._project.start(
            os.ttyname(self._theirs),
            *CHAT,
            python_args=("-c", ON_A_TERMINAL),
            env={"TERM": "xterm"},
        )

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def read_to(self, phrase):
        """What appears next, up to that phrase."""
        while phrase.encode() not in self._unread:
            assert select.select([self._ours], [], [], PATIENCE_S)[0], self._unread
            self._unread += os.read(self._ours, 65536)
        before, _, self._unread = self._unread.partition(phrase.encode())
        return before.decode().replace("\r\n", "\n")

    def close(self):
        os.close(self._ours)
        os.close(self._theirs)


@pytest.fixture
def session(project, monkeypatch):
    prepare(project, monkeypatch)
    session = Session(project)
    session.start()
    session.read_to(YOU)
    yield session
    session.close()


def test_an_answer_is_streamed_and_a_broken_one_is_withdrawn(project, session):
    session.type("slow\n")
    assert session.read_to("Half an") == "slow\nagent> "
    project.open_gate()
    assert session.read_to(YOU).splitlines() == [
        "",
        "\x1b[1m[That answer broke off, and is withdrawn.]\x1b[0m",
        "[Trying again in 0s.] The line went dead.",
        "agent> A whole answer.",
    ]

    session.type("bad key\n")
    assert "[No answer: bad_key.]" in session.read_to(YOU)
    session.type(CTRL_D)
    assert session.process.wait() == 0


def test_after_a_kill_the_approval_is_asked_for_again(project, session):
    session.type("pay\n")
    session.read_to(QUESTION)
    session.process.kill()
    session.process.wait()

    session.start()
    assert session.read_to(QUESTION).splitlines() == [
        'Carrying on with agent "a", after 1 turn, the last unfinished.',
        "you>   pay",
        '[call] pay {"euros": 5}',
        '[needs approval] pay {"euros": 5}',
    ]
    session.type("y\n")
    assert session.read_to(YOU) == "y\n[approved]\n[ok] pay: Paid 5.\nagent> Paid 5.\n"
    assert project.marks() == ["paid-5"]

    session.process.send_signal(signal.SIGINT)
    assert session.process.wait() == 130


def test_nothing_but_a_yes_to_the_question_approves(project, session):
    session.type("slow pay\n")
    session.read_to("Half an")
    session.type("y\n")  # before the question
    session.read_to("y\r\n")
    project.open_gate()
    for keys in ("\n", "maybe\n", CTRL_D):
        session.read_to(QUESTION)
        session.type(keys)
    assert session.process.wait() == 4
    assert project.marks() == []


async def test_a_question_that_is_answered_elsewhere_gives_way_to_the_next(project, session):
    session.type("pay twice\n")
    session.read_to(QUESTION)
    session.type("y")  # and no Enter yet
    session.read_to("y")
    async with Engine(work=False) as engine:
        agent = await Agents(engine).get("a")
        await agent.deny((await agent.approvals())[0].id)
    assert '[denied]\n[needs approval] pay {"euros": 7}' in session.read_to(QUESTION)
    session.type("\n")
    session.read_to(QUESTION)
    session.type(CTRL_D)
    assert session.process.wait() == 4
    assert project.marks() == []


def test_a_model_cannot_steer_the_terminal_or_disguise_a_call(session):
    session.type("hostile\n")
    asked = session.read_to(QUESTION)
    assert "\n       Approve nothing? " in asked
    assert asked.endswith('approval] pay {"euros": 9, "memo": "\\u202e\\x9b2J  \\u001b[H"}\n')
    session.type("y\n")
    answered = session.read_to(YOU)
    session.type(CTRL_D)
    session.process.wait()

    session.start()
    recalled = session.read_to(YOU)
    assert "agent> \\x1b[2J" in recalled
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", asked + answered + recalled)
