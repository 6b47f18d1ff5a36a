"""A worker's log on stderr: lines for people, or lines of JSON."""

import json
import logging
from datetime import UTC, datetime

from outlast import RunLogFilter
from outlast._showing.documents import json_bytes
from outlast.cli._streams import NoteHandler

LEVELS = ("debug", "info", "warning", "error")


class LogFormat(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at, message = datetime.fromtimestamp(record.created, UTC), super().format(record)
        run_id = getattr(record, "run_id", None)
        # An ending is a detail to a program that embeds the engine, and the news of a worker.
        level = "INFO" if record.name == "outlast.runs" else record.levelname
        if self._as_json:
            fields = {
                "at": at.isoformat(),
                "level": level.lower(),
                "logger": record.name,
                "run_id": run_id,
                "message": message,
            }
            return json_bytes(json.dumps(fields, ensure_ascii=False, default=str)).decode()
        about = "" if run_id is None else f"[{run_id}] "
        # Indented, so that no text of a run can pass for a line of the log.
        return f"{at:%Y-%m-%dT%H:%M:%S}Z {level:7} {about}{message}".replace("\n", "\n    ")

    def line(self, message: str) -> str:
        """For where the logging module cannot be used, as in a signal's handler."""
        return self.format(logging.LogRecord("outlast", logging.INFO, "", 0, message, (), None))


def start_log(level: str, log_format: LogFormat) -> None:
    """Unless the user's module has set up logging."""
    if logging.getLogger("outlast").hasHandlers():
        return
    handler = NoteHandler()
    handler.setFormatter(log_format)
    handler.addFilter(RunLogFilter(missing=None))
    logging.basicConfig(level=level.upper(), handlers=[handler])
    if level == "info":
        logging.getLogger("outlast.runs").setLevel(logging.DEBUG)
