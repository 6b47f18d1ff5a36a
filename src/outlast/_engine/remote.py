"""A run's side of remote steps: entering tasks in the ledger."""

import asyncio
from dataclasses import replace

from outlast._engine.facilities import Facilities
from outlast._engine.packing import parcel
from outlast._engine.pauses import next_pause_s
from outlast._model.errors import (
    CommitUnknownError,
    OutlastError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast.stores.contract import Edit, Edited, Outcome
from outlast.transports import ledger
from outlast.transports.tasks import RemoteTask


async def offer(facilities: Facilities, task: RemoteTask) -> None:
    offering = parcel(lambda input: ledger.offering(replace(task, input=input)), task.input)
    try:
        if await write_patiently(facilities, offering) == Edited(True):
            facilities.on_offer(task)
    except OutlastError as error:
        facilities.complain("A remote step will be offered again later.", error)


async def write_patiently(facilities: Facilities, edit: Edit) -> Outcome:
    """Outwait a store that is away or full, as a run's own writes do."""
    pause_s = 0.0
    while True:
        try:
            return await facilities.committer.write(edit)
        except (CommitUnknownError, StoreFullError, StoreUnavailableError) as error:
            facilities.complain("The worker will keep trying to write.", error)
        await asyncio.sleep(pause_s := next_pause_s(pause_s))
