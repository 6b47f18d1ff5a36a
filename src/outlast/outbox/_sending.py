"""Takes due items from the store to the server, a bounded number at a time."""

import asyncio
import contextlib
import heapq
import logging
import math
from collections.abc import Callable
from typing import TypeAlias

from outlast._model.errors import StoreError
from outlast.outbox import rules
from outlast.outbox._errors import OutboxClosedError
from outlast.outbox._items import Item, Report
from outlast.outbox._requests import AnyClient, Request, digest_of
from outlast.outbox._settings import Settings
from outlast.outbox.contract import Due, OutboxStore

OnReport: TypeAlias = Callable[[Report], object]

_PAGE = 128
_PRUNED_AT_ONCE = 500
_PRUNE_EVERY_S = 60.0
_COMPLAIN_EVERY_S = 60.0

logger = logging.getLogger("outlast.outbox")


class _Sweep:
    """One pass over the due items, oldest first, up to the last that there was when it began.

    Each sweep starts from the beginning, so an item that one has passed is found by the next.
    """

    def __init__(self, store: OutboxStore, now: Callable[[], float], last_position: int) -> None:
        self._store = store
        self._now = now
        self._last_position = last_position
        self._read_to = 0
        self._found: list[Due] = []  # a heap

    async def next(self) -> Due | None:
        if not self._found and self._read_to < self._last_position:
            page = await self._store.due(self._now(), self._read_to, _PAGE)
            self._found = [due for due in page if due.position <= self._last_position]
            more = len(page) == _PAGE
            self._read_to = page[-1].position if more else self._last_position
        return heapq.heappop(self._found) if self._found else None

    async def follow(self, order_key: str) -> None:
        """The first of this line has been sent. The sweep may have passed the one behind it."""
        due = await self._store.first_in_line(order_key)
        reached = min(self._read_to, self._last_position)
        if due is not None and due.position <= reached and due not in self._found:
            heapq.heappush(self._found, due)


class Sender:
    """One call of `flush` or `run`. If that is cancelled, its claims are left to go stale."""

    def __init__(
        self,
        store: OutboxStore,
        client: AnyClient,
        settings: Settings,
        places: asyncio.Semaphore,
        force: bool,
    ) -> None:
        self._store = store
        self._client = client
        self._settings = settings
        self._places = places  # shared by the senders of one outbox
        self._force = force
        self._attempts: dict[Due, asyncio.Task[Item | None]] = {}
        self._sweep: _Sweep | None = None
        self._stirred = asyncio.Event()
        self._stopping = asyncio.Event()
        self._sent = 0
        self._errors: list[BaseException] = []
        self.ended = asyncio.Event()

    def stir(self) -> None:
        self._stirred.set()

    def stop(self) -> None:
        """Begin no more attempts."""
        self._stopping.set()
        self.stir()

    def cut_off(self) -> None:
        for attempt in self._attempts.values():
            attempt.cancel()

    async def end(self) -> None:
        try:
            self.cut_off()
            await asyncio.gather(*self._attempts.values(), return_exceptions=True)
        finally:
            self.ended.set()

    async def flush(self) -> Report:
        await self._begin_sweep()
        await self._finish_sweep()
        await self._prune()
        return await self._report()

    async def run(self, on_report: OnReport) -> Report:
        loop, told = asyncio.get_running_loop(), None
        prune_at = complain_at = loop.time()
        while not self._stopping.is_set():
            self._stirred.clear()
            try:
                if await self._advance():
                    await self._begin_sweep()
                    await self._advance()
                if loop.time() >= prune_at:
                    await self._prune()
                    prune_at = loop.time() + _PRUNE_EVERY_S
                if (report := await self._report()) != told:
                    on_report(told := report)
                self._raise_errors()
                awaited = self._stirred
            except StoreError as error:
                if loop.time() >= complain_at:
                    complain_at = loop.time() + _COMPLAIN_EVERY_S
                    logger.warning("The outbox cannot use its store, and keeps trying. %s", error)
                awaited = self._stopping  # or each attempt that fails would set off the next
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._settings.poll_s):
                    await awaited.wait()
        await self._finish_sweep()
        if (report := await self._report()) != told:
            on_report(report)
        return report

    async def _begin_sweep(self) -> None:
        census = await self._store.census()
        now = (lambda: math.inf) if self._force else self._settings.clock
        last_position = 0 if census.next_due_at is None else census.last_position
        self._sweep = _Sweep(self._store, now, last_position)

    async def _finish_sweep(self) -> None:
        while True:
            self._stirred.clear()
            await self._advance()
            if not self._attempts:
                return self._raise_errors()
            await self._stirred.wait()

    async def _advance(self) -> bool:
        """Take in the attempts that have ended, and begin others. Whether the sweep has run dry."""
        for due, attempt in list(self._attempts.items()):
            if attempt.done():
                del self._attempts[due]
                await self._take_in(attempt)
        while len(self._attempts) < self._settings.concurrency and not self._stopping.is_set():
            if self._sweep is None or (found := await self._sweep.next()) is None:
                return True
            if self._client.is_closed:
                raise OutboxClosedError(
                    "The outbox's httpx client has been closed. Close the outbox first."
                )
            if found not in self._attempts:
                self._attempts[found] = attempt = asyncio.create_task(self._attempt(found))
                attempt.add_done_callback(lambda _: self.stir())
        return False

    async def _take_in(self, attempt: asyncio.Task[Item | None]) -> None:
        if attempt.cancelled():
            return
        if (error := attempt.exception()) is not None:
            if not isinstance(error, StoreError):
                raise error
            self._errors = self._errors or [error]  # one bad item holds back no other
        elif (sent := attempt.result()) and sent.order_key is not None and self._sweep:
            await self._sweep.follow(sent.order_key)

    def _raise_errors(self) -> None:
        if self._errors:
            raise self._errors.pop()

    async def _attempt(self, due: Due) -> Item | None:
        """The item, if the server is now known to have it."""
        from outlast.outbox._exchange import exchange  # which needs httpx

        store, settings, policy = self._store, self._settings, self._settings.policy
        now = settings.clock  # read inside each update, so after any wait for the lock
        async with self._places:
            if self._stopping.is_set():
                return None
            token = settings.new_token()
            claimed, granted = await store.update(
                due.key,
                lambda item: rules.claim(item, due.position, token, now(), policy, self._force),
            )
            if claimed is None or not granted:
                return None
            renewing = asyncio.create_task(self._renew(due.key, token))
            try:
                if (content := await self._content_of(claimed)) is None:
                    return None
                heard = await exchange(self._client, claimed, content, settings.timeout_s)
            finally:
                renewing.cancel()
            chance = settings.random()
            _, made_sent = await store.update(
                due.key, lambda item: rules.settle(item, claimed, heard, now(), chance, policy)
            )
        self._sent += made_sent
        return claimed if not isinstance(heard, str) and rules.judge(heard) == "sent" else None

    async def _content_of(self, item: Item) -> bytes | None:
        """None if the item has been discarded since its claim, and its key perhaps used again."""
        if (content := await self._store.content(item.key)) is not None:
            request = Request(item.method, item.url, item.relative, item.headers, content)
            if digest_of(request, item.order_key) == item.digest:
                return content
        stored = await self._store.get(item.key)
        if stored is not None and stored.position == item.position:
            raise StoreError(
                f'The outbox is damaged: the request under the key "{item.key}" is not what was '
                "written, and is not sent. Discard it, or restore a backup."
            )
        return None

    async def _renew(self, key: str, token: str) -> None:
        now, policy, held = self._settings.clock, self._settings.policy, True
        while held:
            await asyncio.sleep(policy.lease_s / 3)
            # At worst the claim goes stale, and another sender repeats the request under its key.
            with contextlib.suppress(StoreError):
                _, held = await self._store.update(
                    key, lambda item: rules.renew(item, token, now(), policy)
                )

    async def _prune(self) -> None:
        while await self._store.prune(self._settings.clock(), _PRUNED_AT_ONCE) == _PRUNED_AT_ONCE:
            pass

    async def _report(self) -> Report:
        return rules.report(await self._store.census(), self._sent)
