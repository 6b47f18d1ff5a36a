"""The connections of a PostgreSQL idempotency store, and the guarded one that a handler gets."""

import contextlib
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import psycopg

from outlast._model.durations import format_seconds
from outlast._model.errors import StoreUnavailableError, WorkflowCodeError
from outlast.idempotency._current import TOO_LATE, Claim, refusing
from outlast.idempotency._waiting import Clerk, Gate
from outlast.idempotency.contract import HandlerError
from outlast.stores.postgres.address import Address, digest
from outlast.stores.postgres.errors import Lost, Refused, explain
from outlast.stores.postgres.guard import GuardedConnection, GuardedCursor
from outlast.stores.postgres.link import Call, Link
from outlast.stores.postgres.pool import roll_back
from outlast.stores.postgres.statements import Row, Statement, command

T = TypeVar("T")

Step = tuple[Statement, *tuple[object, ...]]

# An advisory lock would mark a transaction too, but taking it would fix the isolation level.
_MARK = command("SET LOCAL application_name = $1")
_ROOM_FOR_NAME = 45  # beside the mark, in the 63 characters that the server keeps
_EVICT = command(
    """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND right(application_name, length($1::text)) = $1::text"""
)

logger = logging.getLogger("outlast")


def send(link: Link, *steps: Step) -> Sequence[list[Row]]:
    """One round trip. Gives the rows of each step."""
    calls = [Call(step[0], step[1:], []) for step in steps]
    link.exchange(calls)
    return [call.rows for call in calls]


def marking(link: Link, claim: Claim) -> Step:
    """The step by which `evict` can find the transaction of that claim's holder."""
    name = link.connection.info.parameter_status("application_name") or ""
    return _MARK, name[:_ROOM_FOR_NAME] + _mark_of(link, claim)


def evict(link: Link, claim: Claim) -> None:
    """End the transaction of a claim that was taken over. It can only hold up its successor."""
    try:
        link.ask(_EVICT, _mark_of(link, claim))
    except (Refused, Lost) as error:
        logger.warning("A request that was taken over may still hold locks: %s.", error)


def _mark_of(link: Link, claim: Claim) -> str:
    return f" #{digest(link.address.schema, *claim.id, claim.token, size=8).hex()}"


class Line:
    """A thread and its connection, made when it is needed and again when it has broken."""

    def __init__(self, connect: Callable[[], Link], where: str) -> None:
        self.clerk = Clerk(threaded=True)
        self._connect = connect
        self._where = where
        self._link: Link | None = None

    def attempt(self, work: Callable[[Link], T]) -> T:
        """Once more on a new connection, if the old one proves dead before a commit is sent."""
        try:
            try:
                return self._attempt(work)
            except Lost as error:
                if error.silent or error.in_doubt:
                    raise
            return self._attempt(work)
        except (Refused, Lost) as error:
            raise explain(error, self._where) from None

    def hang_up(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()

    def _attempt(self, work: Callable[[Link], T]) -> T:
        if self._link is None or self._link.was_hung_up():
            self.hang_up()
            self._link = self._connect()
        try:
            return work(self._link)
        except BaseException:
            roll_back(self._link)
            raise


class Lines:
    def __init__(
        self, count: int, connect: Callable[[], Link], address: Address, timeout_s: float
    ) -> None:
        self._all = [Line(connect, address.where) for _ in range(count)]
        self._free = list(self._all)
        self._gate = Gate(count)
        self._where = address.where
        self._timeout_s = timeout_s

    async def take(self) -> Line:
        try:
            await self._gate.enter(self._timeout_s)
        except TimeoutError:
            raise StoreUnavailableError(
                f"No connection to {self._where} came free in {format_seconds(self._timeout_s)}. "
                "Keep transactions short, or raise the store's max_transactions or timeout."
            ) from None
        return self._free.pop()

    def give_back(self, line: Line) -> None:
        self._free.append(line)
        self._gate.leave()

    async def do(self, work: Callable[[Link], T]) -> T:
        line = await self.take()
        try:
            return await line.clerk.do(lambda: line.attempt(work))
        finally:
            self.give_back(line)

    def close(self) -> None:
        for line in self._all:
            line.clerk.close(line.hang_up)


class _Turn:
    """Stands for psycopg's lock, which every cursor takes before it speaks."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.is_over = False

    def __enter__(self) -> None:
        self.lock.acquire()
        if self.is_over:
            self.lock.release()
            raise HandlerError(TOO_LATE)

    def __exit__(self, *_exception: object) -> None:
        self.lock.release()


class _Cursor(GuardedCursor):
    @contextlib.contextmanager
    def _guarding(self, query: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(super()._guarding(query))
            except WorkflowCodeError:
                refusing("A statement that ends the transaction")()
            yield


class LentPostgres(GuardedConnection):
    """One request's view of a pooled connection, so that whoever keeps it cannot reach the next."""

    commit = refusing("commit()")
    rollback = refusing("rollback()")
    close = refusing("close()")
    __enter__ = refusing("`with connection:`, which commits,")

    def __init__(self, link: Link) -> None:
        super().__init__(link.connection.pgconn)
        self._turn = _Turn()
        self.lock: Any = self._turn
        self.cursor_factory = _Cursor
        self.prepare_threshold = None
        self.is_lent = True

    def cursor(self, *args: Any, **options: Any) -> Any:
        if self._turn.is_over:  # the lock would say so too, but only if the link is still open
            raise HandlerError(TOO_LATE)
        return super().cursor(*args, **options)

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        """Every kind of cursor passes here, with its statement among the arguments of `gen`."""
        given = inspect.getgeneratorlocals(gen) if inspect.isgenerator(gen) else {}
        cursor = given.get("self")
        if isinstance(cursor, psycopg.Cursor) and not isinstance(cursor, _Cursor):
            with _Cursor(self)._guarding(given.get("query") or given.get("statement") or ""):
                pass
        return super().wait(gen, *args, **options)

    def __del__(self, *_: object) -> None:
        """The link closes the connection, so there is nothing to warn of."""

    def _take_back(self, patience_s: float) -> bool:
        """False if the handler was in the middle of a statement, which is then cancelled."""
        turn = self._turn
        turn.is_over = True
        if not turn.lock.acquire(blocking=False):
            with contextlib.suppress(Exception):
                self.cancel_safe(timeout=patience_s)
            if turn.lock.acquire(timeout=patience_s):
                turn.lock.release()
            return False
        turn.lock.release()
        return True
