"""An outbox store written from the contract alone, and ways to break it."""

import asyncio
import copy
from dataclasses import replace

from outlast.outbox import OutboxStore, State
from outlast.outbox.contract import Census, Due
from outlast.outbox.rules import is_due


class DictStore(OutboxStore):
    """Correct, but each query reads every item."""

    def __init__(self):
        self.rows, self.contents, self.last_position = {}, {}, 0

    def handle(self):
        return self

    def sever(self):
        pass

    def next_position(self):
        self.last_position += 1
        return self.last_position

    def put(self, key, old, new, content):
        if new is None:
            self.rows.pop(key, None)
            self.contents.pop(key, None)
            return None
        if old is None:
            new = replace(new, position=self.next_position())
            self.contents[key] = content
        self.rows[key] = new
        return new

    def ordered(self):
        return sorted(self.rows.values(), key=lambda item: item.position)

    def line(self, order_key):
        return [i for i in self.ordered() if i.order_key == order_key and i.state != "sent"]

    def free(self):
        return [
            item
            for item in self.ordered()
            if item.state in ("waiting", "sending")
            and (item.order_key is None or self.line(item.order_key)[:1] == [item])
        ]

    async def update(self, key, rule, content=b""):
        new, result = rule(old := self.rows.get(key))
        return self.put(key, old, new, content), result

    async def get(self, key):
        return self.rows.get(key)

    async def content(self, key):
        return self.contents.get(key)

    async def items(self, states, after, limit):
        return [i for i in self.ordered() if i.state in states and i.position > after][:limit]

    async def due(self, now, after, limit):
        found = [item for item in self.free() if is_due(item, now) and item.position > after]
        return [Due(item.position, item.key) for item in found[:limit]]

    async def first_in_line(self, order_key):
        return next((Due(item.position, item.key) for item in self.line(order_key)), None)

    async def census(self):
        counts = {state: sum(i.state == state for i in self.rows.values()) for state in State}
        soonest = min((item.due_at for item in self.free()), default=None)
        return Census(counts, self.last_position, soonest)

    def expired(self, now):
        return [item for item in self.ordered() if item.state == "sent" and item.due_at <= now]

    async def prune(self, now, limit):
        expired = self.expired(now)[:limit]
        for item in expired:
            self.put(item.key, item, None, b"")
        return len(expired)

    async def close(self):
        pass


BROKEN = {}


def broken(fault):
    return lambda store: BROKEN.setdefault(fault, store)


@broken("It reads and writes in separate transactions")
class SeparateTransactions(DictStore):
    async def update(self, key, rule, content=b""):
        new, result = rule(old := self.rows.get(key))
        await asyncio.sleep(0)
        return self.put(key, old, new, content), result


@broken("Two handles do not exclude each other")
class LockPerHandle(SeparateTransactions):
    def __init__(self):
        super().__init__()
        self.lock = asyncio.Lock()

    def handle(self):
        other = copy.copy(self)
        other.lock = asyncio.Lock()
        return other

    async def update(self, key, rule, content=b""):
        async with self.lock:
            return await super().update(key, rule, content)


@broken("A connection closed from outside is not reopened")
class StaysClosed(DictStore):
    severed = False

    def sever(self):
        self.severed = True

    async def update(self, key, rule, content=b""):
        if self.severed:
            raise ConnectionError
        return await super().update(key, rule, content)


@broken("Each handle keeps what it has read")
class Caches(DictStore):
    seen = None

    def handle(self):
        other = copy.copy(self)
        other.seen = {}
        return other

    async def get(self, key):
        item = self.rows.get(key)
        return item if self.seen is None else self.seen.setdefault(key, item)


@broken("Closing forgets everything")
class Forgets(DictStore):
    async def close(self):
        self.rows.clear()


@broken("`touched` is not stored")
class LosesTouched(DictStore):
    def put(self, key, old, new, content):
        return super().put(key, old, new and replace(new, touched=False), content)


@broken("Each update replaces the content")
class ReplacesContent(DictStore):
    def put(self, key, old, new, content):
        self.contents[key] = content
        return super().put(key, old, new, content)


@broken("Content outlives its item")
class KeepsContent(DictStore):
    def put(self, key, old, new, content):
        kept = dict(self.contents)
        stored = super().put(key, old, new, content)
        self.contents.update(kept)
        return stored


@broken("Keys are compared without case")
class FoldsCase(DictStore):
    async def update(self, key, rule, content=b""):
        return await super().update(key.lower(), rule, content)


@broken("Positions are used again")
class ReusesPositions(DictStore):
    def next_position(self):
        self.last_position = max((item.position for item in self.rows.values()), default=0)
        return super().next_position()


@broken("A rule's error is swallowed")
class Swallows(DictStore):
    async def update(self, key, rule, content=b""):
        try:
            return await super().update(key, rule, content)
        except LookupError:
            return None, None


@broken("A list is in the order of its keys")
class ListsByKey(DictStore):
    async def items(self, states, after, limit):
        return sorted(await super().items(states, after, limit), key=lambda item: item.key)


@broken("Due items are in the order of their due times")
class DueByTime(DictStore):
    def free(self):
        return sorted(super().free(), key=lambda item: item.due_at)


@broken("A stale claim is never due")
class KeepsClaims(DictStore):
    def free(self):
        return [item for item in super().free() if item.state == "waiting"]


@broken("Only `due_at` makes an item due")
class TrustsTheClock(DictStore):
    async def due(self, now, after, limit):
        found = await super().due(now, after, limit)
        return [due for due in found if self.rows[due.key].due_at <= now]


@broken("A stuck item leaves its line")
class SkipsStuck(DictStore):
    def line(self, order_key):
        return [item for item in super().line(order_key) if item.state != "stuck"]


@broken("A sent item stays in its line")
class SentHolds(DictStore):
    def line(self, order_key):
        return [item for item in self.ordered() if item.order_key == order_key]


@broken("Only what is free to go is counted as waiting")
class CountsTooFew(DictStore):
    async def census(self):
        census = await super().census()
        waiting = sum(item.state == "waiting" for item in self.free())
        return replace(census, counts={**census.counts, State.WAITING: waiting})


@broken("Pruning takes waiting items too")
class PrunesTooMuch(DictStore):
    def expired(self, now):
        return [item for item in self.ordered() if item.due_at and item.due_at <= now]
