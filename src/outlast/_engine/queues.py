"""An engine's two uses of a queue, for runs and for tasks alike: sending, and taking in."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast.transports.contract import Dispatch, Queue

T = TypeVar("T")

_PER_ENQUEUE = 1_000
_PER_TAKE = 256
_CALL_S = 10.0  # for a queue that does not bound its own calls


class Chore:
    """Work of which at most one copy runs, and which runs again if it was asked for meanwhile."""

    def __init__(self, facilities: Facilities, work: Callable[[], Coroutine[Any, Any, None]]):
        self.task: asyncio.Task[None] | None = None
        self._facilities = facilities
        self._work = work
        self._wanted = False
        self._stopped = False

    def ask(self) -> None:
        self._wanted = True
        if self.task is None and not self._stopped:
            facilities = self._facilities
            self.task = facilities.loop.create_task(self._run(), context=facilities.context.copy())

    async def _run(self) -> None:
        try:
            while self._wanted and not self._stopped:
                self._wanted = False
                await self._work()
        finally:
            self.task = None

    async def finish(self, timeout_s: float) -> None:
        if self.task is not None:
            await asyncio.wait([self.task], timeout=timeout_s)

    def stop(self) -> list[asyncio.Task[None]]:
        """Gives what is left to wait for."""
        self._stopped = True
        if self.task is None:
            return []
        self.task.cancel()
        return [self.task]


class Link:
    """A queue whose failures are logged and go no further."""

    def __init__(self, facilities: Facilities, queue: Queue) -> None:
        self.queue = queue
        self.sending = Chore(facilities, self._send_all)
        self._facilities = facilities
        self._unsent: list[Dispatch] = []

    def send(self, dispatches: Iterable[Dispatch]) -> None:
        """Whatever comes during one enqueue forms the next. What fails is left for the poll."""
        self._unsent += dispatches
        if self._unsent:
            self.sending.ask()

    async def _send_all(self) -> None:
        unsent, self._unsent = self._unsent, []
        with self.tolerating():
            for start in range(0, len(unsent), _PER_ENQUEUE):
                await bounded(self.queue.enqueue(unsent[start : start + _PER_ENQUEUE]))

    @contextlib.contextmanager
    def tolerating(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            consequence = "The transport failed, so work goes by the database until it is back."
            self._facilities.complain(consequence, error)


async def bounded(call: Awaitable[T]) -> T:
    async with asyncio.timeout(_CALL_S):
        return await call


class Consumer(Protocol):
    def lanes(self) -> Sequence[str]: ...

    def room(self) -> int: ...

    def claim_soon(self) -> None:
        """Call `Intake.choose` as the next batch forms, and `Intake.claimed` after it."""


class Intake:
    """Decides what a consumer claims: what the queue delivered or, in a sweep, whatever is due."""

    def __init__(self, facilities: Facilities, link: Link | None, consumer: Consumer) -> None:
        self.bypassed = link is None  # the queue is absent or failing, so every claim is a sweep
        self.taking = Chore(facilities, self._take)
        self.listening = Chore(facilities, self._listen)
        self._facilities = facilities
        self._link = link
        self._consumer = consumer
        self._sweep_due = True
        self._sweeping = False
        self._behind = False  # the last sweep left something, which the queue may have lost
        self._may_have_more = False  # of the queue
        self._in_hand: Sequence[Dispatch] = ()
        self._chosen: int | None = None  # how many of those the claim under way names
        self._handled: asyncio.Future[int] | None = None

    def start(self) -> None:
        if self._link is not None:
            self.listening.ask()
        self.look()

    def look(self) -> None:
        """The queue may have something."""
        self._may_have_more = self._link is not None
        self.carry_on()

    def sweep(self) -> None:
        """The database may have something."""
        self._sweep_due = True
        self.look()

    def carry_on(self) -> None:
        """Call it when the consumer may have gained room."""
        if (self._sweep_due or self._may_have_more) and self._consumer.room() > 0:
            if self._sweep_due:
                self._consumer.claim_soon()
            else:
                self.taking.ask()

    def choose(self, limit: int) -> Sequence[Dispatch] | None:
        """The only things to claim, or None for any."""
        if self._in_hand:
            self._chosen = min(limit, len(self._in_hand))
            return self._in_hand[:limit]
        if limit > 0 and (self._sweep_due or self.bypassed):
            self._sweep_due, self._sweeping = False, True
            return None
        self._sweep_due |= self.bypassed
        return ()

    def choose_any(self) -> None:
        """The claim is for anything, whatever was delivered, which goes back to the queue."""
        self._sweep_due, self._sweeping, self._chosen = False, True, 0 if self._in_hand else None

    def claimed(self, *, more: bool) -> None:
        if self._sweeping:
            self._behind = more
            self._sweep_due |= more and self.bypassed
        if self._chosen is not None and self._handled is not None and not self._handled.done():
            self._handled.set_result(self._chosen)
            self._in_hand = ()
        self._sweeping, self._chosen = False, None
        self.carry_on()

    def claim_failed(self) -> None:
        """The slow poll tries again. Until then nothing more is taken, or it would be swallowed."""
        self._sweep_due = self._sweeping = self._behind = False
        self._chosen = None

    async def _take(self) -> None:
        link, room = self._link, self._consumer.room()
        if link is None or room <= 0 or not self._may_have_more:
            return
        self._may_have_more = False
        taken: Sequence[Dispatch] | None = None
        with link.tolerating():
            taken = await bounded(link.queue.take(self._consumer.lanes(), min(room, _PER_TAKE)))
        was_bypassed, self.bypassed = self.bypassed, taken is None
        if taken:
            self._in_hand, self._handled = taken, self._facilities.loop.create_future()
            self._consumer.claim_soon()
            link.send(taken[await self._handled :])  # those for which there was no room after all
            with link.tolerating():
                await bounded(link.queue.ack(taken))
            self.look()
        elif self._behind or self.bypassed != was_bypassed:
            self.sweep()

    async def _listen(self) -> None:
        assert self._link is not None
        pause_s = 0.0
        while True:
            pause_s = next_pause_s(pause_s)
            with self._link.tolerating():
                await self._link.queue.wait()
                pause_s = 0.0
            self.look()
            await asyncio.sleep(pause_s)
