"""`SimulatedNetwork`: an httpx transport that loses, delays and doubles what it carries."""

import asyncio
import random
from collections import deque
from collections.abc import Coroutine
from typing import Any, Literal, TypeAlias, get_args

import httpx

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast.testing._delivery.servers import App, Handler, as_app

Fate: TypeAlias = Literal[
    "delivered",
    "answer_lost",
    "request_lost",
    "doubled",
    "echoed",
    "late",
    "slow",
    "error_before",
    "error_after",
]
FATES: tuple[Fate, ...] = get_args(Fate)


class SimulatedNetwork(httpx.AsyncBaseTransport):
    """Carries an `httpx.AsyncClient`'s requests to an ASGI app, or to a function of a request.

    A request meets the next fate of the `plan`, or else a fault with the chance `fault_rate`.
    `delay` is how long a slow, late or echoed request is held up.
    """

    def __init__(
        self,
        server: App | Handler,
        *,
        fault_rate: float = 0.0,
        seed: int = 0,
        delay: Duration = 0.01,
    ) -> None:
        if type(fault_rate) not in (int, float) or not 0 <= fault_rate <= 1:
            raise InvalidOptionError(f"fault_rate is {fault_rate!r:.40}. Give a number, 0 to 1.")
        check_seed(seed)
        self.fates: list[Fate] = []  # of each request so far
        self.errors: list[Exception] = []  # that the server raised
        self._app = as_app(server)
        self._transport = httpx.ASGITransport(self._serve, raise_app_exceptions=False)
        self._fault_rate = fault_rate
        self._random = random.Random(seed)
        self._delay_s = to_seconds(delay, "delay")
        self._planned: deque[Fate] = deque()
        self._under_way: list[asyncio.Task[httpx.Response]] = []

    def plan(self, *fates: Fate) -> None:
        """What befalls the next requests, one each."""
        for fate in fates:
            if fate not in FATES:
                raise InvalidOptionError(f"{fate!r:.40} is no fate. There are: {', '.join(FATES)}.")
        self._planned += fates

    def heal(self) -> None:
        """No more faults, until some are planned. What is under way still arrives."""
        self._planned.clear()
        self._fault_rate = 0.0

    async def settle(self) -> None:
        """Wait until the server has dealt with every copy that is under way."""
        while under_way := [task for task in self._under_way if not task.done()]:
            await asyncio.wait(under_way)

    async def aclose(self) -> None:
        await self.settle()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await request.aread()
        self.fates.append(fate := self._next_fate())
        return await self._carry(request, fate)

    def _next_fate(self) -> Fate:
        if self._planned:
            return self._planned.popleft()
        is_faulty = self._random.random() < self._fault_rate
        return self._random.choice(FATES[1:]) if is_faulty else "delivered"

    async def _carry(self, request: httpx.Request, fate: Fate) -> httpx.Response:
        if fate == "request_lost":
            raise httpx.ConnectError("The simulated network lost the request.", request=request)
        if fate == "error_before":
            return httpx.Response(503, text="The simulated gateway did not reach the server.")
        copy = self._launch(request, self._delay_s if fate in ("slow", "late") else 0)
        if fate == "late":
            raise httpx.ReadTimeout("The simulated network holds the request.", request=request)
        if fate == "doubled":
            copy = self._launch(request, 0)
        elif fate == "echoed":
            self._launch(request, self._delay_s)
        response = await asyncio.shield(copy)  # a server goes on when its client has gone
        if fate == "answer_lost":
            raise httpx.ReadError("The simulated network lost the answer.", request=request)
        if fate == "error_after":
            return httpx.Response(502, text="The simulated gateway lost the server's answer.")
        return response

    def _launch(self, request: httpx.Request, delay_s: float) -> asyncio.Task[httpx.Response]:
        async def travel() -> httpx.Response:
            try:
                await asyncio.sleep(delay_s)
                return await self._arrive(request)
            finally:
                self._under_way.remove(task)

        self._under_way.append(task := self._spawn(travel()))
        return task

    def _spawn(self, trip: Coroutine[Any, Any, httpx.Response]) -> asyncio.Task[httpx.Response]:
        return asyncio.create_task(trip)

    async def _arrive(self, request: httpx.Request) -> httpx.Response:
        return await self._transport.handle_async_request(request)

    async def _serve(self, scope: Any, receive: Any, send: Any) -> None:
        """As a server does, this answers 500 for an app that raises, or returns too soon."""
        is_answered = False

        async def watched(message: Any) -> None:
            nonlocal is_answered
            is_answered |= message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        try:
            await self._app(scope, receive, watched)
            if not is_answered:
                raise RuntimeError("The app returned before its answer was whole.")
        except Exception as error:
            self.errors.append(error)
            raise


def check_seed(seed: object) -> None:
    if type(seed) is not int:
        raise InvalidOptionError(f"seed is {seed!r:.40}. Give a whole number.")
