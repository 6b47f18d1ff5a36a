"""Bodies whose course depends on what finishes first.

The committed histories were recorded from these, so add new ones and leave the old as they are.
Each hands its course to a last step, so a replay that takes another course is a divergence.
"""

import asyncio
import contextlib
import contextvars
from collections import defaultdict

from outlast import current_step, workflow
from tests.support.crashing import crash_point, note

SOON, NEVER = 0.05, 3600
COURSES = {}  # for each workflow: what its body must see, or None where that is left to chance

_finished = defaultdict(asyncio.Event)
_branch = contextvars.ContextVar("branch", default="nobody")


async def work(name: str, after: str | None = None) -> str:
    """Finishes after the step `after` has. Fails if its name begins with "bad"."""
    run_id = current_step().run_id
    if after is not None:
        await _finished[run_id, after].wait()
    note(name)
    _finished[run_id, name].set()
    if name.startswith("bad"):
        raise ValueError(name)
    return name


async def report(course: str) -> None:
    note(f"course: {course}")
    await crash_point()


def race(expected):
    def decorate(body):
        async def reporting(ctx):
            course = []
            await body(ctx, course)
            await ctx.step(report, " ".join(course))
            return " ".join(course)

        reporting.__name__ = body.__name__
        COURSES[made := workflow(reporting)] = expected
        return made

    return decorate


async def branch(ctx, course, name, after=None):
    try:
        course.append(await ctx.step(work, name, after))
    except asyncio.CancelledError:
        course.append(f"{name}-cancelled")
        raise
    return name


@race("c b a a+b+c")
async def gather_in_reverse(ctx, course):
    plan = [("a", "b"), ("b", "c"), ("c", None)]
    course.append("+".join(await asyncio.gather(*(branch(ctx, course, *p) for p in plan))))


@race("bad2")
async def gather_first_failure(ctx, course):
    try:
        await asyncio.gather(ctx.step(work, "slow", "nothing"), ctx.step(work, "bad2"))
    except ValueError as error:
        course.append(str(error))


@race("a slow-cancelled bad")
async def task_group_fails(ctx, course):
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(branch(ctx, course, "slow", "nothing"))
            group.create_task(branch(ctx, course, "bad", "a"))
            group.create_task(branch(ctx, course, "a"))
    except* ValueError as errors:
        course.append(str(errors.exceptions[0]))


@race(None)
async def task_group_cancels_many(ctx, course):
    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            for number in range(20):
                group.create_task(branch(ctx, course, str(number), "nothing"))
            group.create_task(branch(ctx, course, "bad"))


@race("b a-cancelled")
async def wait_first_completed(ctx, course):
    tasks = [asyncio.create_task(branch(ctx, course, *p)) for p in [("a", "nothing"), ("b", None)]]
    _, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.wait(pending)


@race(None)
async def wait_set_order(ctx, course):
    await asyncio.wait_for(ctx.step(work, "first"), NEVER)
    tasks = [asyncio.create_task(ctx.step(work, str(number))) for number in range(11)]
    done, _ = await asyncio.wait([*tasks, asyncio.shield(ctx.step(work, "shielded"))])
    course.extend(each.result() for each in done)


@race("a b c")
async def wait_set_order_after_wait_for(ctx, course):
    # On Python 3.11 alone, each wait_for makes a task. Counted, six would wrap a small set around.
    for number in range(6):
        await asyncio.wait_for(ctx.step(work, str(number)), NEVER)
    done, _ = await asyncio.wait([asyncio.create_task(ctx.step(work, name)) for name in "abc"])
    course.extend(each.result() for each in done)


@race("pending=1")
async def wait_times_out(ctx, course):
    task = asyncio.create_task(ctx.step(work, "slow", "nothing"))
    _, pending = await asyncio.wait([task], timeout=SOON)
    course.append(f"pending={len(pending)}")


@race("b c a")
async def as_completed_of_coroutines(ctx, course):
    plan = [("a", "c"), ("b", None), ("c", "b")]
    for each in asyncio.as_completed([ctx.step(work, *p) for p in plan]):
        course.append(await each)


@race(" ".join([*map(str, range(12)), "late"]))
async def as_completed_of_finished_tasks(ctx, course):
    tasks = [asyncio.create_task(ctx.step(work, str(number))) for number in range(12)]
    await asyncio.gather(*tasks)
    for each in asyncio.as_completed([ctx.step(work, "late"), *tasks]):
        course.append(await each)


@race("a slow-cancelled timeout")
async def wait_for_in_time_and_late(ctx, course):
    await asyncio.wait_for(branch(ctx, course, "a"), NEVER)
    try:
        await asyncio.wait_for(branch(ctx, course, "slow", "nothing"), SOON)
    except TimeoutError:
        course.append("timeout")


@race("short long")
async def wait_for_beside_a_timer(ctx, course):
    # Python 3.11 sets these timers in another order than its successors.
    async def nap(name, seconds):
        await asyncio.sleep(seconds)
        course.append(name)

    await asyncio.gather(asyncio.wait_for(nap("short", SOON), NEVER), nap("long", 2 * SOON))


@race("a slow-cancelled timeout")
async def timeout_in_time_and_late(ctx, course):
    async with asyncio.timeout(NEVER):
        await branch(ctx, course, "a")
        try:
            async with asyncio.timeout(SOON):
                await branch(ctx, course, "slow", "nothing")
        except TimeoutError:
            course.append("timeout")


@race("timeout kept")
async def shield_outlives_a_timeout(ctx, course):
    task = asyncio.create_task(branch(ctx, course, "kept", "release"))
    try:
        await asyncio.wait_for(asyncio.shield(task), SOON)
    except TimeoutError:
        course.append("timeout")
    await ctx.step(work, "release")
    await task


@race("+a +b b +c c +d d a")
async def semaphore(ctx, course):
    slots = asyncio.Semaphore(2)

    async def limited(name, after=None):
        async with slots:
            course.append(f"+{name}")
            await branch(ctx, course, name, after)

    await asyncio.gather(limited("a", "d"), limited("b"), limited("c"), limited("d"))


@race("b1 b2 a1 a2")
async def lock(ctx, course):
    guard = asyncio.Lock()

    async def guarded(name, after=None):
        await ctx.step(work, name, after)
        async with guard:
            await branch(ctx, course, f"{name}1")
            await branch(ctx, course, f"{name}2")

    await asyncio.gather(guarded("a", "b"), guarded("b"))


@race("b woke-b woke-a")
async def event(ctx, course):
    ready = asyncio.Event()

    async def waiter(name, after=None):
        await ctx.step(work, f"enter-{name}", after)
        await ready.wait()
        course.append(f"woke-{name}")

    async def setter():
        await branch(ctx, course, "b", "enter-a")
        ready.set()

    await asyncio.gather(waiter("a", "enter-b"), waiter("b"), setter())


@race("used-c used-a used-b")
async def queue(ctx, course):
    items = asyncio.Queue(maxsize=1)

    async def produce(name, after=None):
        await items.put(await ctx.step(work, name, after))

    async def consume():
        for _ in range(3):
            await branch(ctx, course, f"used-{await items.get()}")

    await asyncio.gather(produce("a", "c"), produce("b", "used-c"), produce("c"), consume())


@race("page0 page1 closed")
async def async_generator(ctx, course):
    async def pages():
        try:
            for number in range(5):
                yield await ctx.step(work, f"page{number}")
        finally:
            await branch(ctx, course, "closed")

    async with contextlib.aclosing(pages()) as stream:
        async for page in stream:
            course.append(page)
            if page == "page1":
                break


@race("b a nobody")
async def context_variables(ctx, course):
    async def named(name, after=None):
        _branch.set(name)
        await ctx.step(work, name, after)
        course.append(_branch.get())

    await asyncio.gather(named("a", "b"), named("b"))
    course.append(_branch.get())


@race(None)
async def clock_and_chance(ctx, course):
    await ctx.sleep(SOON)
    course.extend(map(str, [ctx.now().timestamp(), ctx.random.random(), ctx.uuid()]))
