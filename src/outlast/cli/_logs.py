"""A worker's log: lines for people on stderr, or lines of JSON on stdout."""

import contextlib
import logging
from collections.abc import Callable
from datetime import UTC, datetime

from outlast import RunLogFilter
from outlast.cli._exits import Stop
from outlast.cli._interrupts import say_at_once
from outlast.cli._streams import Stdout, note, without_passwords

LEVELS = ("debug", "info", "warning", "error")


class WorkerLog(logging.Handler):
    def __init__(self, json_to: Stdout | None) -> None:
        super().__init__()
        self._json_to = json_to
        self.addFilter(RunLogFilter(missing=None))

    def start(self, level: str) -> None:
        """Unless the user's module has set up logging."""
        if logging.getLogger("outlast").hasHandlers():
            return
        self.setFormatter(logging.Formatter())
        logging.basicConfig(level=level.upper(), handlers=[self])
        if level == "info":
            logging.getLogger("outlast.runs").setLevel(logging.DEBUG)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._write(record, note)
        except Exception:
            self.handleError(record)

    def say_at_once(self, message: str) -> None:
        """For a signal's handler, which must not wait for the logging module's locks."""
        record = logging.LogRecord("outlast", logging.INFO, "", 0, message, (), None)
        self._write(record, say_at_once)

    def _write(self, record: logging.LogRecord, say: Callable[[str], None]) -> None:
        at, message = datetime.fromtimestamp(record.created, UTC), self.format(record)
        run_id = getattr(record, "run_id", None)
        # An ending is a detail to a program that embeds the engine, and the news of a worker.
        level = "INFO" if record.name == "outlast.runs" else record.levelname
        if self._json_to is None:
            about = "" if run_id is None else f"[{run_id}] "
            # Indented, so that no text of a run can pass for a line of the log.
            say(f"{at:%Y-%m-%dT%H:%M:%S}Z {level:7} {about}{message}".replace("\n", "\n    "))
            return
        fields = {
            "at": at.isoformat(),
            "level": level.lower(),
            "logger": record.name,
            "run_id": run_id,
            "message": without_passwords(message),
        }
        with contextlib.suppress(Stop):  # that nobody listens is no reason to stop
            self._json_to.json_line(fields)
