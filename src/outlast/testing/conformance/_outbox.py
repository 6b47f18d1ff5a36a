"""`OutboxStoreConformance`: what every store of an outbox must do."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any

from outlast.outbox import Item, KeptAnswer, OutboxStore, State
from outlast.testing.conformance._expecting import expect
from outlast.testing.conformance._own_loop import on_own_loop
from outlast.testing.conformance._skipping import skipping_if_unavailable

_ODD_TEXTS = ("a", "A", "a ", "%", "_", "'\"\\", "1", "01", "k" * 254 + "1", "k" * 254 + "2")
_PATIENCE_S = 60


def _new(key: str, **fields: Any) -> Item:
    times = {"written_at": 100.0, "changed_at": 100.0, "due_at": 100.0, "aged_from": 100.0}
    plain = {"method": "POST", "url": "https://api.test/", "digest": "d", "approve_after_s": 60.0}
    return Item(key=key, **{**times, **plain, **fields})


async def _add(store: OutboxStore, key: str, content: bytes = b"", **fields: Any) -> Item:
    item, _ = await store.update(key, lambda _: (_new(key, **fields), None), content)
    assert item is not None, "update must return the item as stored"
    return item


async def _change(store: OutboxStore, key: str, **fields: Any) -> None:
    await store.update(key, lambda item: (item and replace(item, **fields), None))


async def _remove(store: OutboxStore, key: str) -> None:
    await store.update(key, lambda _: (None, None))


async def _due(store: OutboxStore, now: float = 100.0, after: int = 0, limit: int = 99) -> str:
    return " ".join(due.key for due in await store.due(now, after, limit))


async def _listed(store: OutboxStore, *states: State, after: int = 0, limit: int = 99) -> str:
    return " ".join(item.key for item in await store.items(states or tuple(State), after, limit))


async def _count_up(store: OutboxStore, times: int) -> list[int]:
    def rule(item: Item | None) -> tuple[Item, int]:
        item = item or _new("counter")
        return replace(item, tries=item.tries + 1), item.tries

    return [(await store.update("counter", rule))[1] for _ in range(times)]


def _case(
    body: Callable[[Any, OutboxStore], Coroutine[Any, Any, None]],
) -> Callable[["OutboxStoreConformance"], None]:
    async def run(kit: "OutboxStoreConformance") -> None:
        with skipping_if_unavailable(type(kit)):
            store = kit.new_store()
        async with _closing(store), asyncio.timeout(_PATIENCE_S):
            await body(kit, store)

    run.__name__ = body.__name__  # with functools.wraps, pytest would take `store` for a fixture
    return on_own_loop(run)


def _closing(store: OutboxStore) -> contextlib.AsyncExitStack:
    stack = contextlib.AsyncExitStack()
    stack.push_async_callback(store.close)
    return stack


class OutboxStoreConformance:
    """What every outbox store must do. Subclass it as `Test...`, with `new_store`."""

    def new_store(self) -> OutboxStore:
        """An empty store. The kit closes it."""
        raise NotImplementedError("Define new_store(), which returns an empty OutboxStore.")

    def another_handle(self, store: OutboxStore) -> OutboxStore:
        """The same items, as another process would reach them. By default, the same object."""
        return store

    async def sever(self, store: OutboxStore) -> None:
        """Close the store's connection behind its back. By default, this calls `close`."""
        await store.close()

    @_case
    async def test_an_item_comes_back_unchanged(self, store: OutboxStore) -> None:
        every_byte = bytes(range(256))
        fields: dict[str, Any] = {
            "relative": True,
            "headers": {"x-b": "'\"\\", "x-a": ""},
            "order_key": "\u00e9\U0001f40d",
            "written_at": 1_900_000_000.123456,
            "state": State.SENDING,
            "touched": True,
            "token": "t",
            "tries": 3,
            "attempts": 2,
            "cause": "failure",
            "cause_since": 0.1,
            "reason": "\u00e9\n",
            "answer": KeptAnswer(503, {"x": "\u00e9"}, every_byte, truncated=True),
        }
        added = await _add(store, "a", **fields)
        wanted = _new("a", position=added.position, **fields)
        expect(added, wanted, "What update returned")
        expect(await store.get("a"), wanted, "What get returned")
        expect(list(await store.items([State.SENDING], 0, 9)), [wanted], "What items returned")
        expect(await store.update("a", lambda item: (item, item)), (wanted,) * 2, "A rule's view")
        expect(await store.get("b"), None, "An unknown key")

    @_case
    async def test_content_is_kept_as_first_written(self, store: OutboxStore) -> None:
        contents = {"empty": b"", "binary": bytes(range(256)) * 1024}
        for key, content in contents.items():
            await _add(store, key, content)
            await _change(store, key, tries=1)
            await store.update(key, lambda item: (item, None), b"other")
            expect(await store.content(key), content, f"The content of {key!r}")

    @_case
    async def test_similar_keys_and_lines_are_apart(self, store: OutboxStore) -> None:
        for text in _ODD_TEXTS:
            await _add(store, text, text.encode(), order_key=text)
        expect(await _due(store), " ".join(_ODD_TEXTS), "Due, each first in its own line")
        for text in _ODD_TEXTS:
            expect(await store.content(text), text.encode(), f"The content of {text!r}")

    @_case
    async def test_a_removed_item_leaves_nothing(self, store: OutboxStore) -> None:
        await _add(store, "a", b"old")
        await _remove(store, "a")
        await _remove(store, "never there")
        found = [await store.get("a"), await store.content("a"), await _listed(store)]
        expect(found, [None, None, ""], "The item, its content and the list")
        await _add(store, "a", b"new")
        expect(await store.content("a"), b"new", "The content under a key that is used again")

    @_case
    async def test_positions_only_rise(self, store: OutboxStore) -> None:
        positions = [0]
        for key in "zyx":
            positions.append((await _add(store, key)).position)
            last = (await store.census()).last_position
            expect(last >= positions[-1], True, "Whether last_position covers the newest item")
            await _remove(store, key)
        expect(positions, sorted(set(positions)), "0, and the positions given")

    @_case
    async def test_a_rule_that_raises_changes_nothing(self, store: OutboxStore) -> None:
        def refuse(_: Item | None) -> tuple[None, None]:
            raise LookupError

        item = await _add(store, "a")
        calls = (_add(store, "b"), store.update("a", refuse), _add(store, "c"))
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        expect([type(each) for each in outcomes], [Item, LookupError, Item], "The outcomes")
        expect(await store.get("a"), item, "The item")

    @_case
    async def test_an_update_is_atomic(self, store: OutboxStore) -> None:
        await self._race(*(_count_up(store, 5) for _ in range(6)))

    @_case
    async def test_two_handles_exclude_each_other(self, store: OutboxStore) -> None:
        async with _closing(other := self.another_handle(store)):
            await self._race(_count_up(store, 15), _count_up(other, 15))

    async def _race(self, *counters: Awaitable[list[int]]) -> None:
        seen = sorted(each for some in await asyncio.gather(*counters) for each in some)
        expect(seen, list(range(30)), "What 30 racing updates read, each adding 1")

    @_case
    async def test_another_handle_sees_each_write(self, store: OutboxStore) -> None:
        async with _closing(other := self.another_handle(store)):
            expect(await _due(other), "", "Due at first")
            await _add(store, "a")
            expect(await _due(other), "a", "Due after the other's write")
            for tries in (1, 2):
                await _change(store, "a", tries=tries)
                expect(await other.get("a"), await store.get("a"), "The item, as each reads it")

    @_case
    async def test_items_outlast_closing(self, store: OutboxStore) -> None:
        item = await _add(store, "a")
        await store.close()
        await store.close()
        expect(await store.get("a"), item, "The item")

    @_case
    async def test_a_severed_connection_is_reopened(self, store: OutboxStore) -> None:
        await _add(store, "a")
        await self.sever(store)
        await _add(store, "b")
        await self.sever(store)
        expect(await _listed(store), "a b", "The items")

    @_case
    async def test_items_are_listed_by_state_in_pages(self, store: OutboxStore) -> None:
        added = [await _add(store, key) for key in "edcba"]
        await _change(store, "e", state=State.STUCK, due_at=None)
        await _change(store, "c", state=State.SENT)
        await _change(store, "a", state=State.STUCK, due_at=None)
        expect(await _listed(store, State.STUCK), "e a", "Stuck")
        expect(await _listed(store, State.WAITING, State.STUCK, limit=3), "e d b", "A first page")
        expect(await _listed(store, after=added[1].position, limit=2), "c b", "A later page")

    @_case
    async def test_due_items_come_oldest_first_in_pages(self, store: OutboxStore) -> None:
        added = [await _add(store, key, due_at=100.0 - n) for n, key in enumerate("dcba")]
        wanted = [(item.position, item.key) for item in added]
        expect([tuple(due) for due in await store.due(100.0, 0, 9)], wanted, "Due")
        for now in (100.0, math.inf):
            expect(await _due(store, now, added[0].position, 2), "c b", f"A later page at {now}")

    @_case
    async def test_an_item_is_due_when_its_time_comes(self, store: OutboxStore) -> None:
        await _add(store, "waiting", due_at=110.0)
        await _add(store, "stale", state=State.SENDING, due_at=120.0)
        await _add(store, "stuck", state=State.STUCK, due_at=None)
        await _add(store, "sent", state=State.SENT)
        both = "waiting stale"
        for now, wanted in ((109.999, ""), (110, "waiting"), (math.inf, both), (105, "")):
            expect(await _due(store, now), wanted, f"Due at {now}")
        await _change(store, "waiting", due_at=130.0)
        expect(await _due(store, 120.0), "stale", "Due after another pause")

    @_case
    async def test_a_clock_set_back_makes_an_item_due(self, store: OutboxStore) -> None:
        await _add(store, "a", changed_at=5000.0, due_at=5010.0)
        expect(await _due(store, 5000.0), "", "Due at the moment of its change")
        expect(await _due(store, 4999.0), "a", "Due before its change")

    @_case
    async def test_only_the_first_of_a_line_is_due(self, store: OutboxStore) -> None:
        for key in ("a1", "b1", "a2", "b2"):
            await _add(store, key, order_key=key[0])
        await _add(store, "free")
        expect(await _due(store), "a1 b1 free", "Due")
        await _change(store, "a1", state=State.STUCK, due_at=None)
        await _change(store, "b1", state=State.SENDING, due_at=200.0)
        await _change(store, "a2", touched=True)
        expect(await _due(store), "free", "Due behind a stuck and a claimed item")
        expect(await _due(store, math.inf), "b1 free", "Due at any time")
        await _change(store, "a1", state=State.WAITING, due_at=100.0)
        expect(await _due(store), "a1 free", "Due after a retry")

    @_case
    async def test_a_line_moves_up(self, store: OutboxStore) -> None:
        added = [await _add(store, key, order_key="line") for key in "abcde"]
        await _remove(store, "c")
        expect(await _due(store), "a", "Due after one in the middle has gone")
        await _change(store, "a", state=State.SENT)
        expect(await _due(store), "b", "Due after the first was sent")
        await _remove(store, "b")
        expect(await _due(store), "d", "Due after the first was removed")
        expect(await store.first_in_line("line"), (added[3].position, "d"), "The first in line")
        for key in "ed":
            await _change(store, key, state=State.SENT)
        expect(await store.first_in_line("line"), None, "The first of an empty line")
        await _add(store, "f", order_key="line")
        expect(await _due(store), "f", "Due in a line that had emptied")

    @_case
    async def test_the_census_counts_every_item(self, store: OutboxStore) -> None:
        expect(dict((await store.census()).counts), dict.fromkeys(State, 0), "The counts")
        for key in "abcdef":
            await _add(store, key, order_key="line", due_at=900.0)
        await _change(store, "a", state=State.SENT)
        await _change(store, "b", state=State.SENDING)
        await _change(store, "c", state=State.STUCK, due_at=None)
        await _remove(store, "d")
        wanted = {**dict.fromkeys(State, 1), State.WAITING: 2}
        expect(dict((await store.census()).counts), wanted, "The counts")

    @_case
    async def test_the_census_tells_the_next_due_time(self, store: OutboxStore) -> None:
        await _add(store, "sent", state=State.SENT)
        await _add(store, "stuck", order_key="line", state=State.STUCK, due_at=None)
        await _add(store, "behind", order_key="line")
        expect((await store.census()).next_due_at, None, "With nothing free to go")
        await _add(store, "later", due_at=300.0)
        await _add(store, "sooner", state=State.SENDING, due_at=200.0)
        for now in (100.0, 250.0):
            await store.due(now, 0, 9)
            expect((await store.census()).next_due_at, 200.0, f"After a look at {now}")

    @_case
    async def test_only_expired_sent_items_are_pruned(self, store: OutboxStore) -> None:
        for key in "abc":
            await _add(store, key, b"content", state=State.SENT, due_at=200.0)
        await _add(store, "recent", state=State.SENT, due_at=201.0)
        await _add(store, "waiting")
        await _add(store, "stuck", state=State.STUCK, due_at=None)
        expect([await store.prune(200.0, 2) for _ in range(3)], [2, 1, 0], "The numbers pruned")
        expect(await _listed(store), "recent waiting stuck", "What is left")
        expect(await store.content("a"), None, "A pruned item's content")
        expect((await store.census()).counts[State.SENT], 1, "The count of sent items")
