"""An optimistic transaction over one limit's notes in Redis.

The notes are the members of one sorted set, so Redis keeps or loses them together. One member is
their version. The scripts hold no rule: one reads, and one writes if the version has not moved.

A transaction that loses a race claims the right of way, which holds back other writers, so that a
long one is not starved by short ones. Safety never rests on that claim.
"""

import asyncio
import os
import random
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from outlast._model.errors import StoreError, StoreUnavailableError
from outlast.admission.redis.excerpt import Excerpt, Range
from outlast.stores.notes import Notes
from outlast.stores.redis_client import RedisClient

T = TypeVar("T")

_RIGHT_OF_WAY_MS = 1_000  # how long a worker that dies or stalls with it delays the others
_LONGEST_PAUSE_S = 0.02
_PATIENCE_S = 10.0

_VERSION = r"""
local stamp = redis.call('ZRANGEBYLEX', KEYS[1], '[!', '("')[1]
local version = stamp and string.sub(stamp, 2) or ''
"""

# ARGV: the claimant or '', then the start, stop and limit of each range.
_READ = rf"""
if ARGV[1] ~= '' then
    if (redis.call('GET', KEYS[2]) or ARGV[1]) ~= ARGV[1] then return false end
    redis.call('SET', KEYS[2], ARGV[1], 'PX', {_RIGHT_OF_WAY_MS})
end
{_VERSION}
local reply = {{version}}
for i = 2, #ARGV, 3 do
    reply[#reply + 1] = redis.call(
        'ZRANGEBYLEX', KEYS[1], '[' .. ARGV[i], '(' .. ARGV[i + 1], 'LIMIT', 0, ARGV[i + 2])
end
return reply
"""

# ARGV: the writer, the version it read, the next version, then each key and its body or ''.
_WRITE = rf"""
if (redis.call('GET', KEYS[2]) or ARGV[1]) ~= ARGV[1] then return 0 end
{_VERSION}
if version ~= ARGV[2] then return 0 end
redis.call('ZADD', KEYS[1], 0, '!' .. ARGV[3])
if stamp then redis.call('ZREM', KEYS[1], stamp) end
for i = 4, #ARGV, 2 do
    redis.call('ZREMRANGEBYLEX', KEYS[1], '[' .. ARGV[i] .. '\0', '(' .. ARGV[i] .. '\1')
    if ARGV[i + 1] ~= '' then redis.call('ZADD', KEYS[1], 0, ARGV[i] .. '\0' .. ARGV[i + 1]) end
end
redis.call('DEL', KEYS[2])
return 1
"""


class Transaction(Generic[T]):
    """`work` runs many times, at first on guesses, so it must change nothing but its notes.

    It also gets their lineage: a token that changes when Redis loses them, or None while unknown.
    """

    def __init__(
        self, client: RedisClient, key: str, work: Callable[[Notes, str | None], T]
    ) -> None:
        self._client = client
        self._keys = (key, f"{key}:right-of-way")
        self._work = work
        self._token = os.urandom(8).hex()
        self._has_lost = False
        self._excerpt = Excerpt()
        self._version: str | None = None

    async def run(self, likely: Collection[Range]) -> tuple[T, str]:
        """What `work` returned, and the lineage of the notes that it left."""
        try:
            async with asyncio.timeout(_PATIENCE_S):
                return await self._run(likely)
        except TimeoutError:
            raise StoreUnavailableError(
                f"Redis at {self._client.address} was too slow or too busy to decide on "
                f"{self._keys[0]} within {_PATIENCE_S:g} seconds."
            ) from None

    async def _run(self, likely: Collection[Range]) -> tuple[T, str]:
        while True:
            excerpt, lineage = self._excerpt, self._version and self._version.partition(":")[0]
            try:
                result = self._work(excerpt, lineage)
            except (ValueError, LookupError, TypeError) as error:
                if not excerpt.missing:
                    raise StoreError(
                        f"The key {self._keys[0]} in Redis at {self._client.address} is damaged: "
                        f"{error}. Delete it; waiting runs will ask again."
                    ) from error
            if excerpt.missing or lineage is None:
                wanted, likely = [*likely, *excerpt.missing.values()], ()
                excerpt.start_over()
                if await self._read(wanted):
                    continue
            else:
                changes = excerpt.changes()
                if not (changes or self._has_lost):
                    return result, lineage
                if await self._write(changes, lineage := lineage or self._token):
                    return result, lineage
            await self._claim_and_read_again()

    async def _claim_and_read_again(self) -> None:
        wanted, pause_s = list(self._excerpt.fetched.values()), 0.002
        self._has_lost, self._excerpt, self._version = True, Excerpt(), None
        while not await self._read(wanted):
            await asyncio.sleep(random.SystemRandom().uniform(0, pause_s))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def _read(self, ranges: list[Range]) -> bool:
        claimant = self._token if self._has_lost else ""
        arguments = [claimant, *(part for each in ranges for part in each)]
        reply = await self._client.script(_READ, self._keys, arguments)
        if reply is None or self._version not in (None, reply[0]):
            return False
        self._version = reply[0]
        for each, members in zip(ranges, reply[1:], strict=True):
            parts = (member.partition("\0") for member in members)
            self._excerpt.add(each, [(key, body) for key, _, body in parts])
        return True

    async def _write(self, changes: dict[str, str | None], lineage: str) -> bool:
        arguments = [self._token, self._version or "", f"{lineage}:{self._token}"]
        for key, body in changes.items():
            arguments += [key, body or ""]
        return bool(await self._client.script(_WRITE, self._keys, arguments))
