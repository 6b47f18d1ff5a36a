"""One history's world: a device with an outbox and its senders, a network, and a server."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import httpx

from outlast._model.durations import to_seconds
from outlast._model.errors import InvalidOptionError
from outlast.idempotency import IdempotencyMiddleware, MemoryIdempotencyStore
from outlast.outbox import Outbox, Outcome, Report, State
from outlast.outbox._settings import Chance
from outlast.testing._delivery import ledger
from outlast.testing._delivery.history import History, trip_of
from outlast.testing._delivery.ledger import BrokenPromise, Write
from outlast.testing._delivery.link import LABEL_HEADER, SENDER_HEADER, Link
from outlast.testing._delivery.storage import DeviceStore, Pace, ServerStore
from outlast.testing._delivery.subject import Subject
from outlast.testing._virtual_loop import Process, VirtualLoop

_START = 1_900_000_000.0
_DAY_US = 25 * 3600 * 10**6  # just over an outbox's longest silence
_HEALING_S = 3600
_MOST_RELEASES = 3  # after the last fault


@dataclass
class _Sender:
    process: Process
    outbox: Outbox
    jobs: list[asyncio.Task[None]] = field(default_factory=list)
    is_in_background: bool = False
    resumed_at: float | None = None


class World:
    """Make it in a task of `loop`. `fail` is given what goes wrong in any other task."""

    def __init__(
        self, subject: Subject, loop: VirtualLoop, fail: Callable[[Exception], None]
    ) -> None:
        self.trace: list[str] = []
        self.events: Counter[str] = Counter()
        self.processes: list[Process] = []
        self.leap_us = 0  # which the loop makes when it is next idle
        self._subject = subject
        self._loop = loop
        self._fail = fail
        self._skew_s = 0.0
        self._writes: dict[str, Write] = {}
        self._senders: dict[str, _Sender] = {}
        self._keys, self._tokens = itertools.count(1), itertools.count(1)
        self._random = random.Random(0)
        self._pace = Pace()
        self._device_store = DeviceStore(self._pace)
        self.database = MemoryIdempotencyStore(clock=self._now)
        server = IdempotencyMiddleware(
            subject.app,
            store=ServerStore(self.database, self._pace),
            owner=lambda _: "everyone",
            _new_token=self._new_token,
        )
        self.link = Link(server, self._writes, self._now, self._note)
        self._outbox = self._new_outbox("the device")

    async def play(self, history: History) -> None:
        await self.database.transact(self._subject.setup)
        for step in history:
            await self._take(*step)
        await self._heal()
        effects = await self.database.transact(lambda db: list(self._subject.effects(db)))
        ledger.check_effects(self._writes, effects)

    async def _take(self, verb: str, word: str = "", *more: str) -> None:
        match verb:
            case "write":
                await self._write(word, more)
            case "cancel":
                await self._cancel(self._writes[word])
            case "flush" | "run":
                self._send(self._sender(word), in_background=verb == "run")
            case "kill" if word in self._senders:
                self._stop(self._senders.pop(word), "killed")
            case "pause" if word in self._senders:
                self._stop(self._senders[word], "paused")
            case "resume" if word in self._senders:
                self._resume(self._senders[word])
            case "retry":
                await self._release_stuck()
            case "wait":
                await asyncio.sleep(to_seconds(word))
            case "yield":
                for _ in range(int(word)):
                    await asyncio.sleep(0)
            case "day":
                self._note("day", "a day passes at a leap")
                self.leap_us = _DAY_US
                await asyncio.sleep(1)
            case "clock":
                self._skew_s = to_seconds(word[1:]) * (-1 if word[0] == "-" else 1)
                self._note("", f"the device's clock is off by {word}")
            case "delay":
                self.link.set_delay(to_seconds(word))
            case "storage":
                self._note("storage_yields", "")
                self._pace.random = random.Random(int(more[0]))

    # The writer

    async def _write(self, label: str, trips: tuple[str, ...]) -> None:
        write = Write(label, deque(map(trip_of, trips)), self._now(), self._device_time())
        self._writes[label] = write
        request = self._subject.request(label)
        try:
            headers = {**request.get("headers", {}), LABEL_HEADER: label}
            writing = self._outbox.write(**{**request, "headers": headers})
        except (TypeError, AttributeError) as error:
            raise InvalidOptionError(
                f"request gave {request!r:.80} ({error}). Give a dict of the arguments of "
                'Outbox.write, such as {"method": "POST", "url": "/notes", "json": label}.'
            ) from None
        write.key = (await writing).key
        clock = "ahead" if self._skew_s > 0 else "behind" if self._skew_s < 0 else "right"
        self._note(f"written_with_clock_{clock}", f"{label} is written")

    async def _cancel(self, write: Write) -> None:
        write.is_being_cancelled = True
        outcome = await self._outbox.cancel(write.key)
        write.is_cancelled |= outcome is Outcome.CANCELLED
        write.is_being_cancelled = False
        self._note(f"cancel {outcome}", f"cancelling {write.label} gives {outcome}")

    async def _release_stuck(self) -> None:
        for item in await self._outbox.items(State.STUCK, limit=len(self._writes) + 1):
            release = self._outbox.approve if item.needs_approval else self._outbox.retry
            await release(item.key)
            label = item.headers[LABEL_HEADER]
            self._note(release.__name__, f"{label} is stuck, and released by {release.__name__}")

    # The senders

    def _sender(self, number: str) -> _Sender:
        if number not in self._senders:
            # One that was killed stays stopped, and its successor has a name of its own.
            name = f"sender {number}"
            name += "'" * sum(each.name.startswith(name) for each in self.processes)
            self.processes.append(process := Process(name))
            self._senders[number] = _Sender(process, self._new_outbox(name))
        return self._senders[number]

    def _send(self, sender: _Sender, in_background: bool) -> None:
        def check(report: Report) -> None:
            # One that was paused may have counted long ago.
            if report.done and sender.resumed_at != self._now():
                ledger.check_done(sender.process.name, self._writes.values(), self._now())

        async def send() -> None:
            outbox = sender.outbox
            check(await (outbox.run(check) if in_background else outbox.flush()))

        if not (in_background and sender.is_in_background):
            sender.is_in_background |= in_background
            sender.jobs.append(self._start(sender, send))

    def _start(
        self, sender: _Sender, job: Callable[[], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None]:
        async def watched() -> None:
            try:
                await job()
            except Exception as error:
                self._fail(error)

        return asyncio.create_task(watched(), context=sender.process.context.copy())

    def _stop(self, sender: _Sender, how: str) -> None:
        name, sender.process.is_running = sender.process.name, False
        holding = "_with_claim" if name in self.link.in_flight else ""
        self._note(f"{how}{holding}", f"{name} is {how}")

    def _resume(self, sender: _Sender) -> None:
        if not sender.process.is_running:
            sender.resumed_at = self._now()
            self._loop.resume(sender.process)
            self._note("resumed", f"{sender.process.name} resumes")

    # The end

    async def _heal(self) -> None:
        """The network heals for each write once that has met all that was planned for it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HEALING_S):
                await self._drain()
        for item in await self._outbox.items(limit=1):
            raise BrokenPromise(
                f"{item.headers[LABEL_HEADER]} is still {item.state} after the network has "
                f"healed. {item.reason or 'No answer has come'}".rstrip(".")
            )

    async def _drain(self) -> None:
        for sender in self._senders.values():
            self._resume(sender)
        releases, faults_before = 0, -1
        while not (report := await self._outbox.flush()).done:
            if report.stuck:
                faults = sum(len(write.trips) for write in self._writes.values())
                releases, faults_before = (releases + 1) * (faults == faults_before), faults
                if releases > _MOST_RELEASES:
                    return
                await self._release_stuck()
            else:
                due_in_s = (report.next_due_at or 0) - self._device_time()
                await asyncio.sleep(max(due_in_s, 1))
        ledger.check_done("the last flush", self._writes.values(), self._now())
        await asyncio.sleep(0.001)  # so that each job has begun before its outbox is closed
        for sender in self._senders.values():
            await sender.outbox.close()
            await asyncio.gather(*sender.jobs)
        await self.link.settle()

    # Parts

    def _new_outbox(self, name: str) -> Outbox:
        client = httpx.AsyncClient(
            transport=self.link,
            base_url="http://localhost",
            headers={SENDER_HEADER: name},
            trust_env=False,
        )
        return Outbox(
            self._device_store.another_handle(),
            client=client,
            attempts=2,  # so that items get stuck
            timeout="30s",
            poll="5s",
            clock=self._device_time,
            _chance=Chance(lambda: f"key-{next(self._keys)}", self._new_token, self._random.random),
        )

    def _new_token(self) -> str:
        return f"token-{next(self._tokens)}"

    def _now(self) -> float:
        return _START + self._loop.time()

    def _device_time(self) -> float:
        return self._now() + self._skew_s

    def _note(self, event: str, line: str) -> None:
        if event:
            self.events[event] += 1
        if line:
            self.trace.append(f"{self._loop.time():9.2f}s  {line}")
