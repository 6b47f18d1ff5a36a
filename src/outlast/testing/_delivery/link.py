"""The network of a history: each attempt meets what its write has in store for it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any

import httpx

from outlast.outbox import KeptAnswer, rules
from outlast.testing._delivery.history import Trip
from outlast.testing._delivery.ledger import Write
from outlast.testing._delivery.network import SimulatedNetwork
from outlast.testing._delivery.servers import App
from outlast.testing._delivery.storage import VISIT, Visit

# Not the key, which is among the things under test.
LABEL_HEADER = "outlast-write"
SENDER_HEADER = "user-agent"

_LATENCY_S = 0.01


class Link(SimulatedNetwork):
    """`note(event, line)` is told what happens."""

    def __init__(
        self,
        app: App,
        writes: dict[str, Write],
        now: Callable[[], float],
        note: Callable[[str, str], None],
    ) -> None:
        super().__init__(app, delay="20s")
        self.in_flight: list[str] = []  # the sender of each request
        self._writes = writes
        self._now = now
        self._note = note
        self._servers_context = copy_context()  # or a copy would stop when its sender is killed

    def set_delay(self, seconds: float) -> None:
        self._delay_s = seconds

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        write, sender = self._write_of(request), request.headers[SENDER_HEADER]
        trip = write.trips.popleft() if write.trips else Trip()
        request.extensions = {**request.extensions, "mishap": trip.mishap}
        key = request.headers.get("idempotency-key")
        self._note(trip.fate, f"{sender} sends {write.label} under {key}: {trip.fate}")
        self.in_flight.append(sender)
        if len(set(self.in_flight)) >= 3:
            self._note("three_senders_at_once", "")
        try:
            await asyncio.sleep(_LATENCY_S)
            return await self._carry(request, trip.fate)
        finally:
            self.in_flight.remove(sender)

    def _spawn(self, trip: Coroutine[Any, Any, httpx.Response]) -> asyncio.Task[httpx.Response]:
        return asyncio.create_task(trip, context=self._servers_context.copy())

    async def _arrive(self, request: httpx.Request) -> httpx.Response:
        write = self._write_of(request)
        write.arrivals.append(self._now())
        copy = f"copy {len(write.arrivals)} of {write.label}"
        mishap, request.extensions = request.extensions["mishap"], {"mishap": None}
        VISIT.set(visit := Visit(mishap, lambda met: self._note(met, f"{copy} meets {met}")))
        response = await super()._arrive(request)
        if visit.is_dead:
            return httpx.Response(502, text="The simulated server has died.")
        answer = KeptAnswer(response.status_code, dict(response.headers))
        write.is_accepted |= rules.judge(answer) == "sent"
        marks = [name for name in answer.headers if name.startswith("idempotent-")]
        said = " ".join([str(answer.status), *(each.partition("-")[2] for each in marks)])
        self._note(f"answered {said}", f"the server answers {copy}: {said}")
        return response

    def _write_of(self, request: httpx.Request) -> Write:
        return self._writes[request.headers[LABEL_HEADER]]
