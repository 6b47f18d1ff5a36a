"""What a body hears and says: signals, events, its state and its stream."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from outlast._model.codec import UNTYPED, Codec
from outlast._model.errors import InvalidOptionError, SerializationError, WorkflowCodeError
from outlast._model.fingerprint import fingerprint
from outlast._model.journal import Event
from outlast._model.limits import check_name
from outlast._model.payloads import encode_event, encode_signal
from outlast._model.runs import Signal
from outlast._workflow import faults
from outlast._workflow.calls import Call, ChildCall, EventWait, StepCall
from outlast._workflow.sites import Site
from outlast._workflow.steps import ONE_TRY

if TYPE_CHECKING:
    from outlast._workflow.body import Body

_MAX_MATCH_CHARS = 10_000

logger = logging.getLogger("outlast")


@dataclass(slots=True)
class Requests:
    """What one turn wants written beside its entries."""

    children: list[ChildCall] = field(default_factory=list)
    # In order: a wait, whether it opens or closes, and the id of any event that it used up.
    waits: list[tuple[EventWait, bool, str | None]] = field(default_factory=list)
    state: dict[str, str] = field(default_factory=dict)
    emitted: list[str] = field(default_factory=list)


def signal_call(
    site: Site | None, run_id: str, signal: str | Signal[Any], payload: object
) -> StepCall:
    name, text = encode_signal(signal, payload)
    run_id = check_name(run_id, "run id")
    return StepCall(
        "send",
        site=site,
        args=fingerprint({"run_id": run_id, "payload": payload}),
        name=name,
        codec=UNTYPED,
        policy=ONE_TRY,
        arguments=(run_id,),
        input=text,
    )


def publish_call(site: Site | None, name: str, payload: object) -> StepCall:
    name = check_name(name, "event name")
    return StepCall(
        "publish",
        site=site,
        args=fingerprint({"payload": payload}),
        name=name,
        codec=UNTYPED,
        policy=ONE_TRY,
        input=encode_event(name, payload),
    )


def event_wait(site: Site | None, name: str, match: object) -> EventWait:
    name, text = check_name(name, "event name"), "{}"
    if match is not None:
        what = f'The match of the wait for "{name}"'
        if not isinstance(match, dict) or not all(type(key) is str for key in match):
            raise WorkflowCodeError(
                f"{what} is {match!r:.60}. Give the fields that the payload must have, as in "
                'match={"order_id": 42}. Whoever publishes does the matching, so it cannot be code.'
            )
        if len(text := encode_event(name, match)) > _MAX_MATCH_CHARS:
            raise InvalidOptionError(f"{what} is too large. Match on an id.")
    args = fingerprint({"match": match}) if match else None
    return EventWait("event_wait", name, site, args, match=text)


async def receive_signal(body: "Body", call: Call, codec: Codec) -> Any:
    await body.issue(call)
    body.signals.enter(call)
    try:
        while True:
            while (taken := body.signals.take(call.name)) is not None:
                if payload := _read(body, call, *taken, codec):
                    return payload[0]
            await _next_news(body, call, "signal")
    finally:
        body.calls.close(call)
        body.signals.leave(call)


async def receive_event(body: "Body", call: EventWait, codec: Codec) -> Any:
    await body.issue(call)
    try:
        while True:
            event, used = None, None
            body.requests.waits.append((call, True, None))
            try:
                event = await _next_news(body, call, "event")
                used = (event.data or {}).get("id")
            finally:
                body.requests.waits.append((call, False, used))
                if body.carryover is not None:
                    body.carryover.close_wait(call, was_fed=event is not None)
            if payload := _read(body, call, event, body.turn_index, codec):
                return payload[0]
            if body.carryover is not None:
                body.carryover.reject()
    finally:
        body.calls.close(call)


async def _next_news(body: "Body", call: Call, what: str) -> Any:
    call.future = asyncio.Future(loop=body.loop)
    try:
        if news := await call.future:
            return news
        raise TimeoutError(f'The {what} "{call.name}" did not come in time.')
    except (TimeoutError, asyncio.CancelledError) as error:
        body.closing.note(error, delivered=True)
        raise


def _read(body: "Body", call: Call, event: Event, came_in: int, codec: Codec) -> tuple[Any] | None:
    """None for a payload that does not fit, which is recorded as rejected."""
    name = call.name or ""
    if body.marked("rejected", name, came_in):
        return None
    try:
        return (codec.decode(event.value or "null"),)
    except SerializationError as cause:
        if body.is_replaying:
            what = f'The {event.kind} "{name}"'
            body.block(faults.undecodable(body.run_id, body.definition, call.site, what, cause))
        else:
            body.mark("rejected", name, came_in, str(cause))
            kind = "a signal" if event.kind == "signal" else "an event"
            logger.warning(
                'Run "%s" rejected %s "%s": %s',
                body.run_id,
                kind,
                name,
                cause,
                extra={"run_id": body.run_id},
            )
        return None
