"""The application whose data each release's folder holds.

Those folders were made from this code, so add to it and leave what is here as it is.
"""

from datetime import UTC, date, datetime
from decimal import Decimal

from pydantic import BaseModel

from outlast import Backoff, Engine, Every, Limit, current_step, workflow
from outlast.agents import Agents, ToolCall, tool
from outlast.idempotency import Answer, Request, handle_idempotent
from outlast.testing import ScriptedModel

MADE_AT = datetime(2020, 1, 1, 0, 30, tzinfo=UTC).timestamp()  # on every store's clock
TRACE_ID = 0x0123456789ABCDEF0123456789ABCDEF
LARGE = "0123456789" * 200

# For each run, what its steps have done in this process. Steps that were recorded do nothing more.
done = {}
stalls = {}  # by run: what `hang` awaits


class Order(BaseModel):
    number: int
    price: Decimal
    due: date


ORDER = Order(number=42, price=Decimal("9.50"), due=date(2020, 2, 29))


def act(what: str) -> str:
    done.setdefault(current_step().run_id, []).append(what)
    return what


def take_back(what: str) -> None:
    act(f"undo {what}")


def call_twice() -> int:
    act("call")
    if current_step().attempt == 1:
        raise ConnectionError("the line is busy")
    return current_step().attempt


def ship() -> None:
    raise ValueError("no van")


async def hang() -> str:
    """Under way when the data is copied, as if its worker had been killed."""
    act("hang")
    key = current_step().idempotency_key
    if (stall := stalls.pop(current_step().run_id, None)) is not None:
        await stall(key)
    return key


def book(connection, what: str) -> int:
    connection.execute(f"INSERT INTO books VALUES ('{what}')")
    return connection.execute("SELECT count(*) FROM books").fetchone()[0]


@workflow(tags=["orders"])
async def signalled(ctx, order: Order) -> Order:
    await ctx.step(act, "reserve")
    discount = await ctx.wait_for_signal("go", int)
    return order.model_copy(update={"price": order.price - discount})


@workflow
async def sleeping(ctx) -> str:
    await ctx.sleep("1h")
    return await ctx.step(act, "wake")


@workflow
async def retrying(ctx) -> int:
    return await ctx.step(call_twice, attempts=2, backoff=Backoff(3600, maximum=3600))


@workflow
async def expecting(ctx, number: int) -> Order:
    return await ctx.wait_for_event("paid", Order, match={"number": number})


@workflow(on="joined")
async def welcoming(ctx, name: str) -> str:
    return f"welcome, {name}"


@workflow
async def parent(ctx) -> list[str]:
    return await ctx.all(sleeping, [None, None], concurrency=1)


@workflow(singleton=lambda account: account)
async def single(ctx, account: str) -> int:
    return await ctx.wait_for_signal("go", int)


@workflow(schedule=Every("1h", missed="all"))
async def hourly(ctx, tick: datetime) -> int:
    return tick.hour


@workflow
async def limited(ctx) -> str:
    return await ctx.step(hang, limit="line")


@workflow
async def remote(ctx, handler: str) -> str:
    return await ctx.remote_step(handler, "parcel", returns=str)


@workflow
async def booking(ctx) -> int:
    await ctx.transaction(book, "debit")
    await ctx.wait_for_signal("go")
    return await ctx.transaction(book, "credit")


@workflow
async def saga(ctx) -> None:
    await ctx.step(act, "charge", undo=take_back)
    await ctx.wait_for_signal("go")
    await ctx.step(ship)


@workflow
async def reporting(ctx) -> None:
    ctx.set_state("stage", "begun")
    ctx.emit("first")
    await ctx.wait_for_signal("go")
    ctx.set_state("stage", "ended")
    ctx.emit("second")


@workflow
async def continuing(ctx, total: int) -> int:
    total += await ctx.wait_for_signal("go", int)
    if total < 2:
        ctx.continue_as_new(total)
    return total


@workflow
async def heavy(ctx, text: str) -> str:
    result = await ctx.step(act, text[::-1])
    await ctx.wait_for_signal("go")
    return text + result


WORKFLOWS = [
    *(signalled, sleeping, retrying, expecting, welcoming, parent, single, hourly, limited),
    *(remote, booking, saga, reporting, continuing, heavy),
]


def engine_on(store, blobs, **options):
    limits = {"line": Limit(concurrency=1, rate="100/h")}
    return Engine(
        store, workflows=WORKFLOWS, limits=limits, blobs=blobs, blob_threshold=1024, **options
    )


def label(what: str) -> str:
    return f"label for {what}"


@tool(needs_approval=True)
def refund(amount: Decimal) -> str:
    """Refund an order."""
    return f"Refunded {amount}."


def _answer(request):
    last = request.messages[-1]
    if last.text == "Refund it.":
        return ToolCall("1", "refund", '{"amount": 20}')
    return f"I heard: {last.text}"


def agents_on(engine):
    return Agents(engine, model=ScriptedModel(_answer), tools=[refund])


async def post(store, key, handler, body=b"note"):
    request = Request("POST", "/notes", "draft=1", [("Idempotency-Key", key)], body)
    return await handle_idempotent(request, handler, store=store, owner="user 7")


async def create_note(request):
    request.created(f"notes/{request.key}")
    return Answer(201, [("location", f"/notes/{request.key}")], b"\x00\xff\r\n")


def long_test(resumable):
    return resumable.step(create_order, 42, rollback=delete_order)


def create_order(number: int) -> Order:
    print("created", number)
    return Order(number=number, price=Decimal("9.50"), due=date(2020, 2, 29))


def delete_order(order: Order) -> None:
    print("deleted", order.number, order.price)
