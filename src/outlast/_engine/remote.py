"""An engine's side of remote steps: offering tasks, and turning replies into mail."""

import logging
from collections.abc import Callable

from outlast._engine.facilities import Facilities
from outlast._model.journal import Event, EventKind
from outlast._model.mail import outcome_letter
from outlast.stores.contract import Send
from outlast.transports.contract import RemoteReply, RemoteTask

logger = logging.getLogger("outlast")


async def offer(facilities: Facilities, task: RemoteTask) -> None:
    try:
        await facilities.transport.dispatch(task)
    except Exception as error:
        logger.warning('Will offer remote step "%s" again later: %s', task.name, error)


async def withdraw(facilities: Facilities, task: RemoteTask) -> None:
    """The task has an outcome that did not come from a handler, so none need begin it."""
    try:
        await facilities.transport.withdraw(task)
    except Exception as error:
        logger.warning('Could not withdraw remote step "%s": %s', task.name, error)


def take_replies(facilities: Facilities) -> Callable[[], None]:
    """Returns how to stop."""

    async def take(reply: RemoteReply) -> None:
        task = reply.task
        kind: EventKind = "result" if reply.failure is None else "failure"
        outcome = Event(
            kind, 0.0, task.number, attempt=task.attempt, data=reply.failure, value=reply.value
        )
        letter = outcome_letter(outcome, task.nonce)
        await facilities.committer.write(Send(task.run_id, letter))

    return facilities.transport.subscribe(facilities.namespace, take)
