"""What holds for every command: its help, its common options, and how it fails."""

import json
import re
from pathlib import Path

import click
import pytest

from outlast import SyncEngine
from outlast.cli._app import outlast
from outlast.cli._exits import Exit

MANUAL = (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")
COMMON = ["--url", "--namespace", "--blobs", "--json"]
WITHOUT_A_NAMESPACE = ("copy", "lint", "outbox")


def commands_of(group, *path):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands_of(command, *path, name)
        else:
            yield (*path, name), command


COMMANDS = dict(commands_of(outlast))


def options_of(command):
    return [each for each in command.params if isinstance(each, click.Option)]


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_command_keeps_the_conventions(ask, path):
    command, shown = COMMANDS[path], ask(*path, "--help")
    assert (shown.code, shown.err, shown) == (0, "", ask(*path, "-h"))
    assert re.search(
        rf"^  {path[-1]} +{re.escape(command.short_help)}$", ask(*path[:-1], "-h").out, re.M
    )
    assert re.search(rf"`(outbox )?{path[-1]}[ `]", MANUAL)
    assert not re.search(r"x[<>]=|<=x|INTEGER", shown.out)

    options = options_of(command)
    for text in (command.short_help, command.help, *(option.help for option in options)):
        assert re.fullmatch(r"(?s)[A-Z].*\.( +\[default: .*\])?", text.strip())
    for name in (name for option in options for name in option.opts):
        assert re.fullmatch(r"--[a-z]+(-[a-z]+)*", name)
    for parameter in command.params:
        assert not re.search(r"[a-z_]", parameter.make_metavar(click.Context(command)))
    common = ["--url", "--json"] if path[0] in WITHOUT_A_NAMESPACE else COMMON
    assert [option.opts[-1] for option in options][-len(common) :] == common

    refused = ask(*path, "--json", "--no-such-option")
    failure = json.loads(refused.out)
    assert (refused.code, failure["type"], failure["exit_code"]) == (2, "error", 2)
    assert "--no-such-option" in failure["message"]
    assert failure["message"] in refused.err


def test_an_option_takes_the_same_kind_of_value_wherever_it_appears():
    kinds = {}
    for command in COMMANDS.values():
        for option in options_of(command):
            kind = None if option.is_flag else option.make_metavar(click.Context(command))
            kinds.setdefault(option.opts[-1], set()).add(kind)
    # A run has an id, and an outbox's item a position.
    assert {name: each for name, each in kinds.items() if len(each) > 1} == {"--after": {"ID", "N"}}


def test_the_help_and_the_manual_have_every_exit_code(ask):
    epilog = ask("--help").out.partition("Exit codes:")[2]
    rows = re.findall(r"^\| ([\d, ]+) \|", MANUAL.partition("## Exit codes")[2], re.M)
    for text in (epilog, " ".join(rows)):
        assert set(map(int, re.findall(r"\d+", text))) == set(Exit)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("list --url gone.db", 3),
        ("show gone", 2),
        ("cancel ended", 5),
        ("copy --to outlast.db", 3),
        ("outbox list gone.db", 3),
        ("list postgresql://me:s3cr3t@host/db", 2),
    ],
)
def test_with_json_a_failure_takes_the_place_of_the_result(ask, line, code):
    with SyncEngine(work=False) as engine:
        engine.start("job", id="ended").cancel(force=True)
    done = ask(*line.split(), "--json")
    failure = json.loads(done.out)
    assert failure == {"type": "error", "exit_code": code, "message": failure["message"]}
    assert (done.code, done.err.partition("Error: ")[2]) == (code, failure["message"] + "\n")
    assert "s3cr3t" not in done.out


@pytest.mark.parametrize("line", ["run app.py", "worker app.py", "chat app.py:agents --id a"])
def test_with_json_what_a_module_prints_before_it_fails_stays_off_stdout(project, line):
    project.write('print("Loading"); import missing_dependency')
    done = project.outlast(*line.split(), "--json")
    assert "missing_dependency" in json.loads(done.out)["message"]
    assert (done.code, done.err.split()[0]) == (2, "Loading")


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("--url other.db list", "Put --url after the command"),
        ("list --limit 0", "Give a whole number from 1"),
        ("start job --priority high", "Give a whole number"),
        ("start job --delay soon", "Give a number of seconds, or text"),
        ("start job --input order.json", "write @order.json"),
        ("signal order-42 go -", "write @-"),
        ("show 42", 'Did you mean "order-42"?'),
        ("retry Order-42", 'Did you mean "order-42"?'),
        ("export order-42 --namespace eu", 'namespace "eu". Check the id'),
    ],
)
def test_a_slip_is_answered_with_the_way_out(project, ask, line, phrase):
    (project.folder / "order.json").write_text("{}")
    with SyncEngine(work=False) as engine:
        engine.start("job", id="order-42")
    ask(*line.split()).assert_refused(2, phrase)
