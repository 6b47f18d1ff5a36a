"""What is Redis's own: outages, credentials, reclaiming, and the size of its streams."""

import sys
import traceback
import uuid

import pytest
import redis

from outlast import Engine, InvalidOptionError, OutlastError, StoreUnavailableError
from outlast.stores.redis_client import RedisClient
from outlast.transports import RedisTransport
from outlast.transports import redis as backend
from outlast.transports.contract import Dispatch
from tests.support.waiting import until
from tests.transports.support import Doubler, doubling, fan


@pytest.fixture
def admin(private_redis):
    with redis.Redis.from_url(private_redis.url, decode_responses=True) as client:
        yield client


@pytest.fixture
async def connect(private_redis):
    queues = []

    def connect(**options):
        transport = RedisTransport(private_redis.url, **options)
        queues.append(transport.connect("default", "runs", uuid.uuid4().hex))
        return queues[-1]

    yield connect
    for queue in queues:
        await queue.close()


def numbered(count, lane="lane"):
    return [Dispatch(lane, str(number)) for number in range(count)]


@pytest.mark.parametrize("mishap", ["flush", "kill"])
async def test_losing_redis_loses_no_work_and_repeats_none(url, private_redis, admin, mishap):
    transport, doubler = RedisTransport(private_redis.url), Doubler(is_open=False)
    async with (
        Engine(url, work=False, transport=transport) as client,
        Engine(url, handlers=doubler.handlers, max_handlers=2, transport=transport),
        Engine(url, workflows=[fan], transport=transport) as worker,
    ):
        runs = [await client.start(fan, 40), await client.start(doubling, 50)]
        await doubler.has_begun(2)
        await until(lambda: len(admin.keys("*:lane:*:0")) == 2, "a run and tasks in Redis")
        admin.flushall() if mishap == "flush" else private_redis.kill()
        doubler.gate.set()
        worker.register(doubling)
        assert [await run.result(timeout=30) for run in runs] == [list(range(0, 80, 2)), 100]
    assert sorted(doubler.inputs) == [*range(40), 50]


async def test_a_worker_that_starts_without_redis_logs_works_and_then_uses_it(
    url, private_redis, admin, caplog
):
    private_redis.kill()
    options = {"handlers": Doubler().handlers, "transport": RedisTransport(private_redis.url)}
    async with Engine(url, workflows=[doubling], **options) as engine:
        assert await engine.run(doubling, 1) == 2
        assert "Cannot reach Redis at 127.0.0.1" in caplog.text
        private_redis.start()

        async def goes_through_redis():
            assert await engine.run(doubling, 2) == 4
            return "cmdstat_xack" in admin.info("commandstats")

        await until(goes_through_redis, "a delivery")


async def test_a_wrong_password_is_named_and_never_shown(url, private_redis, admin, caplog):
    admin.config_set("requirepass", "right")
    wrong = private_redis.url.replace("//", "//:s3cret@")
    async with Engine(url, workflows=[doubling], transport=RedisTransport(wrong)) as engine:
        await until(lambda: "refused the credentials" in caplog.text, "the warning")
    client = RedisClient(wrong)
    with pytest.raises(InvalidOptionError) as raised:
        await client.call("PING")
    await client.close()
    shown = [caplog.text, repr(engine.transport), *traceback.format_exception(raised.value)]
    assert not any("s3cret" in text for text in shown)


async def test_a_password_shows_neither_by_a_gap_in_the_message_nor_by_an_echo(
    private_redis, admin
):
    async def complaint(password, *command):
        client = RedisClient(private_redis.url.replace("//", f"//:{password}@"))
        with pytest.raises(OutlastError) as raised:
            await client.call(*command)
        await client.close()
        return str(raised.value)

    long_one = "s3cret" * 30  # of which the server repeats only the beginning
    admin.config_set("requirepass", long_one)
    assert await complaint("user", "PING") == await complaint("other", "PING")
    # As from a server that has no AUTH.
    assert "s3cret" not in await complaint(long_one, "NO-AUTH", long_one)


async def test_a_call_to_a_server_that_hangs_ends(private_redis, admin):
    client = RedisClient(private_redis.url, timeout_s=0.1)
    admin.execute_command("CLIENT", "PAUSE", 2_000)
    with pytest.raises(StoreUnavailableError, match=r"did not answer within 0\.1 seconds"):
        await client.call("PING")
    await client.close()


@pytest.mark.parametrize(
    "bad",
    [
        *("s3cret", "http://:s3cret@127.0.0.1", "redis://", "redis://127.0.0.1/s3cret", None),
        *("redis://:s3cret/x@127.0.0.1", "redis://me:1/s3cret@127.0.0.1", "redis://h?s3cret=1"),
        *("redis://127.0.0.1,password=s3cret", "redis://127.0.0.1:1,password=a@s3cret"),
        "unix:///run/redis&password=s3cret",
    ],
)
def test_a_malformed_url_is_refused_without_repeating_it(bad):
    with pytest.raises(InvalidOptionError, match="The Redis URL is") as raised:
        RedisTransport(bad)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis.asyncio.connection", None)
    with pytest.raises(OutlastError, match=r'pip install "outlast\[redis\]"'):
        RedisTransport("redis://127.0.0.1")


async def test_what_a_dead_consumer_took_is_reclaimed_and_it_is_forgotten(connect, admin):
    dead, patient, heir = connect(), connect(reclaim_after="1h"), connect(reclaim_after=0)
    await dead.enqueue(numbered(3))
    await dead.take(["lane"], 2)
    assert await patient.take(["lane"], 1) == numbered(3)[2:]
    taken = await heir.take(["lane"], 5)
    assert taken == numbered(3)
    [stream] = admin.keys("*:lane:*:0")
    assert [each["pending"] for each in admin.xinfo_consumers(stream, "workers")] == [3]
    await heir.ack(taken)
    assert admin.keys() == ["outlast:runs:default:bell"]


async def test_what_nobody_takes_is_bounded_and_expires(connect, admin, monkeypatch):
    monkeypatch.setattr(backend, "_MAX_PER_STREAM", 5)
    queue = connect()
    for _ in range(3):
        await queue.enqueue(numbered(4))
    assert sorted(map(admin.xlen, admin.scan_iter(_type="stream"))) == [1, 5]
    assert all(admin.ttl(key) > 0 for key in admin.keys())  # noqa: SIM118


async def test_a_long_lane_starves_no_other(connect):
    queue = connect()
    await queue.enqueue([*numbered(10, "long"), *numbered(1, "short")])
    taken = [each for _ in range(2) for each in await queue.take(["long", "short"], 1)]
    assert {each.lane for each in taken} == {"long", "short"}


async def test_a_client_that_closes_at_once_has_enqueued_its_runs(url, private_redis, connect):
    async with Engine(url, work=False, transport=RedisTransport(private_redis.url)) as client:
        await client.start("job", id="last", priority=4)
    assert await connect().take(['["job",""]'], 5) == [Dispatch('["job",""]', "last", 4)]


async def test_a_worker_for_named_runs_swallows_no_dispatch(url, private_redis, connect):
    options = {"handlers": Doubler().handlers, "transport": RedisTransport(private_redis.url)}
    async with Engine(url, workflows=[doubling], only_runs=["mine"], **options) as engine:
        await engine.start(doubling, 1, id="another's")
        assert await engine.run(doubling, 2, id="mine") == 4
    left = await connect(reclaim_after="1h").take(['["doubling","1"]'], 5)
    assert "another's" in [each.id for each in left]
