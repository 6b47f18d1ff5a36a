"""Brings a body to where its journal ends, running no step."""

import asyncio
from collections.abc import Iterable
from itertools import islice

from outlast._model.errors import HistoryError
from outlast._model.journal import Entry, turns_of
from outlast._workflow import faults
from outlast._workflow.body import Body
from outlast._workflow.definition import Definition

_TURNS_PER_SLICE = 500  # between slices, the host loop serves others


async def replay(
    run_id: str, definition: Definition, input_text: str, entries: Iterable[Entry]
) -> Body:
    """The body after its last recorded turn, or a `Fault`. Dispose of it with `close_soon`."""
    try:
        function = await definition.entry_point()
    except Exception as error:
        raise faults.code_error(run_id, definition, error) from error
    body = Body(run_id, definition, function, input_text)
    turns = turns_of(entries)
    host = asyncio.get_running_loop()
    replayed: asyncio.Future[None] = host.create_future()

    def run_slice() -> None:
        if replayed.done():
            return
        try:
            some = list(islice(turns, _TURNS_PER_SLICE))
            for event, recorded in some:
                body.turn(event, recorded)
        except HistoryError as error:
            replayed.set_exception(faults.unreadable(run_id, error))
        except Exception as error:
            replayed.set_exception(error)
        else:
            if len(some) < _TURNS_PER_SLICE:
                replayed.set_result(None)
            else:
                host.call_soon(run_slice)

    host.call_soon(run_slice)
    try:
        await replayed
    except BaseException:
        close_soon(body)
        raise
    return body


def close_soon(body: Body) -> None:
    """Close a body on behalf of a task, inside which the body's own tasks cannot run."""
    asyncio.get_running_loop().call_soon(body.close)
