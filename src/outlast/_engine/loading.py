"""Brings a claimed run's body to where its journal ends."""

import asyncio
from functools import partial

from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._model.codec import STORED_VALUE
from outlast._model.errors import InvalidInputError, SerializationError, StoreUnavailableError
from outlast._model.journal import Event, from_pages
from outlast._model.references import key_in
from outlast._workflow.body import Body
from outlast._workflow.calls import StepCall
from outlast._workflow.definition import Definition
from outlast._workflow.replay import replay
from outlast.stores.contract import LoadedRun, StoredRun


async def load(
    facilities: Facilities, run: StoredRun, definition: Definition
) -> tuple[Body, int] | None:
    """The body and the number of its journal's pages, or None if the run has changed hands."""
    pages: list[str] = []
    if run.has_journal:
        loaded = await _read(facilities, run.id)
        if loaded is None or loaded.run.epoch != run.epoch:
            return None
        pages = loaded.pages
    fetch, input_text = partial(facilities.fetcher.for_body, run.id), run.input or ""
    # A run that has continued as new has its input in its journal.
    if key_in(input_text) and not any(e.kind == "continued" for e in from_pages(pages[:1])):
        input_text = await fetch(input_text)
    return await replay(run.id, definition, input_text, from_pages(pages), fetch), len(pages)


async def _read(facilities: Facilities, run_id: str) -> LoadedRun | None:
    # Giving the run back would only have it claimed again at once.
    pause_s = 0.0
    while True:
        try:
            return await facilities.ask(lambda: facilities.store.load(facilities.namespace, run_id))
        except StoreUnavailableError:
            pause_s = next_pause_s(pause_s)
        await asyncio.sleep(pause_s)


def check_input(run: StoredRun, definition: Definition) -> None:
    """Whoever started the run by name alone had no annotation to check against."""
    name, text = definition.name, run.input or ""
    if definition.input_parameter is None and text != "null":
        raise InvalidInputError(f'Workflow "{name}" takes no input. Start it without one.')
    try:
        definition.decode_input(text)
    except SerializationError as cause:
        problem = str(cause).removeprefix(STORED_VALUE).lstrip()
        raise InvalidInputError(f'The input of workflow "{name}" {problem}') from None


def note_steps_in_doubt(body: Body, run: StoredRun, now: float) -> Event | None:
    """A run is suspended only while none of its local steps has begun.

    One that must first wait for a limit would be suspended and forget. It gets an event to record.
    """
    to_record = []
    for call in body.calls.by_number.values():
        if isinstance(call, StepCall):
            in_pause = call.until is not None and call.until > now
            was_idle = (run.was_suspended or in_pause) and not call.is_in_doubt
            call.may_have_begun = call.kind == "remote_step" or not was_idle
            is_limited = call.limit is not None or body.definition.concurrency is not None
            if is_limited and call.undo is not None and not (was_idle or call.is_in_doubt):
                to_record.append(call.n)
    return Event("doubt", now, data={"steps": to_record}) if to_record else None
