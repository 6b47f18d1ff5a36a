"""Queues on Redis streams and consumer groups.

A stream has no order but arrival, so each lane has one stream for each priority in use, and a
sorted set that lists them. A stream is deleted with its last entry. Consumers wait on the bell, a
stream of one entry that every enqueue replaces.
"""

from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import quote

from outlast._model.durations import Duration, to_seconds
from outlast._model.limits import check_name
from outlast.stores.redis_client import Argument, RedisClient
from outlast.transports.contract import Dispatch, Queue, QueueKind, Transport

# These bound what nobody takes. The poll finds whatever they cut off.
_MAX_PER_STREAM = 100_000
_KEEP_S = 86_400

_WAIT_S = 5.0

# KEYS: the bell. ARGV: the bounds, then for each stream its lane, priority, count and ids.
_ENQUEUE = """
local most, keep, at = tonumber(ARGV[1]), ARGV[2], 3
while at <= #ARGV do
    local lane, priority, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
    local stream = lane .. ':' .. priority
    if redis.call('EXISTS', stream) == 0 then
        redis.call('XGROUP', 'CREATE', stream, 'workers', '0', 'MKSTREAM')
    end
    for i = 1, math.min(count, most - redis.call('XLEN', stream)) do
        redis.call('XADD', stream, '*', 'id', ARGV[at + 2 + i])
    end
    redis.call('ZADD', lane, priority, priority)
    redis.call('EXPIRE', stream, keep)
    redis.call('EXPIRE', lane, keep)
    at = at + 3 + count
end
redis.call('XADD', KEYS[1], 'MAXLEN', 1, '*', 'ring', 1)
redis.call('EXPIRE', KEYS[1], keep)
"""

_FORGET_IF_IDLE = """
local function forget_if_idle(stream, consumer)
    if #redis.call('XPENDING', stream, 'workers', '-', '+', 1, consumer) == 0 then
        redis.call('XGROUP', 'DELCONSUMER', stream, 'workers', consumer)
    end
end
"""

# KEYS: the lanes. ARGV: the consumer, the limit, and after how many milliseconds to reclaim.
# Gives the lane's number, the priority, the entry's id and the dispatch's id of each.
_TAKE = (
    _FORGET_IF_IDLE
    + """
local consumer, limit, streams, taken = ARGV[1], tonumber(ARGV[2]), {}, {}
for number, lane in ipairs(KEYS) do
    -- More than the limit, since other consumers may hold all that the first ones have.
    for _, priority in ipairs(redis.call('ZREVRANGE', lane, 0, limit + 255)) do
        table.insert(streams, {number = number, priority = priority, rank = tonumber(priority)})
    end
end
table.sort(streams, function(a, b)
    if a.rank ~= b.rank then return a.rank > b.rank end
    return a.number < b.number
end)
for _, each in ipairs(streams) do
    if #taken >= limit then break end
    local stream = KEYS[each.number] .. ':' .. each.priority
    local function add(entries)
        for _, entry in ipairs(entries) do
            if entry then
                table.insert(taken, {each.number, each.priority, entry[1], entry[2][2]})
            end
        end
    end
    if redis.call('EXISTS', stream) == 0 then
        redis.call('ZREM', KEYS[each.number], each.priority)
    else
        local stale = redis.call(
            'XPENDING', stream, 'workers', 'IDLE', ARGV[3], '-', '+', limit - #taken)
        for _, entry in ipairs(stale) do
            add(redis.call('XCLAIM', stream, 'workers', consumer, 0, entry[1]))
            forget_if_idle(stream, entry[2])
        end
        if #taken < limit then
            local read = redis.call('XREADGROUP', 'GROUP', 'workers', consumer,
                'COUNT', limit - #taken, 'STREAMS', stream, '>')
            if read then add(read[1][2]) end
        end
        forget_if_idle(stream, consumer)
    end
end
return taken
"""
)

# ARGV: the consumer, then the lane, the priority and the entry's id of each dispatch.
_ACK = (
    _FORGET_IF_IDLE
    + """
for at = 2, #ARGV, 3 do
    local lane, priority, entry = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    local stream = lane .. ':' .. priority
    if redis.call('XACK', stream, 'workers', entry) == 1 then
        redis.call('XDEL', stream, entry)
        if redis.call('XLEN', stream) == 0 then
            redis.call('DEL', stream)
            redis.call('ZREM', lane, priority)
        else
            forget_if_idle(stream, ARGV[1])
        end
    end
end
"""
)


class RedisTransport(Transport):
    """For Redis 6.2 or later. Engines on different databases need different prefixes.

    What a consumer took and has not acknowledged within `reclaim_after` goes to another.
    """

    def __init__(self, url: str, *, prefix: str = "outlast", reclaim_after: Duration = 10) -> None:
        self._address = RedisClient(url).address
        self._url = url
        self._prefix = check_name(prefix, "prefix")
        self._reclaim_after_ms = round(1000 * to_seconds(reclaim_after, "reclaim_after"))

    def __repr__(self) -> str:
        return f"<RedisTransport {self._address}>"

    def connect(self, namespace: str, kind: QueueKind, consumer: str) -> Queue:
        root = f"{self._prefix}:{kind}:{quote(namespace, safe='')}"
        return _RedisQueue(RedisClient(self._url), root, consumer, self._reclaim_after_ms)


class _RedisQueue(Queue):
    def __init__(self, redis: RedisClient, root: str, consumer: str, reclaim_after_ms: int) -> None:
        self._redis = redis
        self._root = root
        self._bell = f"{root}:bell"
        self._consumer = consumer
        self._reclaim_after_ms = reclaim_after_ms
        self._last_ring = "0"
        self._takes = 0

    def _key_of(self, lane: str) -> str:
        return f"{self._root}:lane:{quote(lane, safe='')}"

    async def enqueue(self, dispatches: Sequence[Dispatch]) -> None:
        streams: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
        for dispatch in dispatches:
            streams[dispatch.lane, dispatch.priority].append(dispatch.id)
        arguments: list[Argument] = [_MAX_PER_STREAM, _KEEP_S]
        for (lane, priority), ids in streams.items():
            arguments += [self._key_of(lane), priority, len(ids), *ids]
        await self._redis.script(_ENQUEUE, [self._bell], arguments)

    async def take(self, lanes: Sequence[str], limit: int) -> list[Dispatch]:
        # Lanes take turns at going first, so that a long one starves no other of its priority.
        self._takes += 1
        first = self._takes % max(len(lanes), 1)
        lanes = [*lanes[first:], *lanes[:first]]
        taken = await self._redis.script(
            _TAKE, list(map(self._key_of, lanes)), [self._consumer, limit, self._reclaim_after_ms]
        )
        return [
            Dispatch(lanes[number - 1], dispatch_id, int(priority), entry)
            for number, priority, entry, dispatch_id in taken
        ]

    async def ack(self, dispatches: Sequence[Dispatch]) -> None:
        arguments: list[Argument] = [self._consumer]
        for dispatch in dispatches:
            arguments += [self._key_of(dispatch.lane), dispatch.priority, dispatch.receipt]
        await self._redis.script(_ACK, [], arguments)

    async def wait(self) -> None:
        # After silence or a failure it starts from 0, since the bell may be another server's.
        after, self._last_ring = self._last_ring, "0"
        rung = await self._redis.call(
            "XREAD", "BLOCK", round(1000 * _WAIT_S), "STREAMS", self._bell, after, blocks_s=_WAIT_S
        )
        if rung:
            [(_, entries)] = rung
            self._last_ring = entries[-1][0]

    async def close(self) -> None:
        await self._redis.close()
