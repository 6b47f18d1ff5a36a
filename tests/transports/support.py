import asyncio
from functools import partial

from outlast import current_step, workflow
from outlast.stores.contract import Edit
from outlast.stores.notes import LAST_KEY
from outlast.transports import ledger
from tests.support.waiting import until


@workflow
async def doubling(ctx, number: int) -> int:
    return await ctx.remote_step("double", number, returns=int)


@workflow
async def fan(ctx, count: int) -> list[int]:
    return await asyncio.gather(*(ctx.remote_step("double", n) for n in range(count)))


class Doubler:
    """A handler that notes its calls, and answers once its gate is open."""

    def __init__(self, *, is_open=True):
        self.inputs, self.steps = [], []
        self.gate = asyncio.Event()
        self.handlers = {"double": self.double}
        if is_open:
            self.gate.set()

    async def double(self, number: int) -> int:
        self.inputs.append(number)
        self.steps.append(current_step())
        await self.gate.wait()
        return 2 * number

    async def has_begun(self, count=1):
        await until(lambda: len(self.inputs) >= count, f"{count} tasks to begin")


def task_notes(engine):
    topics = (ledger.HOLDS, ledger.topic_of("double"))
    return [
        key for t in topics for key, _ in engine.store.read_notes("default", t, "", LAST_KEY, 999)
    ]


def purpose_of(write):
    """What a write does to the ledger, if anything."""
    if not (isinstance(write, Edit) and any(topic.startswith("tasks/") for topic in write.topics)):
        return None
    return write.change.func.__name__.strip("_") if isinstance(write.change, partial) else "take"
