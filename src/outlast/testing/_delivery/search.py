"""`assert_never_lost_never_twice`: plays generated histories, and tells of the one that fails."""

import contextlib
import inspect
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from outlast._model.errors import InvalidOptionError
from outlast._model.extras import missing_extra
from outlast._model.limits import check_count
from outlast.idempotency import IdempotencyMiddleware
from outlast.idempotency._waiting import running_loop
from outlast.testing._delivery.history import History, parse, to_text
from outlast.testing._delivery.ledger import BrokenPromise
from outlast.testing._delivery.network import check_seed
from outlast.testing._delivery.playing import Played, play
from outlast.testing._delivery.servers import App, Handler, as_app
from outlast.testing._delivery.subject import NOTES, Effect, Subject
from outlast.testing._failure import SimulationFailure

__tracebackhide__ = True

_HISTORIES = 200
_VARIABLE = "OUTLAST_HISTORIES"
_ONE_WRITE = parse("write note-1")
_TRACE_LINES = 40
_KEEPS_STATE = (
    "The server keeps state from one history to the next, or does not take the same course each "
    "time. Empty its fakes in setup."
)


@dataclass(frozen=True)
class DeliveryReport:
    """`events` counts what came to pass in all the `histories`, such as `"answer_lost"`."""

    histories: int
    events: Mapping[str, int]


def assert_never_lost_never_twice(
    server: App | Handler | None = None,
    *,
    request: Callable[[str], Mapping[str, Any]] | None = None,
    effects: Callable[[Any], Iterable[Effect]] | None = None,
    setup: Callable[[Any], object] | None = None,
    histories: int | None = None,
    seed: int = 0,
    shrink: bool = True,
    replay: str | None = None,
) -> DeliveryReport:
    """Send writes from a real outbox to `server`, behind the real middleware, through faults.

    `request(label)` gives the arguments of `Outbox.write`. `setup(db)` prepares a history, and at
    its end `effects(db)` lists the label of each thing that exists. Raises `SimulationFailure`
    unless each write exists once, or never if it was cancelled. `replay` plays one history.
    """
    subject = _subject(server, request, effects, setup)
    count = _count(histories)
    check_seed(seed)
    only = None if replay is None else parse(replay)
    if only is None and find_spec("hypothesis") is None:
        raise missing_extra("Generating histories", "testing", "hypothesis")

    def search() -> DeliveryReport:
        with _quietly():
            return _search(subject, count, seed, shrink, only)

    if running_loop() is None:
        return search()
    with ThreadPoolExecutor(1, "outlast-delivery") as elsewhere:  # a thread has one loop
        return elsewhere.submit(copy_context().run, search).result()


def _search(
    subject: Subject, count: int, seed: int, shrink: bool, only: History | None
) -> DeliveryReport:
    # Without any fault, which tells mistakes in the arguments from broken promises.
    if (first := play(subject, _ONE_WRITE, is_first=True)).error:
        raise _failure(_ONE_WRITE, first)
    if (second := play(subject, _ONE_WRITE)).error:
        raise _failure(_ONE_WRITE, second, _KEEPS_STATE)
    events: Counter[str] = Counter()
    failures: dict[str, Played] = {}
    played_count = 0

    def fails(history: History) -> bool:
        nonlocal played_count
        played_count += 1
        events.update((played := play(subject, history)).events)
        if played.error:
            failures[to_text(history)] = played
        return played.error is not None

    if only is not None:
        failing = only if fails(only) else None
    else:
        from outlast.testing._delivery.generating import find_failing

        failing = find_failing(fails, count, seed, shrink)
    if failing is None:
        return DeliveryReport(played_count, dict(sorted(events.items())))
    repeats = play(subject, failing).error is not None
    raise _failure(failing, failures[to_text(failing)], *[_KEEPS_STATE] * (not repeats))


def _failure(history: History, played: Played, *remarks: str) -> SimulationFailure:
    trace = played.trace
    if (left_out := len(trace) - _TRACE_LINES) > 0:
        half = _TRACE_LINES // 2
        trace = [*trace[:half], f"  ({left_out} more)", *trace[-half:]]
    lines = [f"{played.verdict}.", *remarks, "What happened:", *trace]
    if (error := played.server_error) is not None:
        lines.append(f"The server's last exception: {error!r:.300}")
    failure = SimulationFailure("\n".join([*lines, f'To repeat it: replay="{to_text(history)}"']))
    failure.__cause__ = error if isinstance(played.error, BrokenPromise) else played.error
    return failure


def _subject(server: App | Handler | None, request: Any, effects: Any, setup: Any) -> Subject:
    if server is None:
        if request or effects or setup:
            raise InvalidOptionError("request, effects and setup describe a server. Give it first.")
        return NOTES
    added = [getattr(each, "cls", None) for each in getattr(server, "user_middleware", ())]
    if isinstance(server, IdempotencyMiddleware) or IdempotencyMiddleware in added:
        raise InvalidOptionError(
            "The server already has IdempotencyMiddleware. Give the app without it: each history "
            "adds its own, on a fresh database."
        )
    setup = (lambda _: None) if setup is None else setup
    for name, given, takes in [
        ("request", request, "a label, and gives the arguments of Outbox.write"),
        ("effects", effects, "a connection, and lists the label of each thing that exists"),
        ("setup", setup, "a connection, and makes the tables"),
    ]:
        if not callable(given) or inspect.iscoroutinefunction(given):
            raise InvalidOptionError(
                f"{name} is {given!r:.40}. Give a plain function that takes {takes}."
            )
    return Subject(as_app(server), request, effects, setup)


def _count(histories: int | None) -> int:
    if histories is not None:
        check_count(histories, "histories")
        return histories
    text = os.environ.get(_VARIABLE, "").strip() or str(_HISTORIES)
    is_number = text.isascii() and text.isdigit() and len(text) < 20
    check_count(int(text) if is_number else text, _VARIABLE)
    return int(text)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Every fault would bring its warning."""
    thread = threading.get_ident()
    names = ("outlast", "outlast.outbox", "outlast.idempotency", "httpx")

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            logger.addFilter(is_from_elsewhere)
            stack.callback(logger.removeFilter, is_from_elsewhere)
        yield
