"""`RedisAdmission` when Redis forgets, goes back in time, goes away or is fought over."""

import asyncio
import contextlib
import subprocess
import sys

import pytest
import redis

from outlast import InvalidOptionError, Limit, StoreError, StoreUnavailableError
from outlast.admission import RedisAdmission
from outlast.stores.redis_client import RedisClient
from outlast.testing.conformance._admission_scene import together, woken


@pytest.fixture
def scene(new_scene, redis_url, redis_prefix):
    return new_scene(lambda: RedisAdmission(redis_url, prefix=redis_prefix))


@pytest.fixture
def private_scene(new_scene, private_redis):
    return new_scene(lambda: RedisAdmission(private_redis.url))


@pytest.fixture
def admin(private_redis):
    with redis.Redis.from_url(private_redis.url) as client:
        yield client


class Wire:
    """Counts round trips, and runs `after` between a script and its answer."""

    def __init__(self):
        self.trips, self.writes, self.after = 0, 0, None


@pytest.fixture
def wire(monkeypatch):
    wire, script = Wire(), RedisClient.script

    async def watched(client, source, keys, args):
        reply, writes = await script(client, source, keys, args), "ZADD" in source
        wire.trips, wire.writes = wire.trips + 1, wire.writes + writes
        if wire.after is not None:
            await wire.after(client, writes)
        return reply

    monkeypatch.setattr(RedisClient, "script", watched)
    return wire


async def test_after_a_flush_a_holder_takes_its_places_back(private_scene, admin):
    holder, other = private_scene.worker(), private_scene.worker()
    await holder.takes("a")
    await other.waits("b")
    admin.flushall()
    await holder.reviews()
    await other.waits("b")
    await holder.releases("a", waking=["b"])


async def test_a_cap_that_a_flush_let_slip_comes_back(private_scene, admin):
    holder, other = private_scene.worker(), private_scene.worker()
    await holder.takes("a")
    admin.flushall()
    await other.takes("b")
    await other.waits("c")
    await holder.reviews()
    await other.releases("b")
    await holder.releases("a", waking=["c"])


async def test_a_place_that_a_snapshot_brings_back_is_freed(private_scene, admin):
    holder, other = private_scene.worker(), private_scene.worker()
    await holder.takes("a")
    (key,) = admin.keys()
    snapshot = admin.dump(key)
    await holder.releases("a")
    admin.restore(key, 0, snapshot, replace=True)
    await other.waits("b")
    await holder.reviews(waking=["b"])


async def test_calls_fail_while_redis_is_dead_and_go_on_after(private_scene, private_redis):
    worker = private_scene.worker()
    await worker.takes("a")
    private_redis.kill()
    calls = [worker.review(), *(worker.acquire(str(number)) for number in range(200))]
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(error, StoreUnavailableError)
        assert "Cannot reach Redis at 127.0.0.1" in str(error)
    private_redis.start()
    await worker.waits("b")
    await worker.serves("a", "b")


async def test_a_wrong_password_is_named_and_not_shown(new_scene, private_redis, admin):
    admin.config_set("requirepass", "right")
    url = private_redis.url.replace("//", "//:hunter2@")
    worker = new_scene(lambda: RedisAdmission(url)).worker()
    with pytest.raises(InvalidOptionError, match="refused the credentials") as raised:
        await worker.acquire("a")
    assert "hunter2" not in f"{raised.value!r} {worker.admission!r}"


async def test_a_full_redis_refuses_a_call_whole(private_scene, admin):
    worker = private_scene.worker()
    await worker.takes("a")
    await worker.waits("b")
    admin.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailableError, match="maxmemory"):
        await worker.release("a")
    admin.config_set("maxmemory", 0)
    await worker.reviews(waking=["b"])


async def test_a_damaged_key_is_named(private_scene, admin):
    worker = private_scene.worker()
    await worker.takes("a")
    (key,) = admin.keys()
    admin.zadd(key, {"#\0[": 0})
    with pytest.raises(StoreError, match=r"the limit.* is damaged"):
        await worker.review()


def test_redis_is_needed_only_by_its_own_backend():
    program = (
        "import sys; sys.modules['redis'] = None\n"
        "from outlast.admission import *\n"
        "MemoryAdmission(); print('imported'); RedisAdmission('redis://unused')"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "imported\n"
    assert 'pip install "outlast[redis]"' in ran.stderr


async def test_prefixes_keep_deployments_apart(new_scene, redis_url, redis_prefix):
    prefixes = iter([f"{redis_prefix}:one", f"{redis_prefix}:two"])
    scene = new_scene(lambda: RedisAdmission(redis_url, prefix=next(prefixes)))
    await scene.worker().takes("a")
    await scene.worker().takes("b")
    with pytest.raises(InvalidOptionError, match="prefix"):
        RedisAdmission(redis_url, prefix="")


async def test_calls_take_few_round_trips(scene, wire):
    scene.limit, worker = Limit(concurrency=1, rate="1000/s"), scene.worker()

    async def trips(*calls):
        wire.trips = wire.writes = 0
        await together(calls)
        return wire.trips

    assert await trips(worker.acquire("a")) == 2
    assert await trips(worker.acquire("b")) <= 3
    assert (await trips(worker.review()), wire.writes) == (1, 0)
    assert await trips(worker.release("a")) <= 3
    assert await trips(worker.acquire("b")) == 2
    assert await trips(*(worker.acquire(str(n), fairness_key=str(n % 40)) for n in range(128))) < 12
    scene.limit = Limit(concurrency=1_000)
    assert await trips(worker.review()) < 10  # it wakes 100


@pytest.mark.parametrize("mishap", [StoreUnavailableError("no answer"), asyncio.CancelledError()])
async def test_a_grant_whose_answer_was_lost_counts_once(scene, wire, mishap):
    scene.limit, worker = Limit(rate="1/hour"), scene.worker()

    async def lose_the_answer(client, wrote):
        if wrote:
            wire.after = None
            raise mishap

    wire.after = lose_the_answer
    with pytest.raises(type(mishap)):
        await worker.acquire("a")
    await worker.reviews()
    await worker.takes("a")


async def test_a_cancelled_caller_spoils_no_call_that_shared_its_transaction(scene, wire):
    scene.limit, worker = Limit(rate="3/hour"), scene.worker()
    calls = [asyncio.ensure_future(worker.acquire(ticket_id)) for ticket_id in "abc"]

    async def cancel_the_second(client, wrote):
        if wire.writes == 2:
            wire.after = None
            calls[1].cancel()
            await asyncio.sleep(0)

    wire.after = cancel_the_second
    await asyncio.wait(calls)
    assert calls[1].cancelled()
    assert calls[2].result().granted


async def test_a_slow_transaction_is_not_starved_by_quick_ones(scene, wire):
    slow, quick = scene.worker(), scene.worker()
    rivals = []

    async def let_a_rival_in(client, wrote):
        if asyncio.current_task() is slow_call and not wrote:
            assert len(rivals) < 20, "starved"
            rivals.append(asyncio.ensure_future(quick.acquire(f"rival {len(rivals)}")))
            await asyncio.wait(rivals[-1:], timeout=0.05)

    wire.after = let_a_rival_in
    slow_call = asyncio.ensure_future(slow.acquire("slow"))
    decisions = [await slow_call, *await together(rivals)]
    assert sum(each.granted for each in decisions) == 1


async def test_a_worker_that_stalls_with_the_right_of_way_only_delays_others(scene, wire):
    stalled, other = scene.worker(), scene.worker()
    scene.limit, decisions = Limit(concurrency=2), []

    async def overtake(client, wrote):
        if asyncio.current_task() is call and not wrote and len(decisions) < 2:
            decisions.append(await asyncio.ensure_future(other.acquire(str(len(decisions)))))

    wire.after = overtake
    call = asyncio.ensure_future(stalled.acquire("late"))
    assert not (await call).granted
    assert [each.granted for each in decisions] == [True, True]
    assert woken(await other.release("0")) == ["late"]


RACER = """
import asyncio, os, sys, time, types
from outlast import Limit
from outlast.admission import RedisAdmission
from outlast.admission.contract import Ticket

async def main():
    admission, limit = RedisAdmission(sys.argv[1], prefix=sys.argv[2]), Limit(rate="300/day")
    access = types.SimpleNamespace(namespace="race", id=str(os.getpid()), now=time.time)
    print("ready", flush=True)
    input()
    grants = 0
    for number in range(150):
        ticket = Ticket(id=f"{access.id} {number}", run_id="run", since=time.time())
        grants += (await admission.acquire(access, "name", limit, ticket)).granted
    await admission.close()
    print(grants)

asyncio.run(main())
"""


def test_processes_that_race_share_one_exact_rate(redis_url, redis_prefix):
    command = [sys.executable, "-c", RACER, redis_url, redis_prefix]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 4
        for racer in racers:
            racer.stdin.write("go\n")
        assert sum(int(racer.stdout.read()) for racer in racers) == 300
