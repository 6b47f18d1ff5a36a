"""A run is one trace, whichever processes work on it, and replay adds nothing to it."""

import asyncio
import contextlib
import json
import sys

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased
from opentelemetry.trace import StatusCode

from outlast import Engine, InvalidOptionError, SyncEngine, current_step, workflow
from tests.observability.support import Seen
from tests.support import forking
from tests.support.engines import double, doubling, listening, reaches
from tests.support.faulty_store import pages_in
from tests.support.waiting import until

ONE_STEP = ["start doubling", "start doubling > run doubling", "start doubling > step double"]


@pytest.fixture
def url(url_of_each_store):
    return url_of_each_store


@workflow
async def order(ctx) -> int:
    first = await ctx.step(double, 1, name="reserve")
    await ctx.wait_for_signal("go")
    return await ctx.step(double, first, name="ship")


def flaky():
    if current_step().attempt == 1:
        raise ConnectionError("no route")
    raise ValueError("declined")


@workflow
async def paying(ctx):
    await ctx.step(flaky, attempts=2, backoff=0)


async def test_a_run_joins_its_callers_trace_and_replay_repeats_no_span(url, seen):
    async with Engine(url, work=False, **seen.options) as client:
        with seen.span("request"):
            await client.start("order", id="r")
    async with Engine(url, workflows=[order], **seen.options) as first:
        await first.wait_for_run("r", terminal=False)
    async with Engine(url, workflows=[order], **seen.options) as second:
        await second.signal("r", "go")
        await second.wait_for_run("r")
    assert seen.tree() == [
        "request",
        "request > start order",
        "request > start order > run order",
        "request > start order > step reserve",
        "request > start order > step ship",
    ]
    [run], [reserve], [ship] = map(seen.spans, ["run order", "step reserve", "step ship"])
    assert run.start_time < reserve.start_time < ship.end_time < run.end_time
    assert dict(run.attributes) == {
        "outlast.namespace": "default",
        "outlast.run.id": "r",
        "outlast.workflow": "order",
        "outlast.workflow.version": "1",
        "outlast.status": "completed",
    }


async def test_a_repeated_start_adds_no_span(url, seen):
    async with Engine(url, workflows=[doubling], **seen.options) as engine:
        for _ in range(3):
            with seen.span("request"):
                await engine.run(doubling, 1, id="r")
    assert seen.tree() == ["request"] * 3 + [f"request > {path}" for path in ONE_STEP]


async def test_runs_with_no_caller_do_not_join_the_span_that_opened_the_engine(url, seen):
    async with Engine(url, work=False) as untraced:
        await untraced.start("doubling", 1, id="r")
    with seen.span("boot"):
        async with Engine(url, workflows=[doubling], **seen.options) as engine:
            await engine.wait_for_run("r")
    assert seen.tree() == ["boot", *ONE_STEP]


async def test_nothing_of_a_run_is_under_a_request_that_opened_or_woke_the_engine(seen):
    found = {}

    def look(where):
        found[where] = getattr(trace.get_current_span(), "name", None), dict(baggage.get_all())

    @contextlib.contextmanager
    def request(user):
        token = context.attach(baggage.set_baggage("user", user))
        with seen.span("request"):
            yield
        context.detach(token)

    @workflow
    class Job:
        def __init__(self):
            look("constructor")

        async def run(self, ctx):
            await ctx.step(look, "step")

    options = {"on_step": lambda *_: look("on_step"), **seen.options}
    with request("first"):
        async with Engine("memory://", workflows=[Job], **options) as engine:
            with request("second"):
                await engine.run(Job)
    assert found == {"constructor": (None, {}), "step": ("step look", {}), "on_step": (None, {})}


def test_the_blocking_engine_takes_the_calling_threads_span(url, seen):
    with SyncEngine(url, workflows=[doubling], **seen.options) as engine, seen.span("view"):
        engine.run(doubling, 1)
    assert "view > start doubling > step double" in seen.tree()


async def test_children_transactions_remote_steps_and_the_spans_of_steps_are_in_it(url, seen):
    def on_a_thread(*_):
        with seen.span("inner"):
            pass

    async def on_the_loop():
        on_a_thread()

    @workflow(name="all")
    async def everything(ctx):
        await ctx.step(on_a_thread, name="sync")
        await ctx.step(on_the_loop, name="async")
        await ctx.transaction(on_a_thread, name="sql")
        await ctx.remote_step("far", None)
        await ctx.child(doubling, 1)

    async with (
        Engine(url, workflows=[everything], **seen.options) as engine,
        Engine(url, workflows=[doubling], handlers={"far": on_a_thread}, **seen.options),
    ):
        await engine.run(everything)
    steps = [f"step {name}" for name in ("async", "far", "sql", "sync")]
    below = [*ONE_STEP, "run all", *steps, *(f"{step} > inner" for step in steps)]
    assert seen.tree() == sorted(["start all", *(f"start all > {path}" for path in below)])


async def test_each_attempt_has_a_span_with_its_error(url, seen):
    async with Engine(url, workflows=[paying], **seen.options) as engine:
        with pytest.raises(ValueError, match="declined"):
            await engine.run(paying)
    told = [
        (each.attributes["outlast.step.attempt"], each.attributes["outlast.outcome"])
        for each in seen.spans("step flaky")
    ]
    assert told == [(1, "retrying"), (2, "failed")]
    first, last, run = *seen.spans("step flaky"), *seen.spans("run paying")
    assert first.status.description == "ConnectionError: no route"
    assert "in flaky" in last.events[0].attributes["exception.stacktrace"]
    assert (run.status.status_code, run.attributes["error.type"]) == (
        StatusCode.ERROR,
        "ValueError",
    )


@pytest.mark.sqlite_only
@pytest.mark.parametrize("outcome", ["failed", "cancelled", "interrupted"])
async def test_a_step_that_is_stopped_says_by_what(url, seen, outcome):
    began = asyncio.Event()

    async def hang():
        began.set()
        await asyncio.Future()

    @workflow
    async def hanging(ctx):
        await ctx.step(hang, timeout="10ms" if outcome == "failed" else None)

    async with Engine(url, workflows=[hanging], drain_timeout=0, **seen.options) as engine:
        await engine.start(hanging, id="r")
        await began.wait()
        if outcome == "cancelled":
            await engine.cancel("r")
        if outcome != "interrupted":
            await engine.wait_for_run("r")
    [span] = await until(lambda: seen.spans("step hang"))
    assert span.attributes["outlast.outcome"] == outcome


async def test_a_run_that_a_client_ends_by_force_has_its_ending_in_its_trace(url, seen):
    async with Engine(url, workflows=[listening], **seen.options) as worker:
        await worker.start(listening, id="r")
        await reaches(worker, "r", "suspended")
    async with Engine(url, work=False, **seen.options) as client:
        await client.cancel("r", force=True)
    [span] = seen.spans("run listening")
    assert span.attributes["outlast.status"] == "cancelled"
    assert span.status.status_code is StatusCode.UNSET
    assert seen.tree() == ["start listening", "start listening > run listening"]


async def test_each_generation_of_an_endless_run_has_a_trace_linked_to_the_last(url, seen):
    @workflow
    async def counting(ctx, left: int):
        await ctx.step(double, left)
        if left:
            await ctx.continue_as_new(left - 1)

    async with Engine(url, workflows=[counting], **seen.options) as engine:
        await engine.run(counting, 2)
    starts = seen.spans("start counting")
    assert [each.parent for each in starts] == [None] * 3
    links = [[link.context.span_id for link in each.links] for each in starts]
    assert links == [[], [starts[0].context.span_id], [starts[1].context.span_id]]
    assert seen.tree().count("start counting > step double") == 3


async def test_a_retry_goes_on_in_the_same_trace(url, seen):
    async with Engine(url, workflows=[paying], **seen.options) as engine:
        await engine.start(paying, id="r")
        await engine.wait_for_run("r")
        await engine.retry("r")
        await engine.wait_for_run("r")
    assert len({span.context.trace_id for span in seen.spans()}) == 1
    assert (len(seen.spans("start paying")), len(seen.spans("run paying"))) == (1, 2)


async def test_a_run_that_began_untraced_gets_a_trace_from_there_on(url, seen):
    async with Engine(url, workflows=[order]) as untraced:
        await untraced.start(order, id="r")
        await untraced.wait_for_run("r", terminal=False)
    async with Engine(url, workflows=[order], **seen.options) as engine:
        await engine.signal("r", "go")
        await engine.wait_for_run("r")
    assert seen.tree() == ["start order", "start order > run order", "start order > step ship"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("fault", ["unavailable", "landed", "not landed"])
async def test_a_first_write_that_fails_leaves_one_whole_trace(store, seen, fault):
    async with Engine(store, work=False) as client:
        await client.start("doubling", 1, id="r")
    store.fail_once(fault, lambda batch: '"started"' in pages_in(batch))
    async with Engine(store, workflows=[doubling], **seen.options) as engine:
        await engine.wait_for_run("r")
    assert (store.faults, seen.tree()) == ([fault], ONE_STEP)


@pytest.mark.sqlite_only
async def test_the_samplers_choice_and_the_trace_state_hold_for_the_whole_run(url):
    state = trace.TraceState([("vendor", "a b"), ("other", "c")])
    sampled = trace.SpanContext(7, 9, True, trace.TraceFlags(trace.TraceFlags.SAMPLED), state)
    with contextlib.closing(Seen(sampler=ParentBased(ALWAYS_OFF))) as seen:
        async with Engine(url, workflows=[doubling], **seen.options) as engine:
            await engine.run(doubling, 1)
            assert seen.spans() == []
            with trace.use_span(trace.NonRecordingSpan(sampled)):
                await engine.run(doubling, 1)
        contexts = [(each.context.trace_id, each.context.trace_state) for each in seen.spans()]
    assert contexts == [(7, state)] * 3


@pytest.mark.sqlite_only
async def test_a_sampler_that_raises_harms_no_run(url, caplog):
    class Broken(ParentBased):
        def should_sample(self, *_args, **_options):
            raise RuntimeError("a bug in the application")

    with contextlib.closing(Seen(sampler=Broken(ALWAYS_OFF))) as seen:
        async with Engine(url, workflows=[doubling], **seen.options) as engine:
            assert await engine.run(doubling, 2) == 4
    assert caplog.text.count("Traces or metrics are being lost") == 1


@pytest.mark.parametrize("option", ["tracer_provider", "meter_provider"])
def test_what_is_no_provider_is_refused(option):
    with pytest.raises(InvalidOptionError, match=f"{option} is a str. Give an OpenTelemetry"):
        Engine("memory://", **{option: "http://collector"})


KILLED = """
import asyncio, os, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from outlast import Engine, workflow
from outlast.testing import create_test_engine

trace.set_tracer_provider(provider := TracerProvider())
lines = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(lines))

def work(name):
    if name in sys.argv:
        os.kill(os.getpid(), 9)

@workflow
async def job(ctx):
    for name in "abc":
        await ctx.step(work, name, name=name)

async def main():
    async with Engine("runs.db", workflows=[job]) as engine:
        await engine.run(job, id="r")
    async with create_test_engine(job) as t:
        await t.run(job)

asyncio.run(main())
"""


def test_the_global_provider_gets_one_trace_across_a_kill_and_none_from_a_test_engine(tmp_path):
    (tmp_path / "job.py").write_text(KILLED)
    lives = [forking.run([sys.executable, "job.py", at], cwd=tmp_path) for at in ("b", "never")]
    assert [life.returncode for life in lives] == [-9, 0], lives[-1].stderr
    start, *rest = [json.loads(line) for life in lives for line in life.stdout.splitlines()]
    assert [span["name"] for span in rest] == ["step a", "step b", "step c", "run job"]
    assert {(span["context"]["trace_id"], span["parent_id"]) for span in rest} == {
        (start["context"]["trace_id"], start["context"]["span_id"])
    }


UNTRACED = """
import sys
from outlast import SyncEngine, workflow
{first}

@workflow
async def job(ctx):
    await ctx.step(int)

with SyncEngine("memory://", workflows=[job]) as engine:
    engine.run(job)
sys.exit([name for name in sys.modules if name.startswith("{unwanted}")] or 0)
"""


@pytest.mark.parametrize(
    ("first", "unwanted"),
    [
        ("", "opentelemetry"),
        ("from opentelemetry import metrics, trace", "outlast._engine.otel.observer"),
    ],
)
def test_a_program_that_has_set_up_no_provider_pays_for_none(tmp_path, first, unwanted):
    (tmp_path / "job.py").write_text(UNTRACED.format(first=first, unwanted=unwanted))
    done = forking.run([sys.executable, "job.py"], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
