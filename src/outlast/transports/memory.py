"""A transport within one event loop, for tests and single processes."""

import asyncio
import logging
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Coroutine
from typing import Any

from outlast._model.errors import InvalidOptionError, OutlastError
from outlast._model.limits import check_name
from outlast.transports.contract import Handler, Receiver, RemoteReply, RemoteTask, Transport
from outlast.transports.handling import Offload, answer

_ANSWERS_REMEMBERED = 10_000  # an offer can cross its own reply, but only for a moment
_REDELIVERY_PAUSE_S = 1.0
_CLEAN_UP_S = 1.0  # how long a cancelled handler is waited for

logger = logging.getLogger("outlast")


class MemoryTransport(Transport):
    """A task waits until its name has a handler, and a reply until its namespace has an engine."""

    def __init__(self, offload: Offload = asyncio.to_thread) -> None:
        self._offload = offload
        self._handlers: dict[str, Handler] = {}
        self._receivers: defaultdict[str, list[Receiver]] = defaultdict(list)
        self._unhandled: defaultdict[str, dict[str, RemoteTask]] = defaultdict(dict)
        self._undelivered: defaultdict[str, list[RemoteReply]] = defaultdict(list)
        self._latest_attempt: dict[str, int] = {}
        self._answered: OrderedDict[str, None] = OrderedDict()
        self._work: dict[asyncio.Task[None], RemoteTask] = {}

    async def dispatch(self, task: RemoteTask) -> None:
        if task.identity in self._answered:
            return
        if task.attempt > self._latest_attempt.get(task.identity, 0):
            self._latest_attempt[task.identity] = task.attempt
            if task.name in self._handlers:
                self._spawn(task, self._serve(task))
            else:
                self._unhandled[task.name][task.identity] = task

    def handle(self, name: str, handler: Handler) -> None:
        name = check_name(name, "handler name")
        if not callable(handler):
            raise InvalidOptionError(
                f'The handler of "{name}" is a {type(handler).__name__}, not a function. '
                "For a fixed result, write lambda input: value."
            )
        self._handlers[name] = handler
        for task in self._unhandled.pop(name, {}).values():
            self._spawn(task, self._serve(task))

    def subscribe(self, namespace: str, receiver: Receiver) -> Callable[[], None]:
        self._receivers[namespace].append(receiver)
        for reply in self._undelivered.pop(namespace, ()):
            self._spawn(reply.task, self._deliver(reply))
        return lambda: self._receivers[namespace].remove(receiver)

    async def aclose(self) -> None:
        """Cancel the handlers that are still at work."""
        work = dict(self._work)
        for running, task in work.items():
            running.cancel()
            self._latest_attempt.pop(task.identity, None)
        if work:
            await asyncio.wait(work, timeout=_CLEAN_UP_S)

    def _spawn(self, task: RemoteTask, coroutine: Coroutine[Any, Any, None]) -> None:
        running = asyncio.create_task(coroutine)
        self._work[running] = task
        running.add_done_callback(self._work.pop)

    async def _serve(self, task: RemoteTask) -> None:
        await self._deliver(await answer(task, self._handlers[task.name], self._offload))

    async def _deliver(self, reply: RemoteReply) -> None:
        task = reply.task
        while receivers := self._receivers[task.namespace]:
            receivers.append(receivers.pop(0))
            try:
                await receivers[-1](reply)
            except OutlastError as error:
                logger.warning('Will deliver the reply of "%s" again: %s', task.name, error)
                await asyncio.sleep(_REDELIVERY_PAUSE_S)
                continue
            self._latest_attempt.pop(task.identity, None)
            self._answered[task.identity] = None
            if len(self._answered) > _ANSWERS_REMEMBERED:
                self._answered.popitem(last=False)
            return
        self._undelivered[task.namespace].append(reply)
