"""Takes a write's large payloads to the blob store before the committer gets it.

The write is set aside meanwhile, so that it holds up no batch. Its writer sees one slow commit.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from outlast._engine.committer import Writer
from outlast._engine.fetching import cause_of, hash_of, to_bytes
from outlast._engine.packing import Packer, may_be_bulky
from outlast._model.errors import (
    BlobError,
    CommitUnknownError,
    OutlastError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast._model.references import BlobSweptError, key_for, reference_to
from outlast.blobs.contract import BlobStore
from outlast.stores import holds
from outlast.stores.contract import Outcome, Verdict, Write

if TYPE_CHECKING:
    from outlast._engine.facilities import Facilities

T = TypeVar("T")

_INTENT_S = 3600.0  # a writer that takes longer to name a blob may have to write it again
_CALLS_AT_ONCE = 8
_TWINS_LOOKED_AT = 16


@dataclass(slots=True)
class _Load:
    packed: Write | None = None  # once its blobs are written
    keys: dict[str, str] = field(default_factory=dict)  # by hash
    written: list[str] = field(default_factory=list)  # the keys that are new


class Porter:
    def __init__(self, facilities: "Facilities", store: BlobStore) -> None:
        self._facilities = facilities
        self._store = store
        self._threshold = facilities.settings.blob_threshold
        self._loads: dict[Writer, _Load] = {}
        # By hash, a key whose write failed, and its deadline: an outage costs no record per try.
        self._spare: dict[str, tuple[str, float]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._loads)

    def pack(self, writer: Writer, write: Write | None) -> Write | None:
        """What to commit now. A writer gives the same write until it is told the outcome."""
        if (load := self._loads.get(writer)) is None:
            if write is None or not may_be_bulky(write, self._threshold):
                return write
            load = self._loads[writer] = _Load()
            stowing = self._facilities.spawn(self._stow(write, load))
            stowing.add_done_callback(partial(self._stowed, writer))
        elif write is None and load.packed is not None:  # its caller has given up
            self._withdraw(self._loads.pop(writer))
            return None
        return load.packed

    def stands(self, writer: Writer, outcome: Outcome | StoreError) -> bool:
        """False if the sweep was quicker. The write then begins again, under new keys."""
        if (load := self._loads.pop(writer, None)) is None:
            return True
        committer = self._facilities.committer
        committer.enqueue(writer)  # it may have asked in vain meanwhile
        if outcome is not Verdict.APPLIED and not isinstance(outcome, CommitUnknownError):
            self._withdraw(load)
        was_swept = isinstance(outcome, BlobSweptError) and not committer.is_closed
        return not (was_swept and any(key in str(outcome) for key in load.keys.values()))

    def _stowed(self, writer: Writer, stowing: asyncio.Task[Write]) -> None:
        committer = self._facilities.committer
        error = None if stowing.cancelled() else stowing.exception()
        if stowing.cancelled() or committer.is_closed:
            error = StoreUnavailableError("The engine has closed.")
        if error is None:
            self._loads[writer].packed = stowing.result()
            committer.enqueue(writer)
            return
        del self._loads[writer]
        committer.flush_soon()
        # Never a refusal, which would count against a step's outcome.
        kind = StoreFullError if isinstance(error, StoreFullError) else StoreUnavailableError
        writer.written(kind(f"A large payload cannot be stored: {cause_of(error)}"))

    async def _stow(self, write: Write, load: _Load) -> Write:
        off_the_loop, keys = self._facilities.fetcher.off_the_loop, load.keys
        hashes: dict[str, str] = {}  # by payload

        def note(payload: str) -> str:
            if payload not in hashes:
                hashes[payload] = hash_of(payload)
            return payload

        await off_the_loop(partial(Packer(self._threshold, note).pack, write))
        if not hashes:
            return write
        payloads = {sha256: payload for payload, sha256 in hashes.items()}
        await for_each(partial(self._find_twin, keys), payloads)
        if new := {sha256: each for sha256, each in payloads.items() if sha256 not in keys}:
            await self._write(new, load)
        packer = Packer(self._threshold, lambda payload: reference_to(keys[hashes[payload]]))
        return await off_the_loop(partial(packer.pack, write))

    async def _find_twin(self, keys: dict[str, str], sha256: str) -> None:
        """A blob with the same content will do, if it can still be read."""
        read = self._facilities.read_notes
        found = await read(holds.TOPIC, *holds.with_hash(sha256), _TWINS_LOOKED_AT)
        for key in holds.held_among(found):
            with contextlib.suppress(BlobError):
                await self._facilities.fetcher.payload(None, reference_to(key))
                keys[sha256] = key
                return

    async def _write(self, payloads: dict[str, str], load: _Load) -> None:
        facilities, intents = self._facilities, await self._intend(list(payloads))

        async def write(sha256: str) -> None:
            data = await facilities.fetcher.off_the_loop(partial(to_bytes, payloads[sha256]))
            await self._store.write(intents[sha256][0], data)

        try:
            await for_each(write, payloads)
        except Exception:
            self._spare.update(intents)
            raise
        load.written = [key for key, _ in intents.values()]
        load.keys.update(zip(intents, load.written, strict=True))

    async def _intend(self, hashes: Sequence[str]) -> dict[str, tuple[str, float]]:
        facilities, now = self._facilities, self._facilities.now()
        spare = self._spare = {h: each for h, each in self._spare.items() if each[1] > now}
        intents = {sha256: spare.pop(sha256) for sha256 in hashes if sha256 in spare}
        until, token = now + _INTENT_S, facilities.runtime.token
        if new := {h: key_for(h, token()) for h in hashes if h not in intents}:
            keys = list(new.values())
            await facilities.edit(
                lambda desk: holds.intend(desk.notes, keys, desk.now, until), holds.TOPIC
            )
        return intents | {sha256: (key, until) for sha256, key in new.items()}

    def _withdraw(self, load: _Load) -> None:
        async def withdraw() -> None:
            with contextlib.suppress(OutlastError):  # the intent runs out in any case
                await self._facilities.edit(
                    lambda desk: holds.withdraw(desk.notes, load.written, desk.now), holds.TOPIC
                )

        if load.written:
            self._facilities.spawn(withdraw())


async def for_each(call: Callable[[T], Awaitable[None]], items: Iterable[T]) -> None:
    """A few at a time. When one fails, none is left running."""
    rest = iter(items)
    while some := list(islice(rest, _CALLS_AT_ONCE)):
        for error in await asyncio.gather(*map(call, some), return_exceptions=True):
            if error is not None:
                raise error
