"""Assertions about runs, read from any store."""

import asyncio
import pprint
from collections.abc import Iterable

from outlast._engine import views
from outlast._engine.engine import Engine
from outlast._model.codec import UNTYPED
from outlast._model.errors import InvalidOptionError
from outlast._model.history import RunHistory
from outlast._model.limits import check_name, printable
from outlast._model.references import key_in
from outlast._model.status import Status
from outlast._model.timeline import StepRecord
from outlast.blobs.contract import BlobStore
from outlast.stores.contract import LoadedRun, StateStore
from outlast.testing._comparing import place_of_difference
from outlast.testing._reports import standing_of

__tracebackhide__ = True

_MAX_SHOWN_CHARS = 2_000


async def assert_run_status(
    store: StateStore, id: str, status: Status | str, *, namespace: str = "default"
) -> None:
    """The run has this status."""
    if status not in list(Status):
        raise InvalidOptionError(f"status is {status!r:.60}. Give one of: {', '.join(Status)}.")
    run = (await _load(store, namespace, id)).run
    if run.status != status:
        raise _mismatch(f'Run "{id}" has another status.', str(status), standing_of(run))


async def assert_output(
    store: StateStore,
    id: str,
    value: object,
    *,
    namespace: str = "default",
    blobs: BlobStore | None = None,
) -> None:
    """The run completed with this value. The order of keys does not count."""
    run = (await _load(store, namespace, id)).run
    if run.status is not Status.COMPLETED:
        raise _mismatch(f'Run "{id}" has no output.', _shown(value), standing_of(run))
    if key_in(run.result) is not None:
        if blobs is None:
            raise InvalidOptionError(f'The output of run "{id}" is in a blob store. Give blobs=.')
        run.result = (await _whole_history(store, namespace, id, blobs))._result
    output = UNTYPED.decode(run.result or "null")
    if (place := place_of_difference(value, output)) is not None:
        where = f" It differs at output{place}." if place else ""
        raise _mismatch(f'Run "{id}" has another output.{where}', _shown(value), _shown(output))


async def assert_step_attempts(
    store: StateStore, id: str, name: str, n: int, *, namespace: str = "default"
) -> None:
    """The steps of that name made `n` attempts in all."""
    steps = await recorded_steps(store, id, namespace=namespace)
    counts = [step.attempts for step in steps if step.name == name]
    if sum(counts) == n:
        return
    actual = str(sum(counts))
    if not counts:
        names = ", ".join(dict.fromkeys(step.name for step in steps))
        actual += f" (the run has no such step; it has: {names or 'none'})"
    elif len(counts) > 1:
        actual += f" (over {len(counts)} steps of that name)"
    raise _mismatch(f'Step "{name}" of run "{id}" made another number of attempts.', str(n), actual)


async def assert_steps_ran(
    store: StateStore, id: str, names: Iterable[str], *, namespace: str = "default"
) -> None:
    """Exactly these steps made an attempt, in the order in which the body asked for them."""
    if isinstance(names, str):
        raise InvalidOptionError(f"names takes several texts. Write [{names!r:.60}].")
    expected = list(names)
    steps = await recorded_steps(store, id, namespace=namespace)
    actual = [step.name for step in steps if step.attempts]
    if (place := place_of_difference(expected, actual)) is not None:
        where = f" They differ at {place}." if place else ""
        raise _mismatch(f'Run "{id}" ran other steps.{where}', _shown(expected), _shown(actual))


async def recorded_steps(
    store: StateStore, id: str, *, namespace: str = "default", blobs: BlobStore | None = None
) -> list[StepRecord]:
    """A run's local and remote steps, in the order in which the body asked for them."""
    history = views.history_of(await _load(store, namespace, id))
    if blobs is not None:
        history = await _whole_history(store, namespace, id, blobs)
    return history.steps()


async def _whole_history(
    store: StateStore, namespace: str, run_id: str, blobs: BlobStore
) -> RunHistory:
    async with Engine(store, namespace=namespace, work=False, blobs=blobs) as engine:
        return await engine.get_history(run_id)


async def _load(store: object, namespace: str, run_id: str) -> LoadedRun:
    if not isinstance(store, StateStore):
        raise InvalidOptionError(
            f"The store is a {type(store).__name__}. Give t.store, or an engine's store."
        )
    key = check_name(namespace, "namespace"), check_name(run_id, "run id")
    loaded = await asyncio.to_thread(store.load, *key) if store.blocking else store.load(*key)
    if loaded is None:
        raise AssertionError(f"run {run_id} not found")
    return loaded


def _shown(value: object) -> str:
    text = pprint.pformat(value, width=88)
    return text if len(text) <= _MAX_SHOWN_CHARS else text[:_MAX_SHOWN_CHARS] + "..."


def _mismatch(headline: str, expected: str, actual: str) -> AssertionError:
    expected, actual = (side.replace("\n", "\n" + " " * 12) for side in (expected, actual))
    return AssertionError(printable(f"{headline}\n  expected: {expected}\n  actual:   {actual}"))
