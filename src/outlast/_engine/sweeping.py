"""Deletes the blobs that nothing holds."""

from collections.abc import Callable

from outlast._engine.facilities import Facilities
from outlast._engine.porter import for_each
from outlast.blobs.contract import BlobStore
from outlast.stores import holds

_EVERY_S = 30.0
_BLOBS_PER_BATCH = 100
_CONSEQUENCE = "Blobs that nothing needs are kept for now."


class Sweeper:
    next_at: float | None = None  # no run waits for it

    def __init__(
        self, facilities: Facilities, store: BlobStore, is_stopping: Callable[[], bool]
    ) -> None:
        self._facilities = facilities
        self._store = store
        self._is_stopping = is_stopping
        self._look_at = float("-inf")
        self._is_at_work = False

    def look(self) -> None:
        if not self._is_at_work and self._is_due():
            self._is_at_work = True
            self._facilities.spawn(self._work())

    def hurry(self) -> None:
        self._look_at = float("-inf")
        self.look()

    def close(self) -> None:
        """What it had begun comes due again."""

    def _is_due(self) -> bool:
        return self._facilities.now() >= self._look_at and not self._is_stopping()

    async def _work(self) -> None:
        facilities = self._facilities
        try:
            while self._is_due():
                self._look_at = facilities.now() + _EVERY_S
                if await facilities.read_notes(holds.TOPIC, *holds.due_by(facilities.now()), 1):
                    await self._sweep_some()
                    self._look_at = float("-inf")
        except Exception as error:
            facilities.complain(_CONSEQUENCE, error)
        finally:
            self._is_at_work = False

    async def _sweep_some(self) -> None:
        facilities, now, gone = self._facilities, self._facilities.now(), list[str]()
        condemned = await facilities.edit(
            lambda desk: holds.condemn(desk.notes, max(now, desk.now), _BLOBS_PER_BATCH),
            holds.TOPIC,
        )

        async def delete(key: str) -> None:
            try:
                await self._store.delete(key)
            except Exception as error:  # it comes due again, and holds up no other
                facilities.complain(_CONSEQUENCE, error)
            else:
                if condemned[key]:
                    gone.append(key)

        await for_each(delete, condemned)
        if gone:
            await facilities.edit(lambda desk: holds.forget(desk.notes, gone), holds.TOPIC)
