"""Decides which run `outlast run` is about, and starts it if it is new."""

import contextlib
import hashlib
import json
from dataclasses import dataclass

from outlast import (
    Engine,
    InvalidInputError,
    RawJson,
    RunConflictError,
    RunInfo,
    RunNotFoundError,
    RunSummary,
    StoreError,
)
from outlast._model.limits import check_name
from outlast.cli._blobs import stand_in_for
from outlast.cli._catalog import Catalog, Entry
from outlast.cli._database import UNFINISHED, each_run, open_or_create
from outlast.cli._exits import Exit, Mistake, Stop


@dataclass(frozen=True)
class _NewRun:
    entry: Entry
    # Set if the type fills in something new each time, such as a random id. The stored input
    # then cannot show that the command is the same, so a tag does.
    input_tag: str | None


class Request:
    """What the command line asks for. Call `check`, `open_client` and `take_up`, in that order."""

    def __init__(
        self, catalog: Catalog, name: str, input: RawJson | None, run_id: str | None
    ) -> None:
        self.catalog = catalog
        self.name, self._chosen = catalog.choose(name)
        self._input = input
        self._run_id = None if run_id is None else check_name(run_id, "run id")
        self._new: _NewRun | Mistake = Mistake("")

    async def check(self, worker: Engine) -> None:
        """Rehearse the start in memory, so that a mistake does not even create a database."""
        try:
            self._new = await self._rehearse(worker)
        except InvalidInputError as error:
            if self._input is not None:
                raise
            self._new = Mistake(f'A new run of "{self.name}" needs --input. {error}')
            if self._run_id is None:
                raise self._new from None

    async def _rehearse(self, worker: Engine) -> _NewRun:
        blobs = stand_in_for(worker.options["blobs"])
        async with Engine("memory://", work=False, blobs=blobs) as engine:
            self.catalog.register(engine)
            workflow = self.name if self._chosen is None else self._chosen.workflow
            run = await engine.start(workflow, self._input)
            entry = self.catalog.find(self.name, (await engine.get_run(run.id)).version)
            assert entry is not None
            entry.require_buildable()
            repeatable = await self._starts_the_same(engine, entry, run.id)
        return _NewRun(entry, None if repeatable else _tag_of(self._input))

    async def open_client(self, worker: Engine) -> Engine:
        """On the worker's database. It knows no annotations, so it gives values as plain data."""
        shared = ("url", "namespace", "setup", "blobs", "blob_threshold")
        options = {name: worker.options[name] for name in shared}
        if not isinstance(self._new, Mistake):
            await open_or_create(client := Engine(work=False, **options))
            return client
        # It can only resume, which is no reason to create a database.
        client = Engine(work=False, **{**options, "setup": "never"})
        try:
            await client.open()
        except StoreError as error:
            raise Stop(Exit.STORAGE, f"{error}\n{self._new}") from None
        return client

    async def take_up(self, client: Engine) -> tuple[RunInfo, bool]:
        """The run, and whether it is new."""
        if self._run_id is None:
            existing = await self._unfinished_twin(client)
        else:
            existing = await self._run_by_id(client, self._run_id)
        if existing is not None:
            if not existing.status.terminal:
                self._require_code_for(existing)
            return existing, False
        new = self._new
        if isinstance(new, Mistake):
            raise Mistake(f'Run "{self._run_id}" was not found. {new}')
        tags = [] if new.input_tag is None else [new.input_tag]
        run = await client.start(new.entry.workflow, self._input, id=self._run_id, tags=tags)
        return await client.get_run(run.id, read_blobs=False), True

    async def _run_by_id(self, client: Engine, run_id: str) -> RunInfo | None:
        try:
            run = await client.get_run(run_id)
        except RunNotFoundError:
            return None
        if run.workflow != self.name:
            raise Mistake(
                f'Run "{run_id}" already exists, of workflow "{run.workflow}", not "{self.name}". '
                "Use another id."
            )
        if self._input is not None and not await self._has_same_input(client, run):
            raise Mistake(
                f'Run "{run_id}" already exists, with another input. Leave --input out to take '
                "it up, or use another id."
            )
        return run

    async def _unfinished_twin(self, client: Engine) -> RunInfo | None:
        runs = each_run(client, status=UNFINISHED, workflow=self.name)
        async with contextlib.aclosing(runs):
            async for run in runs:
                if await self._has_same_input(client, run):
                    return await client.get_run(run.id)
        return None

    async def _has_same_input(self, client: Engine, run: RunSummary) -> bool:
        assert isinstance(self._new, _NewRun)
        if self._new.input_tag in run.tags:
            return True
        # The run's own version reads the input as it did when the run began.
        entry = self.catalog.find(run.workflow, run.version) or self._new.entry
        return await self._starts_the_same(client, entry, run.id)

    async def _starts_the_same(self, engine: Engine, entry: Entry, existing_id: str) -> bool:
        """Starting an id that exists writes nothing, and compares the inputs as values."""
        try:
            await engine.start(entry.workflow, self._input, id=existing_id)
        except (RunConflictError, InvalidInputError):
            return False
        return True

    def _require_code_for(self, run: RunSummary) -> None:
        entry = self.catalog.find(run.workflow, run.version)
        if entry is None:
            raise Mistake(
                f'Run "{run.id}" is unfinished, and '
                f"{self.catalog.lack_of(run.workflow, run.version)} Bring that version back to "
                "resume it, or give a new --id to start another run."
            )
        entry.require_buildable()


def _tag_of(input: RawJson | None) -> str:
    data = None if input is None else json.loads(input.text.removeprefix("\ufeff"))
    return f"input:{hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]}"
