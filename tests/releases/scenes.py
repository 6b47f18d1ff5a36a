"""Brings each kind of store to the moment at which it is copied, with work under way."""

import asyncio
import contextlib

import httpx
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from outlast.idempotency import Answer
from outlast.outbox import Outbox
from outlast.testing import Resumable
from tests.releases import shop
from tests.support.engines import DAY, reaches, sql
from tests.support.waiting import until

GO = {"go": 1}


@contextlib.asynccontextmanager
async def runs_under_way(url, store, blobs, clock):
    sql(url, "CREATE TABLE books (entry text)")
    sql(url, "CREATE TABLE keys (key text)")  # that a step gave to the world before it was cut off
    tracing = TracerProvider(shutdown_on_exit=False)
    options = {"handlers": {"label": shop.label}, "tracer_provider": tracing, "drain_timeout": 0}
    clock.set(shop.MADE_AT - 7200)
    async with shop.engine_on(store, blobs, **options) as engine:
        await _finish_some(engine, clock)
        await _begin_others(engine, url)
        await _talk(shop.agents_on(engine))
        yield engine


async def _finish_some(engine, clock):
    async def start(workflow, input=None, until="completed", **options):
        run = await engine.start(workflow, input, id=f"ended-{workflow.name}", **options)
        await reaches(engine, run.id, until)

    await start(shop.signalled, shop.ORDER, signals=GO)
    await engine.publish("paid", shop.ORDER, id="first payment")
    await start(shop.expecting, 42)
    await start(shop.single, "account", signals=GO)
    await start(shop.limited)
    await start(shop.remote, "label")
    await start(shop.booking, signals=GO)
    await start(shop.saga, until="failed", signals=GO)
    await start(shop.reporting, signals=GO)
    await start(shop.continuing, 0, signals=[("go", 1), ("go", 1)])
    await start(shop.heavy, shop.LARGE, signals=GO)
    for workflow in (shop.sleeping, shop.retrying, shop.parent):
        await start(workflow, until="suspended")
    for tick in ("20191231T230000Z", "20200101T000000Z"):
        await until(lambda: _only_timers_are_left(engine))
        clock.advance("1h")
        await engine.resume_due_timers()
        await until(lambda tick=tick: engine.find_runs(f"hourly-{tick}"))
    await engine.wait_for_run("ended-parent")
    await engine.start(shop.saga, id="cancelled-saga")
    await reaches(engine, "cancelled-saga", "suspended")
    await engine.cancel("cancelled-saga")
    for run in await engine.list_runs():
        await engine.wait_for_run(run.id)


async def _only_timers_are_left(engine):
    runs = await engine.list_runs(workflow="sleeping", status="suspended")
    return any(run.parent for run in runs)


async def _begin_others(engine, url):
    async def start(workflow, input=None, id=None, until="suspended", **options):
        run = await engine.start(workflow, input, id=id or workflow.name, **options)
        await reaches(engine, run.id, until)

    request = trace.SpanContext(shop.TRACE_ID, 1, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    with trace.use_span(trace.NonRecordingSpan(request)):
        await start(shop.signalled, shop.ORDER, priority=3, tags=["urgent"])
    await engine.signal("signalled", "other", "unread", id="early")
    for workflow in (shop.sleeping, shop.retrying, shop.parent, shop.booking, shop.saga):
        await start(workflow)
    await until(lambda: _only_timers_are_left(engine))
    await start(shop.sleeping, id="delayed", until="pending", delay="1h")
    await start(shop.expecting, 42)
    await engine.publish("paid", shop.ORDER.model_copy(update={"number": 7}), id="kept")
    await start(shop.single, "account")
    await start(shop.single, "account", id="single-next", until="pending", signals=GO)
    await start(shop.remote, "stamp")
    await start(shop.reporting)
    await start(shop.continuing, 0, signals=GO)
    await start(shop.heavy, shop.LARGE)

    async def stall(key):
        sql(url, "INSERT INTO keys VALUES (?)", key)
        await asyncio.Future()

    shop.stalls["limited"] = stall
    await start(shop.limited, until="running")
    await until(lambda: not shop.stalls)
    await start(shop.limited, id="limited-next")


async def _talk(agents):
    agent = await agents.open("ticket")
    await agent.ask("Hello.")
    await agent.followup("Refund it.")
    await until(agent.approvals)
    await reaches(agents.engine, "agent:ticket:2", "suspended")
    await agent.followup("Thanks.")


@contextlib.asynccontextmanager
async def _in_the_midst_of(work):
    """`work(stall)` awaits `stall()` at some point, and gets no further."""
    arrived = asyncio.Event()

    async def stall(_request=None):
        arrived.set()
        await asyncio.Future()

    async with asyncio.TaskGroup() as group:
        task = group.create_task(work(stall))
        await arrived.wait()
        yield
        task.cancel()


@contextlib.asynccontextmanager
async def requests_under_way(store):
    async def delete_note(request):
        request.deleted("notes/gone")
        return Answer(204)

    await shop.post(store, "stored", shop.create_note)
    await shop.post(store, "gone", shop.create_note)
    await shop.post(store, "deletion", delete_note)
    async with _in_the_midst_of(lambda stall: shop.post(store, "claimed", stall)):
        yield


@contextlib.asynccontextmanager
async def items_under_way(path, clock):
    statuses = {"/sent": 201, "/refused": 422, "/paused": 503}

    def answer(request):
        return httpx.Response(statuses[request.url.path], json={"path": request.url.path})

    @contextlib.asynccontextmanager
    async def outbox_with(server):
        network = httpx.MockTransport(server)
        async with (
            httpx.AsyncClient(base_url="https://api.example", transport=network) as client,
            Outbox(path, client=client, clock=clock.now, drain_timeout=0) as outbox,
        ):
            yield outbox

    async def write(outbox, key, **options):
        await outbox.write("POST", f"/{key}", content=key.encode(), key=key, **options)

    async def send_one(stall):
        async with outbox_with(stall) as outbox:
            await write(outbox, "sending")
            await outbox.flush()

    async with outbox_with(answer) as outbox:
        clock.set(shop.MADE_AT - 30 * DAY)
        await write(outbox, "old", attempted=True)
        clock.set(shop.MADE_AT)
        await write(outbox, "sent")
        await write(outbox, "refused")
        await write(outbox, "paused", order_key="line")
        await write(outbox, "behind", order_key="line")
        await outbox.flush()
        async with _in_the_midst_of(send_one):
            await write(outbox, "waiting", params={"q": "é"}, headers={"x-shop": "7"})
            yield


def fail_a_long_test(root):
    with contextlib.suppress(AssertionError), Resumable("long", resume=False, root=root) as steps:
        shop.long_test(steps)
        raise AssertionError
