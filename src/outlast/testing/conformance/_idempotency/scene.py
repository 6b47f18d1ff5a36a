"""What the idempotency kit's cases share: the hooks, two handles, and a table of effects."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar
from unittest import SkipTest

from outlast.idempotency import Answer, CurrentRequest, Request, handle_idempotent, rules
from outlast.idempotency.contract import IdempotencyStore, Record, RecordId, Rule, Transaction
from outlast.testing._clock import MutableClock
from outlast.testing.conformance._own_loop import on_own_loop
from outlast.testing.conformance._skipping import skipping_if_unavailable

T = TypeVar("T")

ID = RecordId("ann", "k")
LEASE_S = 600.0
RETENTION_S = 86_400.0


class Hooks:
    patience_s = 60.0

    def new_store(self, clock: MutableClock) -> IdempotencyStore:
        """One more handle on this case's database, which starts empty and tells time by `clock`.

        Raise `StateStoreUnavailableError` if there is no server, and the cases are skipped.
        """
        raise NotImplementedError(f"{type(self).__name__} must define new_store(self, clock).")

    def cut_connections(self, store: IdempotencyStore) -> None:
        """Close the store's connections behind its back."""
        raise SkipTest(f"{type(self).__name__} does not define cut_connections(self, store).")

    def create_effects(self, connection: Any) -> None:
        """Make the empty place where the kit's handlers write. By default, a table."""
        connection.execute("CREATE TABLE outlast_kit_effects (number integer)")

    def add_effect(self, connection: Any, number: int) -> None:
        """Write `number` there, in the transaction of `connection`."""
        connection.execute(f"INSERT INTO outlast_kit_effects VALUES ({number:d})")

    def list_effects(self, connection: Any) -> list[int]:
        """The numbers that have been written there."""
        return [row[0] for row in connection.execute("SELECT number FROM outlast_kit_effects")]

    def ways_to_end(self) -> list[Callable[[Any], object]]:
        """What a handler might try in order to end its transaction."""
        return [
            lambda connection: connection.commit(),
            lambda connection: connection.rollback(),
            lambda connection: connection.execute("COMMIT"),
            lambda connection: connection.cursor().execute("ROLLBACK"),
            lambda connection: connection.close(),
        ]


class Scene:
    def __init__(self, hooks: Hooks, stack: contextlib.AsyncExitStack) -> None:
        self.clock = MutableClock(1_700_000_000.123456)
        self.store = stack.enter_context(contextlib.closing(hooks.new_store(self.clock)))
        self.other = stack.enter_context(contextlib.closing(hooks.new_store(self.clock)))
        self._hooks = hooks
        self._stack = stack

    async def record(self, id: RecordId = ID) -> Record | None:
        return (await self.other.read(id)).record

    async def state(self, id: RecordId = ID) -> str | None:
        record = await self.record(id)
        return record.state if record else None

    async def claim(self, token: str, id: RecordId = ID) -> bool:
        return rules.holds((await self.store.update(id, claiming(token))).record, token)

    async def begin(self, effect: int | None = None) -> Transaction:
        transaction = await self.store.begin()
        self._stack.push_async_callback(transaction.rollback)
        if effect is not None:
            await transaction.run(lambda db: self._hooks.add_effect(db, effect))
        return transaction

    async def effects(self) -> list[int]:
        return sorted(await self.other.transact(self._hooks.list_effects))

    async def post(self, store: IdempotencyStore, key: str = ID.key) -> Answer:
        """Through the real flow, with a handler that adds the effect 1."""

        async def handler(request: CurrentRequest) -> Answer:
            await request.run(self._hooks.add_effect, 1)
            return Answer(201, body=b"made")

        request = Request("POST", "/", headers=[("idempotency-key", key)])
        return await handle_idempotent(
            request, handler, store=store, owner=ID.owner, wait=0, retention=RETENTION_S
        )


def claiming(token: str) -> Rule:
    return partial(
        rules.claim, fingerprint="f", token=token, lease_s=LEASE_S, retention_s=RETENTION_S
    )


def completing(token: str, subject: str | None = None) -> Rule:
    answer = Answer(201, body=b"made")
    return partial(
        rules.complete, token=token, answer=answer, subject=subject, retention_s=RETENTION_S
    )


def putting(record: Record | None) -> Rule:
    return lambda _record, _now: record


async def expect_error(call: Awaitable[object], kind: type[Exception], what: str) -> None:
    try:
        await call
    except kind:
        return
    raise AssertionError(f"{what}: expected {kind.__name__}, but nothing was raised.")


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Lets all of them end before it raises, so that none outlives its case."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


Kit = TypeVar("Kit", bound=Hooks)


def case(play: Callable[[Kit, Scene], Awaitable[None]]) -> Callable[[Kit], None]:
    """Make a plain test method of one that takes a fresh scene."""

    async def run(self: Kit) -> None:
        async with contextlib.AsyncExitStack() as stack:
            with skipping_if_unavailable(type(self)):
                scene = Scene(self, stack)
            async with asyncio.timeout(self.patience_s):
                await scene.store.transact(self.create_effects)
                await play(self, scene)

    # Not functools.wraps, through which pytest would take the parameters for fixtures.
    run.__name__, run.__qualname__, run.__doc__ = play.__name__, play.__qualname__, play.__doc__
    return on_own_loop(run)
