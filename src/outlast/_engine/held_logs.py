"""Keeps back what a turn logs, until it is known that the turn counts."""

import contextlib
import logging
import threading


class _Holding(threading.local):
    records: list[logging.LogRecord] | None = None


_holding = _Holding()


class HeldLogs:
    """Holds the records that this thread gives to Outlast's loggers inside its `with`."""

    def __init__(self) -> None:
        self._records: list[logging.LogRecord] = []

    def __enter__(self) -> None:
        _holding.records = self._records

    def __exit__(self, *_exception: object) -> None:
        _holding.records = None

    def release(self) -> None:
        for record in self._records:
            logging.getLogger(record.name).handle(record)


def _passes(record: logging.LogRecord) -> bool:
    if (records := _holding.records) is None:
        return True
    # Now, since the body may go on to change an argument. A handler reports a bad format.
    with contextlib.suppress(Exception):
        record.msg, record.args = record.getMessage(), ()
    records.append(record)
    return False


for _name in ("outlast", "outlast.workflow"):
    logging.getLogger(_name).addFilter(_passes)
