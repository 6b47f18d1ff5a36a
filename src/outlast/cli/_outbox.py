"""`outlast outbox`: see what an outbox's file holds, send it, and release what is stuck."""

import asyncio
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from outlast._model.durations import format_seconds
from outlast._showing.text import clip, columns, count
from outlast.cli._completion.files import files, gives, targets
from outlast.cli._exits import Exit, Mistake, Stop
from outlast.cli._kinds import Members, Number
from outlast.cli._options import no_database_options
from outlast.cli._outbox_client import client_from
from outlast.cli._streams import Stdout, note
from outlast.outbox import Item, Outbox, Outcome, Report, SqliteOutboxStore, State, SyncOutbox

_file_argument = click.argument("file", metavar="FILE", shell_complete=files())

_DONE = {
    Outcome.RELEASED: "is released. A running sender, or `outlast outbox flush`, sends it.",
    Outcome.DISCARDED: "is discarded. It was never tried, so the server does not have it.",
    Outcome.DISCARDED_MAY_EXIST: "is discarded. It was tried, so it may exist on the server.",
}
_NOT_DONE = {
    Outcome.IN_FLIGHT: "is being sent just now. Try again when that has ended.",
    Outcome.ALREADY_SENT: "has been sent.",
    Outcome.NOT_FOUND: "is no longer there.",
    Outcome.NOT_STUCK: "is not stuck. To send it now, use `outlast outbox flush --force`.",
    Outcome.NEEDS_APPROVAL: "is stuck for its age. Use `outlast outbox approve`.",
    Outcome.NEEDS_RETRY: "is not stuck for its age. Use `outlast outbox retry`.",
}


@click.group(short_help="See, send and release the items of an outbox.")
def outbox() -> None:
    """See, send and release the items of an outbox. Its program may be running meanwhile."""


def _existing(file: str) -> SqliteOutboxStore:
    if "://" in file:
        raise Mistake("An outbox is kept in a local file, not at a URL. Give its path.")
    return SqliteOutboxStore(file, create=False)


@outbox.command("list", short_help="List the items that are not yet sent, oldest first.")
@_file_argument
@click.option(
    "--state",
    "states",
    metavar="STATE",
    multiple=True,
    shell_complete=Members(State, "state").shell_complete,
    help=f"Only items in one of these, with commas between them: {', '.join(State)}.",
)
@click.option(
    "--limit",
    metavar="N",
    type=Number(most=100_000),
    default=50,
    show_default=True,
    help="The most items to list.",
)
@click.option(
    "--after",
    type=Number(0, 10**15, "position"),
    default=0,
    help="Begin after this position, the last of the page before.",
)
@no_database_options
def list_items(file: str, states: tuple[str, ...], limit: int, after: int, as_json: bool) -> None:
    """List the items that are not yet sent, oldest first, with why each is still there."""
    stdout = Stdout(sys.stdout)
    wanted = [_state(name) for given in states for name in given.split(",")]
    with SyncOutbox(_existing(file)) as box:
        found = box.items(wanted or set(State) - {State.SENT}, after=after, limit=limit + 1)
    items = found[:limit]
    if as_json:
        stdout.json([_item_json(item) for item in items])
    elif items:
        heading = ("KEY", "STATE", "WRITTEN (UTC)", "REQUEST", "")
        stdout.lines(columns([heading, *map(_row, items)], stdout.width))
    else:
        note(f'No {"such" if states or after else "unsent"} items in "{file}".')
    if len(found) > limit:
        note(f"There are more. For the next page, add --after {items[-1].position}")


def _state(name: str) -> State:
    try:
        return State(name.strip().lower())
    except ValueError:
        raise Mistake(f'"{name}" is not a state. Give: {", ".join(State)}.') from None


def _row(item: Item) -> tuple[str, ...]:
    target = "/" + item.url.split("/", 3)[-1] if item.relative else item.url
    details = [item.reason or ""]
    if item.state is State.SENT and item.answer is not None:
        details = [f"The server answered {item.answer.status}."]
    elif item.state is State.WAITING and item.reason and item.due_at is not None:
        details.insert(0, f"Next try {_how_soon(item.due_at)}.")
    if item.order_key is not None and item.state is not State.SENT:
        details.insert(0, f'In the line "{item.order_key}".')
    return (
        item.key,
        item.state,
        f"{datetime.fromtimestamp(item.written_at, UTC):%Y-%m-%d %H:%M:%S}",
        f"{item.method} {clip(target, 60)}",
        " ".join(filter(None, details)),
    )


def _how_soon(when: float) -> str:
    seconds = round(when - time.time())
    return f"in {format_seconds(seconds)}" if seconds > 0 else "now"


def _iso(when: float | None) -> str | None:
    return None if when is None else datetime.fromtimestamp(when, UTC).isoformat()


def _item_json(item: Item) -> dict[str, Any]:
    answer = item.answer
    as_they_are = ("key", "position", "state", "method", "url", "order_key", "touched", "tries")
    return {
        **{name: getattr(item, name) for name in as_they_are},
        "attempts": item.attempts,
        "written_at": _iso(item.written_at),
        "next_try_at": _iso(item.due_at) if item.state is State.WAITING else None,
        "needs_approval": item.needs_approval,
        "reason": item.reason,
        "answer": answer
        and {"status": answer.status, "text": answer.text, "truncated": answer.truncated},
    }


@outbox.command(short_help="Try each due item once.")
@_file_argument
@click.option(
    "--client",
    "target",
    metavar="MODULE:NAME",
    shell_complete=targets(gives("Client", "AsyncClient")),
    help="An httpx client with the credentials, or a function that returns one.",
)
@click.option("--force", is_flag=True, help="Also try the items that are in a pause.")
@no_database_options
def flush(file: str, target: str | None, force: bool, as_json: bool) -> None:
    """Try each due item once, oldest first. Exits with 0 only if none is left."""
    store = _existing(file)
    with SyncOutbox(store):  # a wrong path is reported before the user's code runs
        stdout = Stdout(sys.stdout) if target is None else Stdout.reserved()
    client = client_from(target)

    async def flush_async() -> Report:
        try:
            async with Outbox(store, client=client) as box:
                return await box.flush(force=force)
        finally:
            await client.aclose()

    try:
        if hasattr(client, "aclose"):
            report = asyncio.run(flush_async())
        else:
            try:
                with SyncOutbox(store, client=client) as box:
                    report = box.flush(force=force)
            finally:
                client.close()
    except KeyboardInterrupt:
        note("Stopped. Nothing is lost: what was in flight is sent again, under the same key.")
        raise Stop(Exit.INTERRUPTED) from None
    _tell(report, stdout, as_json, has_credentials=target is not None)


def _tell(report: Report, stdout: Stdout, as_json: bool, has_credentials: bool) -> None:
    left = {"waiting": report.waiting, "sending": report.sending, "stuck": report.stuck}
    if as_json:
        next_due_at = _iso(report.next_due_at)
        stdout.json({"sent": report.sent, **left, "next_due_at": next_due_at, "done": report.done})
    elif report.sent or not report.done:
        rest = ", ".join(f"{number:,} {state}" for state, number in left.items() if number)
        stdout.lines([f"Sent {count(report.sent, 'item')}. Left: {rest or 'none'}."])
    if report.done and not report.sent:
        raise Stop(Exit.NOTHING_DONE, "There is nothing to send.")
    if not report.done:
        advice = ["`outlast outbox list` says why."]
        if report.next_due_at is not None:
            advice.append(f"The next is due {_how_soon(report.next_due_at)}.")
        if not has_credentials:
            advice.append("If the server wants credentials, give --client.")
        note(" ".join(advice))
        raise Stop(Exit.FAILED)


def _add_command(name: str, summary: str, which: str, fits: Callable[[Item], bool]) -> None:
    @outbox.command(name, help=summary, short_help=summary)
    @_file_argument
    @click.argument("keys", metavar="[KEY]...", nargs=-1)
    @click.option("--all", "every", is_flag=True, help=f"Every item that {which}.")
    @no_database_options
    def command(file: str, keys: tuple[str, ...], every: bool, as_json: bool) -> None:
        stdout = Stdout(sys.stdout)
        if bool(keys) == every:
            raise Mistake(f"Give either keys, or --all for every item that {which}.")
        with SyncOutbox(_existing(file)) as box:
            for key in keys:
                if box.get(key) is None:
                    raise Mistake(
                        f'"{file}" has no item with the key "{key}". `outlast outbox list` shows '
                        "the keys."
                    )
            chosen = _stuck_keys(box, fits) if every else dict.fromkeys(keys)
            outcomes: dict[str, Outcome] = {key: getattr(box, name)(key) for key in chosen}
        _tell_outcomes(outcomes, stdout, as_json)
        if not outcomes:
            raise Stop(Exit.NOTHING_DONE, f'"{file}" has no item that {which}.')


def _stuck_keys(box: SyncOutbox, fits: Callable[[Item], bool]) -> list[str]:
    keys: list[str] = []
    after = 0
    while page := box.items(State.STUCK, after=after):
        keys += [item.key for item in page if fits(item)]
        after = page[-1].position
    return keys


def _tell_outcomes(outcomes: dict[str, Outcome], stdout: Stdout, as_json: bool) -> None:
    done = [f'"{key}" {_DONE[each]}' for key, each in outcomes.items() if each in _DONE]
    left = [f'"{key}" {_NOT_DONE[each]}' for key, each in outcomes.items() if each not in _DONE]
    if as_json:
        stdout.json([{"key": key, "outcome": each} for key, each in outcomes.items()])
    else:
        stdout.lines(done)
    if left:
        raise Stop(Exit.FAILED if done else Exit.NOTHING_DONE, "\n".join(left))


_add_command(
    "retry",
    "Release stuck items, under the same keys.",
    "is stuck and needs no approval",
    lambda item: not item.needs_approval,
)
_add_command(
    "approve",
    "Release items that are stuck for their age.",
    "needs approval",
    lambda item: item.needs_approval,
)
_add_command("discard", "Give items up for good.", "is stuck", lambda _: True)
