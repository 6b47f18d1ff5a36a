"""Takes due items from the store to the server, a bounded number at a time."""

import asyncio
import contextlib
import heapq
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from outlast._model.errors import CommitUnknownError, StoreError, StoreFullError
from outlast.outbox import rules
from outlast.outbox._errors import OutboxClosedError
from outlast.outbox._items import DAMAGED, Item, KeptAnswer, Report
from outlast.outbox._requests import AnyClient, Request, digest_of
from outlast.outbox._settings import Settings
from outlast.outbox.contract import Due, OutboxStore, Rule

OnReport: TypeAlias = Callable[[Report], object]

_PAGE = 128
_PRUNED_AT_ONCE = 500
_PRUNE_EVERY_S = 60.0
_COMPLAIN_EVERY_S = 60.0
_PARTING_PATIENCE_S = 1.0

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
    """One call of `flush` or `run`. However that ends, it tries to leave no claim behind."""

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
        # How to end each claim that this sender may hold: the first rule for which there is room.
        self._endings: dict[Due, list[Rule[bool]]] = {}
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
            self._attempts.clear()
            await self._part()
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
                await self._end_claims()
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
                await self._part()
                return self._raise_errors()
            await self._stirred.wait()

    async def _part(self) -> None:
        """At worst a claim goes stale, and another sender repeats the request under its key."""
        if self._endings:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PARTING_PATIENCE_S):
                    await self._end_claims()
            self._endings.clear()

    async def _end_claims(self) -> None:
        """Those whose attempts were cut off, or could not use the store."""
        if left := [due for due in self._endings if due not in self._attempts]:
            for outcome in await asyncio.gather(*map(self._end, left), return_exceptions=True):
                if isinstance(outcome, Exception):
                    self._errors = self._errors or [outcome]

    async def _end(self, due: Due) -> None:
        *fuller, barest = self._endings[due]
        for rule in fuller:
            with contextlib.suppress(StoreFullError):
                return await self._end_by(due, rule)
        return await self._end_by(due, barest)

    async def _end_by(self, due: Due, rule: Rule[bool]) -> None:
        _, made_sent = await self._store.update(due.key, rule)
        self._sent += made_sent
        del self._endings[due]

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
            if found not in self._attempts and found not in self._endings:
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
        async with self._places:
            if self._stopping.is_set():
                return None
            token = self._settings.chance.new_token()
            if (claimed := await self._claim(due, token)) is None:
                return None
            renewing = asyncio.create_task(self._renew(due.key, token))
            try:
                is_sent = await self._send(due, claimed, token)
            finally:
                renewing.cancel()
            await self._end(due)
        return claimed if is_sent else None

    async def _claim(self, due: Due, token: str) -> Item | None:
        # The clock is read inside each update, so after any wait for the lock.
        now, policy = self._settings.clock, self._settings.policy
        # Beforehand, since an update that is cancelled may be committed all the same.
        self._endings[due] = [lambda item: rules.give_back(item, token, now())]
        try:
            claimed, granted = await self._store.update(
                due.key,
                lambda item: rules.claim(item, due.position, token, now(), policy, self._force),
            )
        except StoreError as error:
            if not isinstance(error, CommitUnknownError):
                del self._endings[due]
            raise
        if not granted:
            del self._endings[due]
        return claimed if granted else None

    async def _send(self, due: Due, claimed: Item, token: str) -> bool:
        """Whether the server has it. How to record the outcome is left in `_endings`."""
        from outlast.outbox._exchange import KeyReplaced, exchange  # which needs httpx

        settings, now = self._settings, self._settings.clock

        def halt(reason: str) -> bool:
            self._endings[due] = [lambda item: rules.halt(item, token, reason, now())]
            return False

        def settling(heard: KeptAnswer | str) -> Rule[bool]:
            return lambda item: rules.settle(item, claimed, heard, now(), chance, settings.policy)

        # If it was discarded since the claim, and its key perhaps used again, the token is gone.
        if (content := await self._content_of(claimed)) is None:
            return halt(DAMAGED)
        try:
            heard = await exchange(self._client, claimed, content, settings.timeout_s)
        except KeyReplaced as error:
            return halt(str(error))
        chance = settings.chance.jitter()
        self._endings[due] = [settling(heard)]
        if isinstance(heard, str):
            return False
        if heard.content:
            self._endings[due].append(settling(replace(heard, content=b"", truncated=True)))
        return rules.judge(heard) == "sent"

    async def _content_of(self, item: Item) -> bytes | None:
        """None unless it is what was written."""
        if (content := await self._store.content(item.key)) is None:
            return None
        request = Request(item.method, item.url, item.relative, item.headers, content)
        return content if digest_of(request, item.order_key) == item.digest else None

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
