"""The part of `Engine` that talks to runs, stops them and repairs them."""

from contextlib import AbstractContextManager
from typing import Any, TypeVar, overload

from outlast._engine import events, messages, repair
from outlast._engine.engine_reading import Reading
from outlast._engine.run import Run
from outlast._engine.waiters import run_not_found
from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_name
from outlast._model.mail import signal_letter
from outlast._model.payloads import encode_event, encode_signal
from outlast._model.refusals import allowing_large
from outlast._model.runs import RawJson, Signal
from outlast.stores.contract import Cancel, Edited, Send, Verdict

In = TypeVar("In")


class Steering(Reading):
    def _encoding(self) -> AbstractContextManager[None]:
        return allowing_large(self._open_session().facilities.settings.blobs is not None)

    @overload
    async def signal(
        self, run_id: str, name: Signal[In], payload: In | RawJson, *, id: str | None = None
    ) -> bool: ...
    @overload
    async def signal(
        self, run_id: str, name: str, payload: object = None, *, id: str | None = None
    ) -> bool: ...
    async def signal(
        self, run_id: str, name: str | Signal[Any], payload: object = None, *, id: str | None = None
    ) -> bool:
        """Send a signal, durably. It is kept until the run waits for it.

        One `id` counts once: False if it had been sent.
        """
        committer = self._open_session().facilities.committer
        signal_id = self._runtime.token() if id is None else check_name(id, "signal id")
        with self._encoding():
            letter = signal_letter(signal_id, *encode_signal(name, payload))
        send = Send(check_name(run_id, "run id"), letter)
        messages.require_sent(run_id, verdict := await committer.write(send))
        return id is None or verdict is not Verdict.DUPLICATE

    async def publish(self, name: str, payload: object = None, *, id: str | None = None) -> bool:
        """Send an event, durably, to every matching wait and every workflow with `on=name`.

        With no taker it is kept for the first. One `id` counts once: False if it had been sent.
        """
        facilities, name = self._open_session().facilities, check_name(name, "event name")
        event_id = self._runtime.token() if id is None else check_name(id, "event id")
        with self._encoding():
            publishing = events.publishing(name, event_id, encode_event(name, payload))
        return await facilities.committer.write(publishing) == Edited(True) or id is None

    async def cancel(self, id: str, *, force: bool = False) -> bool:
        """Ask a run to stop, durably. False if it had ended.

        Its body gets `CancelledError`, which reaches the children that it awaits, and then its
        steps are undone. `force` ends it and those children at once, with no code and no undo.
        """
        committer = self._open_session().facilities.committer
        cancel = Cancel(check_name(id, "run id"), f"cancel:{self._runtime.token()}", bool(force))
        verdict = await committer.write(cancel)
        if verdict is Verdict.NOT_FOUND:
            raise run_not_found(id)
        return verdict is not Verdict.FINISHED

    async def retry(self, id: str, *, accept_args: bool = False) -> Run[Any]:
        """Have a failed, cancelled or dead run go on from before its failure, under the same id.

        Steps that were undone run again, and results that were not are kept. A blocked run is
        tried at once. With `accept_args`, the arguments of recorded steps are no longer compared.
        """
        facilities = self._open_session().facilities
        run = await repair.retry(facilities, check_name(id, "run id"), accept_args=accept_args)
        return Run(self, run.id, self._registry.find(run.workflow, run.version))

    async def fork(self, id: str, *, from_step: int | str, new_id: str | None = None) -> Run[Any]:
        """Start a new run with this one's results up to a step, given by number or by name."""
        facilities = self._open_session().facilities
        if isinstance(from_step, bool) or not isinstance(from_step, int | str):
            raise InvalidOptionError(
                f"from_step is {from_step!r:.60}. Give the number or the name of a step."
            )
        new_id = self._runtime.run_id() if new_id is None else check_name(new_id, "run id")
        source = await repair.fork(facilities, check_name(id, "run id"), from_step, new_id)
        return Run(self, new_id, self._registry.find(source.workflow, source.version))
