"""A run's side of remote steps: entering tasks in the ledger, and taking them out."""

import asyncio
import logging

from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._model.errors import (
    CommitUnknownError,
    OutlastError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast.stores.contract import Edited
from outlast.transports import ledger
from outlast.transports.contract import RemoteTask

logger = logging.getLogger("outlast")


async def offer(facilities: Facilities, task: RemoteTask) -> None:
    """It outwaits a store that is away, as the run's own writes do."""
    pause_s = 0.0
    while True:
        try:
            if await facilities.committer.write(ledger.offering(task)) == Edited(True):
                facilities.on_offer(task)
            return
        except (CommitUnknownError, StoreFullError, StoreUnavailableError):
            await asyncio.sleep(pause_s := next_pause_s(pause_s))
        except OutlastError as error:
            logger.warning('Will offer remote step "%s" again later: %s', task.name, error)
            return


async def withdraw(facilities: Facilities, task: RemoteTask) -> None:
    """The task has an outcome that did not come from a handler, so none need begin it."""
    try:
        await facilities.committer.write(ledger.withdrawing(task))
    except OutlastError as error:
        logger.warning('Could not withdraw remote step "%s": %s', task.name, error)
