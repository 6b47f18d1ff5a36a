"""Joins an open engine to its transport: runs and tasks go out, and deliveries become claims.

With a transport that has no queues, and no handlers, none of this is on any path.
"""

import asyncio
from collections.abc import Sequence

from outlast._engine.facilities import Facilities
from outlast._engine.queues import Intake, Link, bounded
from outlast._engine.registry import Registry
from outlast._engine.runtime import Alarm
from outlast._engine.serving import Server
from outlast._engine.worker import Worker
from outlast._model.errors import StoreError
from outlast._model.journal import to_json
from outlast.stores.contract import Claim, Claimed, News, ReadyRun, WorkflowKey, Write
from outlast.transports.contract import Dispatch, QueueKind
from outlast.transports.tasks import RemoteTask

_SWEEP_EVERY_S = 1.0  # for whatever a queue has lost
_LAST_CALLS_S = 1.0  # how long a queue, or a cancelled handler, may delay the end


def _lane_of(workflow: WorkflowKey) -> str:
    return to_json(workflow)


def dispatch_of(run: ReadyRun) -> Dispatch:
    return Dispatch(_lane_of((run.workflow, run.version)), run.id, run.priority)


class Dispatching:
    def __init__(self, facilities: Facilities, registry: Registry, worker: Worker | None) -> None:
        self._facilities = facilities
        self._worker = worker
        self._links: list[Link] = []
        self._intakes: list[Intake] = []
        self._runs = self._connect("runs")
        self._tasks = None if worker is None else self._connect("tasks")
        self._claimant: _RunClaimant | None = None
        self._server: Server | None = None
        self._alarm: Alarm | None = None
        self._stopping = False
        facilities.on_offer = self._offered
        if self._runs is not None:
            facilities.committer.report_ready = True
            # A worker for a few named runs would swallow the dispatches of all others.
            if worker is not None and facilities.settings.only_runs is None:
                self._claimant = _RunClaimant(facilities, registry, worker, self._runs)
                self._intakes.append(self._claimant.intake)
                facilities.committer.claimant = self._claimant
            else:
                runs = self._runs
                facilities.committer.on_news.append(lambda news: _send_ready(runs, news, None))

    def _connect(self, kind: QueueKind) -> Link | None:
        facilities = self._facilities
        queue = facilities.transport.connect(facilities.namespace, kind, facilities.id)
        if queue is None:
            return None
        self._links.append(Link(facilities, queue))
        return self._links[-1]

    def start(self) -> None:
        """Once the worker has joined, so that others do not take it for dead."""
        if self._claimant is not None:
            self._claimant.intake.start()
        handlers = self._facilities.settings.handlers
        handlers.on_added = self._serve
        if handlers.by_name:
            self._serve()
        if self._links:
            self._alarm = self._facilities.runtime.set_alarm(_SWEEP_EVERY_S, self._sweep)

    def _serve(self) -> None:
        if self._server is not None:
            self._server.intake.sweep()
        elif self._worker is not None and not self._stopping:
            self._server = Server(self._facilities, self._tasks, self._worker.waiters)
            self._intakes.append(self._server.intake)

    def _sweep(self) -> None:
        self._alarm = self._facilities.runtime.set_alarm(_SWEEP_EVERY_S, self._sweep)
        for intake in self._intakes:
            intake.sweep()

    def _offered(self, task: RemoteTask) -> None:
        self._facilities.settings.handlers.on_offer(task)
        if self._tasks is not None:
            self._tasks.send([Dispatch(task.name, task.identity)])
        if self._server is not None:
            self._server.offered(task)

    async def drain(self, timeout_s: float | None) -> bool:
        """Drain the worker and the handlers together, and send off what that made due."""
        self._stopping, worker, in_time = True, self._worker, True
        if worker is not None and self._server is not None:
            self._server.stop_taking()
            handlers = asyncio.create_task(self._server.drain(timeout_s))
            # The worker stays a member until then, or others would take over their tasks.
            in_time = await worker.drain(timeout_s, handlers) & await handlers
        elif worker is not None:
            in_time = await worker.drain(timeout_s)
        for intake in self._intakes:
            await intake.taking.finish(_LAST_CALLS_S)
        await self.flush(_LAST_CALLS_S)
        return in_time

    async def flush(self, timeout_s: float) -> None:
        for link in self._links:
            await link.sending.finish(timeout_s)

    async def close(self) -> None:
        self._stopping = True
        if self._alarm is not None:
            self._alarm.cancel()
        self._facilities.settings.handlers.on_added = lambda: None
        left = [] if self._server is None else self._server.close()
        for intake in self._intakes:
            left += [*intake.taking.stop(), *intake.listening.stop()]
        for link in self._links:
            left += link.sending.stop()
        if left:
            await asyncio.wait(left, timeout=_LAST_CALLS_S)
        for link in self._links:
            with link.tolerating():
                await bounded(link.queue.close())


def _send_ready(link: Link, news: News, claimed: Claimed | None) -> None:
    taken = set() if claimed is None else {run.id for run in claimed.runs}
    link.send(dispatch_of(run) for run in news.ready if run.id not in taken)


class _RunClaimant:
    """Narrows the worker's claims to runs that it was delivered, and changes nothing else."""

    def __init__(
        self, facilities: Facilities, registry: Registry, worker: Worker, link: Link
    ) -> None:
        self.intake = Intake(facilities, link, self)
        self._registry = registry
        self._worker = worker
        self._link = link
        self._workflows = registry.keys()

    def lanes(self) -> Sequence[str]:
        return list(map(_lane_of, self._registry.keys()))

    def room(self) -> int:
        return self._worker.room() if self._registry.keys() else 0

    def claim_soon(self) -> None:
        self._worker.poll()

    def take_claim(self, writes: Sequence[Write]) -> Claim | None:
        claim = self._worker.take_claim(writes)
        if claim is None:
            return None
        if self._worker.is_resuming:  # its caller is told which runs were due
            self.intake.choose_any()
        elif (only := self.intake.choose(claim.limit)) is not None:
            claim.only, claim.limit = list({dispatch.id: None for dispatch in only}), len(only)
        return claim

    def batch_done(self, claimed: Claimed | StoreError | None, news: News) -> None:
        _send_ready(self._link, news, claimed if isinstance(claimed, Claimed) else None)
        more = isinstance(claimed, Claimed) and claimed.more
        if isinstance(claimed, Claimed) and not self._worker.is_resuming:
            claimed.more = False  # or the worker would ask again and again; the intake sees to it
        self._worker.batch_done(claimed, news)
        if self._workflows != (workflows := self._registry.keys()):
            self._workflows = workflows
            self.intake.look()
        if claimed is None:
            self.intake.carry_on()
        elif isinstance(claimed, Claimed) and claimed.registered:
            self.intake.claimed(more=more)
        else:
            self.intake.claim_failed()
