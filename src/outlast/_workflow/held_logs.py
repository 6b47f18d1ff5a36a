"""Keeps back what a turn logs, until it is known that the turn counts."""

import copy
import logging
import threading
from typing import TypeVar

T = TypeVar("T")


class _Holding(threading.local):
    records: list[logging.LogRecord] | None = None


_holding = _Holding()


class HeldLogs:
    """Holds the records that this thread gives to holdable loggers inside its `with`."""

    def __init__(self) -> None:
        self._records: list[logging.LogRecord] = []

    def __enter__(self) -> None:
        _holding.records = self._records

    def __exit__(self, *_exception: object) -> None:
        _holding.records = None

    def release(self) -> None:
        for record in self._records:
            logging.getLogger(record.name).handle(record)


def holdable(name: str) -> logging.Logger:
    """The logger of that name. Ask only when it is needed: `dictConfig` disables all that exist."""
    logger = logging.getLogger(name)
    if _passes not in logger.filters:
        logger.filters.insert(0, _passes)  # first, so that no other filter sees a record twice
    return logger


def _passes(record: logging.LogRecord) -> bool:
    if (records := _holding.records) is None:
        return True
    # The body may go on to change them.
    record.msg, args = _snapshot(record.msg), record.args
    record.args = tuple(map(_snapshot, args)) if type(args) is tuple else _snapshot(args)
    records.append(record)
    return False


def _snapshot(value: T) -> T:
    try:
        return value if isinstance(value, BaseException) else copy.copy(value)
    except Exception:
        return value


holdable("outlast")
