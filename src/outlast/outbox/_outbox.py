"""`Outbox`: writes requests to a store, and sends them until the server has them."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count, check_name
from outlast.outbox import rules
from outlast.outbox._errors import OutboxClosedError
from outlast.outbox._items import UNSENT, Item, Outcome, Report, State
from outlast.outbox._requests import check_client, check_key, digest_of, freeze
from outlast.outbox._sending import OnReport, Sender
from outlast.outbox._settings import Chance, Options, Settings, store_at
from outlast.outbox.contract import OutboxStore, Rule

if TYPE_CHECKING:
    import httpx

CLOSED = "The outbox has been closed. Call open() to use it again."


class Outbox:
    """Keeps each request until the server has it, and sends it under one idempotency key.

    `store` is a path, `"sqlite:///path"`, `"memory://"` or an `OutboxStore`. `client` adds the
    credentials at each attempt, and stays yours to close. Without one, the outbox does everything
    but send.
    """

    _blocking_client = False

    def __init__(
        self,
        store: str | os.PathLike[str] | OutboxStore,
        *,
        client: "httpx.AsyncClient | None" = None,
        _chance: Chance | None = None,
        **options: Unpack[Options],
    ) -> None:
        if client is not None:
            check_client(client, self._blocking_client)
        self._client = client
        self._settings = Settings(options, _chance or Chance())
        self._store = store_at(store)
        self._places = asyncio.Semaphore(self._settings.concurrency)
        self._senders: list[Sender] = []
        self._closed = False

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Connect now, and create the file if it is missing. Otherwise the first call does."""
        try:
            await self._store.census()
        except BaseException:
            await self._store.close()
            raise
        self._closed = False

    async def close(self) -> None:
        """End `run` and `flush`, giving requests in flight `drain_timeout` to finish.

        It also closes the store, which connects again for whoever else uses it.
        """
        self._closed = True
        senders = list(self._senders)
        try:
            for sender in senders:
                sender.stop()
            await _ended(senders, self._settings.drain_timeout_s)
            for sender in senders:
                sender.cut_off()
            await _ended(senders, 5.0)  # for their last look at the store
        finally:
            # Even one that was given: a `SyncOutbox`'s caller cannot reach the loop that it ran on.
            await self._store.close()

    async def write(
        self,
        method: str,
        url: "str | httpx.URL",
        *,
        json: Any = None,
        content: bytes | str | None = None,
        data: Mapping[str, Any] | None = None,
        files: Any = None,
        params: Any = None,
        headers: Mapping[str, str] | None = None,
        key: str | None = None,
        order_key: str | None = None,
        attempted: bool = False,
    ) -> Item:
        """Queue a request, given as to httpx. It is durable when this returns.

        The same `key` again gives the same item. Items with one `order_key` are sent one after
        another. `attempted` says that the request was already tried directly, under `key`.
        """
        store, settings = self._open_store(), self._settings
        if attempted and key is None:
            raise InvalidOptionError(
                "attempted=True needs key=: the idempotency key under which it was tried."
            )
        key = check_key(settings.chance.new_key() if key is None else key)
        order_key = None if order_key is None else check_name(order_key, "order_key")
        body = {"json": json, "content": content, "data": data, "files": files}
        request = freeze(self._client, method, url, headers, params, body, attempted)
        now = settings.clock()
        new = Item(
            key=key,
            method=request.method,
            url=request.url,
            relative=request.relative,
            headers=request.headers,
            order_key=order_key,
            digest=digest_of(request, order_key),
            touched=bool(attempted),
            written_at=now,
            changed_at=now,
            due_at=now,
            aged_from=now,
            approve_after_s=settings.policy.approve_after_s,
        )
        item, _ = await store.update(key, lambda stored: rules.write(stored, new), request.content)
        assert item is not None
        self._stir()
        return item

    async def flush(self, *, force: bool = False) -> Report:
        """Try each due item once, oldest first. With `force`, also those that are in a pause."""
        async with self._sender(force) as sender:
            return await sender.flush()

    async def run(self, on_report: OnReport | None = None) -> Report:
        """Send whatever becomes due, whoever wrote it, until the outbox is closed.

        `on_report`, a plain function, is told what is left at the start and whenever that changes.
        """
        if inspect.iscoroutinefunction(on_report) or not (on_report is None or callable(on_report)):
            raise InvalidOptionError("on_report must be a plain function, which takes a Report.")
        async with self._sender(force=False) as sender:
            return await sender.run(on_report or (lambda _: None))

    async def report(self) -> Report:
        """What is left, without sending anything."""
        return rules.report(await self._open_store().census(), 0)

    async def get(self, key: str) -> Item | None:
        """The item, or None if it was never written, or was cancelled, discarded or pruned."""
        return await self._open_store().get(check_name(key, "key"))

    async def content(self, key: str) -> bytes | None:
        """The body of an item's request, or None if there is no such item."""
        return await self._open_store().content(check_name(key, "key"))

    async def items(
        self, state: str | Iterable[str] = UNSENT, *, after: int = 0, limit: int = 100
    ) -> list[Item]:
        """A page of items, oldest first. For the next, give the last `position` as `after`."""
        try:
            states = [State(each) for each in ([state] if isinstance(state, str) else state)]
        except (ValueError, TypeError):
            raise InvalidOptionError(
                f"state is {state!r:.80}. Give one or more of: {', '.join(State)}."
            ) from None
        check_count(limit, "limit")
        if type(after) is not int or not 0 <= after < 2**63:
            raise InvalidOptionError(f"after is {after!r:.40}. Give an item's position, or 0.")
        return list(await self._open_store().items(states, after, limit))

    async def cancel(self, key: str) -> Outcome:
        """Take an item back, if no attempt has begun. `cancelled` means that none ever will."""
        return await self._apply(key, rules.cancel)

    async def discard(self, key: str) -> Outcome:
        """Give an item up, unless it is being sent. The server may have it all the same."""
        return await self._apply(key, lambda item: rules.discard(item, self._settings.clock()))

    async def retry(self, key: str) -> Outcome:
        """Release a stuck item, under the same key and with all its attempts."""
        return await self._apply(key, lambda item: rules.retry(item, self._settings.clock()))

    async def approve(self, key: str) -> Outcome:
        """Release an item that is stuck for its age. The server may have forgotten its key."""
        return await self._apply(key, lambda item: rules.approve(item, self._settings.clock()))

    async def _apply(self, key: str, rule: Rule[Outcome]) -> Outcome:
        _, outcome = await self._open_store().update(check_name(key, "key"), rule)
        self._stir()
        return outcome

    def _open_store(self) -> OutboxStore:
        if self._closed:
            raise OutboxClosedError(CLOSED)
        return self._store

    def _stir(self) -> None:
        for sender in self._senders:
            sender.stir()

    @contextlib.asynccontextmanager
    async def _sender(self, force: bool) -> AsyncIterator[Sender]:
        store = self._open_store()
        if self._client is None:
            raise InvalidOptionError("This outbox cannot send. Give it an httpx client as client=.")
        if not self._senders:  # a semaphore belongs to one event loop
            self._places = asyncio.Semaphore(self._settings.concurrency)
        sender = Sender(store, self._client, self._settings, self._places, force)
        self._senders.append(sender)
        try:
            yield sender
        finally:
            try:
                await sender.end()
            finally:
                self._senders.remove(sender)


async def _ended(senders: list[Sender], patience_s: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            for sender in senders:
                await sender.ended.wait()
