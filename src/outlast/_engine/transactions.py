"""One try of `ctx.transaction`, whose result reaches the run as mail in the user's own commit."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from outlast._engine.attempt import Attempt, Owner, Returned
from outlast._engine.facilities import Facilities
from outlast._engine.pauses import LONGEST_PAUSE_S
from outlast._model.errors import StoreError
from outlast._model.journal import Event
from outlast._model.mail import Letter, outcome_letter
from outlast._workflow.calls import StepCall
from outlast._workflow.steps import StepInfo
from outlast.stores.contract import StoredRun, TransactionFailed

_PAUSE_S = LONGEST_PAUSE_S / 10


class TransactionAttempt(Attempt):
    def __init__(
        self,
        owner: Owner,
        facilities: Facilities,
        run: StoredRun,
        call: StepCall,
        info: StepInfo,
        nonce: str,
    ) -> None:
        super().__init__(owner, facilities, run, call, info)
        self._nonce = nonce

    def _call(self, function: Callable[..., Any]) -> Returned | None:
        """With no outcome, the run is given up, and a new epoch finds what its mail holds."""
        facilities, call = self._facilities, self.call
        returned = Returned()

        def work(connection: Any) -> Letter:
            nonlocal returned
            result = function(connection, *call.arguments)
            if function is not call.function and inspect.iscoroutine(result):
                result = asyncio.run(result)  # a test's stub, on this thread as the real one is
            returned = self._encode(result)
            if returned.error is not None:
                raise returned.error
            outcome = Event("result", 0.0, call.n, attempt=call.attempt, value=returned.value)
            return outcome_letter(outcome, self._nonce)

        fence = facilities.namespace, facilities.id, self._run.id, self._run.epoch
        try:
            if facilities.store.transact(*fence, work):
                return returned
        except TransactionFailed as failed:
            return Returned(error=failed.error)
        except StoreError as error:
            facilities.complain("The transaction will be tried again.", error)
            # Or a failure that only transactions meet would spin.
            facilities.runtime.hold_thread(_PAUSE_S)
        self.is_in_doubt = True
        return None
