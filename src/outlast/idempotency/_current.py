"""What a handler knows of its request, and how it reaches the transaction of its answer."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec, TypeVar

from outlast._model.errors import StoreError, StoreUnavailableError
from outlast._model.limits import check_name
from outlast.idempotency._waiting import keeping_a_thread, running_loop
from outlast.idempotency.contract import HandlerError, IdempotencyStore, RecordId, Transaction

P = ParamSpec("P")
T = TypeVar("T")

HOW_IT_ENDS = (
    "The transaction commits together with the answer: answer to commit, raise to roll back, and "
    "use a savepoint to undo a part."
)
TOO_LATE = (
    "The request's transaction ended when its answer was ready. Work that comes later, such as a "
    "background task, needs a connection of its own."
)


class Claim(NamedTuple):
    id: RecordId
    token: str


_current: ContextVar["CurrentRequest"] = ContextVar("outlast_request")
# Whose transaction a store is asked to begin, so that it can end it if the claim is taken over.
beginning_for: ContextVar[Claim | None] = ContextVar("outlast_claim", default=None)


class Work:
    """A request's transaction, begun when it is first asked for, and what goes into its commit."""

    def __init__(
        self, store: IdempotencyStore, loop: asyncio.AbstractEventLoop, claim: Claim | None
    ) -> None:
        self.loop = loop
        self.claim = claim
        self.subject: str | None = None
        self.deleted: list[str] = []
        self.after_commit: list[Callable[[], object]] = []
        self.open_blocks = 0  # of an ORM
        self.transaction: Transaction | None = None
        self.failure: StoreError | None = None
        self.is_over = False
        self._store = store
        self._beginning: asyncio.Task[None] | None = None

    @property
    def is_used(self) -> bool:
        return self._beginning is not None or self.failure is not None or bool(self.deleted)

    def require_open(self) -> None:
        if self.is_over:
            raise HandlerError(TOO_LATE)

    async def join(self) -> Transaction:
        self.require_open()
        if self._beginning is None:
            self._beginning = asyncio.create_task(self._begin())
        if not self._beginning.done():
            await asyncio.wait([self._beginning])  # which a cancelled caller leaves to the others
        self.require_open()
        if self.transaction is None:
            self._beginning.result()
            raise self.failure or HandlerError(TOO_LATE)
        return self.transaction

    async def join_for_a_thread(self) -> Transaction:
        try:
            with keeping_a_thread():
                return await self.join()
        except StoreUnavailableError as error:
            self.failure = error
            raise

    async def end(self) -> None:
        """From here on `transaction` does not change."""
        self.is_over = True
        if self._beginning is not None and self._beginning.cancel():
            await asyncio.wait([self._beginning])

    async def _begin(self) -> None:
        beginning_for.set(self.claim)
        try:
            self.transaction = await self._store.begin()
        except StoreError as error:
            self.failure = error


class CurrentRequest:
    """What a handler knows of its request, and its way to the transaction of its answer.

    `key` and `owner` are None for a request without a key. `written_at` is in UTC.
    """

    def __init__(self, work: Work, written_at: datetime) -> None:
        self.owner = work.claim.id.owner if work.claim else None
        self.key = work.claim.id.key if work.claim else None
        self.written_at = written_at
        self._work = work

    def connection(self) -> Any:
        """The transaction's `sqlite3` or psycopg connection, for a handler that is not async."""
        work = self._work
        work.require_open()
        if work.transaction is not None:
            return work.transaction.connection
        if running_loop() is work.loop:
            raise HandlerError(
                "connection() would block the event loop. In an async handler, use "
                "`await current_request().run(function)`."
            )
        joined = asyncio.run_coroutine_threadsafe(work.join_for_a_thread(), work.loop)
        return joined.result().connection

    async def connect(self) -> Any:
        """The same connection, waited for without a thread. Its own methods still block."""
        return (await self._at_home(self._work.join())).connection

    async def run(
        self, function: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call the sync `function(connection, ...)` in the transaction, off the event loop."""

        def call(connection: Any) -> T:
            result = function(connection, *args, **kwargs)
            if asyncio.iscoroutine(result):
                result.close()
                raise HandlerError("run() was given an async function. Give a plain one.")
            return result

        async def run() -> T:
            return await (await self._work.join()).run(call)

        return await self._at_home(run())

    def created(self, subject: str) -> None:
        """Name the one thing that this request made, such as `"notes/7"`."""
        self._work.require_open()
        subject = check_name(subject, "subject")
        if self._work.subject not in (None, subject):
            raise HandlerError(
                f"This request has already created {self._work.subject!r}. Name only the thing "
                "whose deletion makes its answer void."
            )
        self._work.subject = subject

    def deleted(self, subject: str) -> None:
        """Once this request commits, copies of those that created `subject` are answered 410."""
        self._work.require_open()
        self._work.deleted.append(check_name(subject, "subject"))

    def _at_home(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """An async view under WSGI has a loop of its own."""
        if running_loop() is self._work.loop:
            return coroutine
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._work.loop))


def current_request() -> CurrentRequest:
    """The request that is being handled, under either middleware or `handle_idempotent`."""
    if (request := _current.get(None)) is None:
        raise HandlerError(
            "current_request() was called outside a request. Wrap the app in IdempotencyMiddleware "
            "or IdempotencyWsgiMiddleware, and hand the request to any thread that you start."
        )
    return request


async def request_connection() -> Any:
    """`current_request().connect()`, as a dependency for FastAPI."""
    return await current_request().connect()


@contextlib.contextmanager
def handling(request: CurrentRequest) -> Iterator[None]:
    token = _current.set(request)
    try:
        yield
    finally:
        _current.reset(token)


def refusing(what: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_options: object) -> NoReturn:
        raise HandlerError(f"{what} is not allowed here. {HOW_IT_ENDS}") from None

    return refuse
