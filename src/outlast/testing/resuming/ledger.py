"""Keeps one test's saved steps in a store of its own.

Each execution of a step is a run there, and what is learnt about it later is mail to that run.
"""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any

from outlast._model.errors import StoreError, StoreFullError, StoreUnavailableError
from outlast._model.journal import to_json
from outlast._model.mail import Letter
from outlast.stores import SqliteStore
from outlast.stores.contract import Batch, Claim, Delete, Join, Leave, RunQuery, Send, Start, Write
from outlast.testing.resuming.digests import Blank, Digest
from outlast.testing.resuming.reporting import Reporter

FORMAT = "1"

_NAMESPACE = "resume"
_LEASE_S = 7 * 86_400.0  # the lock that dies with the process is what counts
_EVERY_RUN = RunQuery(limit=2**31)


@dataclass(kw_only=True, eq=False)
class SavedStep:
    """One execution of a step."""

    serial: int = 0
    position: int  # among the test's steps, from 1
    name: str
    occurrence: int  # among the test's steps of that name
    always: bool
    code: str
    inputs: dict[str, Digest]
    rollback: dict[str, Any] | None  # what is still owed if the step is discarded
    awaited: bool = False
    finished: bool = False
    result: str | None = None  # encoded
    seconds: float = 0.0
    outputs: list[str] = field(default_factory=list)
    discarded: bool = False
    rollback_tried: bool = False

    def __str__(self) -> str:
        return f"step {self.position} {self.name}"


class _Unreadable(Exception):
    pass


class Ledger:
    def __init__(self, root: Path, test: str, reporter: Reporter) -> None:
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", test)[-60:].strip("-")
        self.folder = root / ".outlast" / "resume" / f"{readable}-{_checksum(test)}"
        self.steps: list[SavedStep] = []
        self.on_disk = False
        self._reporter = reporter
        self._sender = uuid.uuid4().hex
        self._store = SqliteStore()
        self._last_serial = 0

    def open(self) -> None:
        try:
            try:
                self._open_file()
            except (StoreFullError, StoreUnavailableError):
                raise
            except (StoreError, _Unreadable) as error:
                self._store.close()
                shutil.rmtree(self.folder)
                self._reporter.warn(
                    f"Its saved steps cannot be read, so it starts afresh. Rollbacks that they "
                    f"owed have not run. The cause: {str(error).partition('. ')[0].rstrip('.')}."
                )
                self._open_file()
        except (OSError, StoreError) as error:
            self._store.close()
            self._store, self.steps, self.on_disk = SqliteStore(), [], False
            self._store.open()
            self._reporter.warn(
                f'It starts afresh and saves no step or rollback: "{self.folder}" cannot be used '
                f"({error})."
            )

    def close(self, *, clear: bool) -> None:
        try:
            if self.on_disk:
                if clear:  # first in the store, in case the files cannot be removed
                    self.remove(self.steps)
                self._commit([Leave()])
        finally:
            self._store.close()
        if self.on_disk and not self.steps:
            shutil.rmtree(self.folder, ignore_errors=True)

    def add(self, step: SavedStep) -> None:
        step.serial = self._last_serial = self._last_serial + 1
        text = _seal(asdict(step))
        self._commit([Start(run_id=str(step.serial), workflow="step", version=FORMAT, input=text)])
        self.steps.append(step)

    def update(self, steps: Iterable[SavedStep], **changes: object) -> None:
        """Change fields of all these steps or of none."""
        if steps := list(steps):
            letter = Letter(uuid.uuid4().hex, _seal(changes))
            self._commit([Send(str(step.serial), letter) for step in steps])
            for step in steps:
                vars(step).update(changes)

    def remove(self, steps: Iterable[SavedStep]) -> None:
        if gone := set(steps):
            self._commit([Delete(str(step.serial)) for step in gone])
            self.steps = [step for step in self.steps if step not in gone]

    def _open_file(self) -> None:
        path = self.folder / "steps.db"
        if path.is_file() and path.stat().st_size == 0:
            raise _Unreadable(f'"{path}" is empty')
        self._make_private(path)
        self._store = SqliteStore(path, setup="if-empty")
        self._store.open()
        self._commit([Join((), (), _LEASE_S)], Claim(workflows=(), limit=0, reap=True))
        if any(worker.id != self._sender for worker in self._store.live_workers(_NAMESPACE)):
            self._commit([Leave()])
            raise StoreUnavailableError("the same test is running elsewhere")
        runs = self._store.list_runs(_NAMESPACE, _EVERY_RUN)
        self.steps = [self._load(run.id) for run in reversed(runs)]
        self._last_serial = max((step.serial for step in self.steps), default=0)
        self.on_disk = True

    def _make_private(self, path: Path) -> None:
        top = self.folder.parents[1]
        top.mkdir(parents=True, exist_ok=True)
        if not (top / ".gitignore").exists():
            (top / ".gitignore").write_text("*\n")
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        # SQLite gives its other files the mode of this one. It is not opened here if it exists,
        # because closing it would drop the locks that this process holds on it.
        if not path.exists():
            path.touch(mode=0o600)
        elif not os.access(path, os.R_OK | os.W_OK):
            raise PermissionError(f"{path.name} is not readable and writable")

    def _load(self, run_id: str) -> SavedStep:
        loaded = self._store.load(_NAMESPACE, run_id)
        if loaded is None or loaded.run.version != FORMAT:
            raise _Unreadable("they are from another version of Outlast")
        fields = _unseal(loaded.run.input)
        for mail in loaded.mail:
            fields |= _unseal(mail.body)
        for name, digest in fields["inputs"].items():
            blanks = {place: Blank(**blank) for place, blank in digest.pop("blanks").items()}
            fields["inputs"][name] = Digest(**digest, blanks=blanks)
        return SavedStep(**fields)

    def _commit(self, writes: list[Write], claim: Claim | None = None) -> None:
        self._store.commit(Batch(_NAMESPACE, self._sender, writes, claim))


def _seal(fields: dict[str, Any]) -> str:
    # SQLite does not notice a changed byte in a row, and a rollback must not get the wrong id.
    text = to_json(fields)
    return f"{_checksum(text)} {text}"


def _unseal(sealed: object) -> dict[str, Any]:
    checksum, _, text = str(sealed).partition(" ")
    if checksum != _checksum(text):
        raise _Unreadable("one of them is damaged")
    fields: dict[str, Any] = json.loads(text)
    return fields


def _checksum(text: str) -> str:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
