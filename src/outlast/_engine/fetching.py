"""Reads payloads back from the blob store, and checks them against their hashes."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from outlast._engine import threads
from outlast._engine.pauses import next_pause_s
from outlast._model.errors import BlobError, EngineClosedError, OutlastError, StoreUnavailableError
from outlast._model.history import RunHistory
from outlast._model.journal import Entry, Event
from outlast._model.references import hash_in, key_in
from outlast._model.refusals import one_line
from outlast._workflow import faults
from outlast.stores.contract import StoredRun

if TYPE_CHECKING:
    from outlast._engine.facilities import Facilities

T = TypeVar("T")
E = TypeVar("E", bound=Entry)

_THREADS = 2
_RESTORE = "Restore it, or give the engine the blob store that it was written to."


def to_bytes(payload: str) -> bytes:
    return payload.encode(errors="surrogatepass")


def hash_of(payload: str) -> str:
    return hashlib.sha256(to_bytes(payload)).hexdigest()


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, OutlastError) else f"{one_line(error)}."


class Fetcher:
    """Whatever is no reference comes back as it is, at once."""

    def __init__(self, facilities: "Facilities") -> None:
        self._facilities = facilities
        self._store = facilities.settings.blobs
        self._threads = facilities.runtime.threads("outlast-blob", _THREADS)

    def close(self) -> None:
        self._threads.close()

    async def off_the_loop(self, work: Callable[[], T]) -> T:
        return await threads.call(self._threads, work)

    async def payload(self, run_id: str | None, stored: str) -> str:
        """Raises `BlobError`, or `StoreUnavailableError` if it is worth trying again at once."""
        if (key := key_in(stored)) is None:
            return stored
        who = "It" if run_id is None else f'Run "{run_id}"'
        needs = f'{who} needs the blob "{key}"'
        if self._store is None:
            raise BlobError(
                f"{needs}, and this engine has no blob store. Give it the one that the run was "
                "written with, as Engine(blobs=...) or --blobs."
            )
        try:
            found = await self._store.read(key)
            data = None if found is None else memoryview(found)  # a user's store may give anything
        except Exception as error:
            kind = StoreUnavailableError if isinstance(error, StoreUnavailableError) else BlobError
            raise kind(f"{needs}, which cannot be read: {cause_of(error)}") from error
        if data is None:
            raise BlobError(f"{needs}, which is missing from the blob store. {_RESTORE}")
        if (text := await self.off_the_loop(partial(_checked, data, key))) is None:
            raise BlobError(f"{needs}, which is damaged: its hash does not match. {_RESTORE}")
        return text

    async def patiently(self, run_id: str, stored: str) -> str:
        """Outwait a blob store that is away."""
        pause_s = 0.0
        while not self._facilities.committer.is_closed:
            try:
                return await self.payload(run_id, stored)
            except StoreUnavailableError as error:
                self._facilities.complain("The engine will keep trying to read.", error)
            await asyncio.sleep(pause_s := next_pause_s(pause_s))
        raise EngineClosedError(f'The engine closed while reading run "{run_id}". The run is kept.')

    async def for_body(self, run_id: str, stored: str) -> str:
        try:
            return await self.patiently(run_id, stored)
        except BlobError as error:
            raise faults.lacks_blob(error) from None

    async def with_output(self, run: StoredRun, *, patient: bool = True) -> StoredRun:
        if run.result is None or key_in(run.result) is None:
            return run
        fetch = self.patiently if patient else self.payload
        return replace(run, result=await fetch(run.id, run.result))

    async def with_input_like(self, run: StoredRun, given: str) -> StoredRun:
        """For comparing its input with another. The same text is known by its hash alone."""
        if run.input is None or (key := key_in(run.input)) is None:
            return run
        is_same = await self.off_the_loop(partial(hash_of, given)) == hash_in(key)
        return replace(run, input=given if is_same else await self.payload(run.id, run.input))

    async def history(self, history: RunHistory) -> RunHistory:
        known: dict[str, str] = {}

        async def whole(stored: str) -> str:
            if key_in(stored) is None:
                return stored
            if stored not in known:
                known[stored] = await self.payload(history.run_id, stored)
            return known[stored]

        async def filled(entry: E) -> E:
            if isinstance(entry, Event) and entry.value is not None:
                entry.value = await whole(entry.value)
            return entry

        return replace(
            history,
            _input=await whole(history._input),
            _result=history._result and await whole(history._result),
            _journal=tuple([await filled(entry) for entry in history._journal]),
            _mail=tuple([await filled(event) for event in history._mail]),
        )


def _checked(data: memoryview, key: str) -> str | None:
    is_whole = hashlib.sha256(data).hexdigest() == hash_in(key)
    return str(data, "utf-8", "surrogatepass") if is_whole else None


class Prefetch:
    """Fetches one payload at a time for a driver, which cannot await."""

    def __init__(self, facilities: "Facilities", run_id: str, on_done: Callable[[], None]) -> None:
        self._facilities = facilities
        self._run_id = run_id
        self.on_done = on_done
        self.is_under_way = False  # for as long as `on_done` is still to be called
        self._stored: str | None = None
        self._task: asyncio.Task[str] | None = None

    def take(self, stored: str) -> str | None:
        """None until `on_done` has been called. A blob that cannot be had raises a `Fault`."""
        if key_in(stored) is None:
            return stored
        if self._task is None or stored != self._stored:
            self.cancel()
            fetch = self._facilities.fetcher.for_body(self._run_id, stored)
            self._stored, self._task = stored, self._facilities.loop.create_task(fetch)
            self._task.add_done_callback(self._done)
            self.is_under_way = True
        if self.is_under_way:
            return None
        task, self._task = self._task, None
        return task.result()

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task, self.is_under_way = None, False

    def _done(self, task: asyncio.Task[str]) -> None:
        if not task.cancelled():
            task.exception()  # or asyncio would report one that nobody takes
        if task is self._task:
            self.is_under_way = False
            if task.cancelled():  # as by a closing loop; the next `take` begins again
                self._task = None
            self.on_done()
