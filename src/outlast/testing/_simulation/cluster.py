"""The processes of one round, the database between them, and their comings and goings."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from outlast._engine.engine import Engine
from outlast._engine.fetching import Fetcher
from outlast._model.errors import StoreError
from outlast._workflow.definition import Definition
from outlast.blobs.memory import MemoryBlobStore
from outlast.stores.contract import Batch, Committed
from outlast.testing._clock import MutableClock
from outlast.testing._mocks import with_plain_result
from outlast.testing._simulation.audit import Auditor
from outlast.testing._simulation.blobs import NodeBlobs
from outlast.testing._simulation.database import Database
from outlast.testing._simulation.executions import watched_handler
from outlast.testing._simulation.faults import (
    LEASE_S,
    LOSSES,
    MAX_CLIENT_ERRORS,
    MAX_LOSSES,
    Fault,
    Kind,
    Layout,
    Plan,
)
from outlast.testing._simulation.messages import NodeTransport, send_hint
from outlast.testing._simulation.node import Node
from outlast.testing._simulation.runtime import NodeRuntime
from outlast.testing._simulation.setup import Setup
from outlast.testing._simulation.store import NodeStore
from outlast.testing._simulation.trace import Commit, Entry
from outlast.testing._simulation.visits import WorkerRegistry, visited
from outlast.testing._stubs import Stubs
from outlast.testing._tested_engine import TestRegistry
from outlast.testing._virtual_loop import Process, VirtualLoop
from outlast.transports.contract import Handler
from outlast.transports.memory import MemoryTransport

_CLIENT_ERRORS = (Kind.FAIL, Kind.UNKNOWN, Kind.LATE)
_HEAL_AFTER_US = 10_000_000  # or faults would excuse work that never converges


class Cluster:
    def __init__(self, setup: Setup, layout: Layout, seed: int, plan: Plan) -> None:
        self.setup, self.layout, self.seed = setup, layout, seed
        self.loop = VirtualLoop()
        self.context = Process("the cluster").context  # for what outlives any one process
        self.clock = _Clock(self)
        self.database = Database(self.clock.now)
        self.registry = TestRegistry()
        self.stubs = Stubs()
        self.handlers: dict[str, Handler] = {}
        self.auditor = Auditor(self.database, self.registry, setup, self.fail)
        self.trace: list[Entry] = []
        self.failure: BaseException | None = None
        self.notes_every_site = False
        self.is_hostile = False
        self.progress_us = 0  # when a run last moved, or a fault gave it reason not to
        self.nodes: list[Node] = []  # the client first, and the dead too
        self.workers: list[Node] = []
        self._moved_us = 0
        self._plan = plan
        self._order = random.Random(f"order {seed}")
        self._queues = MemoryTransport() if layout.has_queue else None
        self._blobs = MemoryBlobStore()
        self._counts: Counter[tuple[str | None, str]] = Counter()
        self._run_numbers: dict[str, int] = {}
        self._losses = self._client_errors = 0
        self._late: tuple[Node, Batch, Commit] | None = None
        self.client = self._add_node("the test", _Client, is_worker=False)
        for definition in setup.definitions:
            self.register(definition)

    @property
    def fetcher(self) -> Fetcher:
        return self.client.engine._open_session().facilities.fetcher

    def fail(self, error: BaseException) -> None:
        if self.failure is None:
            self.failure = error
            self.loop.stop()

    def whereabouts(self) -> list[str]:
        """Of the user's code that is at work on the workers."""
        return [visit.whereabouts for node in self.workers for visit in node.visits]

    def progressed(self) -> None:
        self.progress_us = self._moved_us = self.loop.now_us

    # What the workers serve

    def register(self, definition: Definition) -> None:
        self.registry.add(definition)
        for node in self.workers:
            node.context.copy().run(node.engine._add, definition)

    def serve(self, definition: Definition) -> None:
        definition = self.registry.registered_as(definition)
        if self.registry.find(definition.name, definition.version) is not definition:
            self.register(definition)

    def handle(self, name: str, handler: Handler) -> None:
        for node in self.workers:
            add = node.engine._settings.handlers.add
            node.context.copy().run(add, name, self._watched(node, handler))
        self.handlers[name] = handler

    def _watched(self, node: Node, handler: Handler) -> Handler:
        return watched_handler(node, with_plain_result(handler)) if callable(handler) else handler

    # Comings and goings

    def start_worker(self) -> None:
        node = self._add_node(f"worker {len(self.nodes)}", Engine, is_worker=True)
        node.engine._registry = WorkerRegistry(node)
        for definition in self.registry.given():
            node.engine._add(definition)
        for name, handler in self.handlers.items():
            node.engine._settings.handlers.add(name, self._watched(node, handler))
        self.workers.append(node)

        async def start() -> None:
            try:
                await node.open()
            except StoreError:
                self.kill(node, is_noticed=True)  # and its supervisor starts another
            finally:
                node.errands -= 1

        node.errands += 1
        node.spawn(start)

    def _add_node(self, name: str, engine_class: type[Engine], *, is_worker: bool) -> Node:
        node = Node(name, self, is_worker=is_worker)
        options: dict[str, Any] = dict(self.setup.engine_options)
        if "blob_threshold" in options:
            options["blobs"] = NodeBlobs(node, self._blobs)
        if (on_evict := options.get("on_evict")) is not None:
            options["on_evict"] = visited(node, "on_evict", on_evict)
        if self._queues is not None:
            options["transport"] = NodeTransport(node, self._queues)
        node.engine = engine_class(
            NodeStore(node), work=is_worker, lease=LEASE_S, _runtime=NodeRuntime(node), **options
        )
        if isinstance(node.engine, _Client):
            node.engine.cluster, node.engine._registry = self, self.registry
        self.nodes.append(node)
        return node

    def kill(self, node: Node, *, is_noticed: bool) -> None:
        if not node.is_alive:
            return
        node.is_alive = node.is_running = False
        self.workers.remove(node)
        self.auditor.worker_lost(node)
        self.progressed()
        if is_noticed:
            self.database.dead.add(node.id)
            self._send_hints(node)
        if not node.is_leaving:
            self.client.for_a_while(100 * self.layout.latency_s, self._replace)

    def drain(self, node: Node, timeout_s: float) -> None:
        async def leave() -> None:
            await node.engine.drain(timeout_s)
            self.kill(node, is_noticed=True)

        node.is_leaving = True
        node.errands += 1
        node.spawn(leave)
        self.client.for_a_while(0, self._replace)

    def _replace(self) -> None:
        if self.client.is_alive:
            self.start_worker()

    def leap_to(self, when_us: int) -> None:
        """Skip time in which the workers would only have polled and renewed their leases."""
        self.land_what_is_late()
        self.loop.advance_to(when_us)
        self.progressed()
        for node in self.workers:
            if node.is_running and not node.is_cut_off:
                self.database.heartbeat(node.id, LEASE_S)

    # Faults

    def draw(self, node: Node, site: str, kinds: Sequence[Kind]) -> Fault | None:
        is_stalled = self.loop.now_us - self._moved_us > _HEAL_AFTER_US
        if not self.is_hostile or is_stalled or (fault := self._plan.draw(site, kinds)) is None:
            return None
        if fault.kind in LOSSES:
            is_troubled = node.is_leaving or node.is_cut_off or not node.is_running
            if self._losses == MAX_LOSSES or (is_troubled and fault.kind is not Kind.CRASH):
                return None
            self._losses += 1
        elif node is self.client and fault.kind in _CLIENT_ERRORS and "commit" in site:
            if self._client_errors == MAX_CLIENT_ERRORS:
                return None
            self._client_errors += 1
        self.progress_us = self.loop.now_us
        return fault

    def next_place(self, run_id: str | None, what: str) -> str:
        self._counts[run_id, what] = count = self._counts[run_id, what] + 1
        if run_id is None:
            return f"{what}.{count}"
        return f"{self._run_numbers.setdefault(run_id, len(self._run_numbers) + 1)}.{count}"

    def place_of(self, node: Node, batch: Batch) -> str:
        """A worker's commit is counted with the first run that it writes for, or may claim."""
        if not node.is_worker:
            return self.next_place(None, "test")
        run_id = next(filter(None, (getattr(w, "run_id", None) for w in batch.writes)), None)
        if run_id is None and not batch.writes:
            now = self.clock.now()
            for row in self.database.rows.values():
                if row.ready or (row.wake_at is not None and row.wake_at <= now):
                    return self.next_place(row.id, "commit")
        if run_id is None:
            return self.next_place(None, "other" if batch.writes else "poll")
        return self.next_place(run_id, "commit")

    # The database

    def land(self, node: Node, batch: Batch, commit: Commit) -> Committed:
        self.land_what_is_late()
        self.auditor.batch_comes(batch)
        commit.committed = self.database.commit(batch)
        self.landed(node, commit)
        return commit.committed

    def landed(self, node: Node, commit: Commit) -> None:
        before = self.database.rows
        if self.database.look():
            commit.changed = True
            node.note("committed", commit)
            self.auditor.committed(node, commit, before)
            if self.database.rows != before or commit.writes:
                self.progressed()
            self._send_hints(node)

    def land_later(self, node: Node, batch: Batch, commit: Commit, delay_s: float) -> None:
        """It holds its locks meanwhile, so readers miss it but no other write overtakes it."""
        self.land_what_is_late()
        self._late = node, batch, commit
        self.client.for_a_while(delay_s, self.land_what_is_late)

    def land_what_is_late(self) -> None:
        late, self._late = self._late, None
        if late is not None and self.client.is_alive:
            self.land(*late)

    def _send_hints(self, sender: Node) -> None:
        for node in (self.client, *self.workers):
            if node is not sender:
                send_hint(node, self.layout.latency_s * (1 + self._order.random()))


class _Client(Engine):
    """What the scenario holds. Whatever it registers or starts, the workers serve."""

    cluster: Cluster

    def _add(self, definition: Definition) -> None:
        self.cluster.register(definition)

    async def start(self, workflow: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(workflow, str):
            self.cluster.serve(self._registry.resolve(workflow))
        return await super().start(workflow, *args, **options)


class _Clock(MutableClock):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.setup.start)
        self._loop = cluster.loop
        self._leap_to: Callable[[int], None] = cluster.leap_to

    def now(self) -> float:
        return round(self._now + self._loop.now_us / 1e6, 6)

    def loop_us(self, when: float) -> int:
        return round((when - self._now) * 1e6)

    def set(self, when: float | datetime) -> None:
        seconds = MutableClock(when).now()
        if seconds >= self.now():
            self._leap_to(self.loop_us(seconds))
        else:
            self._now = seconds - self._loop.time()
