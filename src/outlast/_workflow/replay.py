"""Brings a body to where its journal ends, running no step."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from outlast._model.errors import HistoryError
from outlast._model.journal import Entry, Event, Issued, turns_of
from outlast._model.references import key_in
from outlast._workflow import faults
from outlast._workflow.body import Body
from outlast._workflow.definition import Definition

_TURNS_PER_SLICE = 500  # between slices, the host loop serves others

Turn: TypeAlias = tuple[Event, Sequence[Issued]]


async def replay(
    run_id: str,
    definition: Definition,
    input_text: str,
    entries: Iterable[Entry],
    fetch: Callable[[str], Awaitable[str]] | None = None,
) -> Body:
    """The body after its last recorded turn, or a `Fault`. Dispose of it with `close_soon`.

    `fetch` gives the payload for a reference. Each is asked for in its turn, and not kept.
    """
    try:
        function = await definition.entry_point()
    except Exception as error:
        raise faults.code_error(run_id, definition, error) from error
    body = Body(run_id, definition, function, input_text)
    turns = turns_of(entries)
    try:
        stop = await _play(body, [], turns)
        while stop is not None:
            event, recorded = stop
            if fetch is not None:
                event = replace(event, value=await fetch(event.value or ""))
            stop = await _play(body, [(event, recorded)], turns)
    except BaseException:
        close_soon(body)
        raise
    return body


def _play(body: Body, first: list[Turn], turns: Iterator[Turn]) -> asyncio.Future[Turn | None]:
    """Up to the next of `turns` that has a reference, which it gives, or else to the end."""
    host = asyncio.get_running_loop()
    played: asyncio.Future[Turn | None] = host.create_future()

    def run_slice() -> None:
        if played.done():
            return
        try:
            if first:
                body.turn(*first.pop())
            for _ in range(_TURNS_PER_SLICE):
                if (turn := next(turns, None)) is None or key_in(turn[0].value) is not None:
                    played.set_result(turn)
                    return
                body.turn(*turn)
        except HistoryError as error:
            played.set_exception(faults.unreadable(body.run_id, error))
        except Exception as error:
            played.set_exception(error)
        else:
            host.call_soon(run_slice)

    host.call_soon(run_slice)
    return played


def close_soon(body: Body) -> None:
    """Close a body on behalf of a task, inside which the body's own tasks cannot run."""
    asyncio.get_running_loop().call_soon(body.close)
