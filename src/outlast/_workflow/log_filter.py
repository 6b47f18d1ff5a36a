"""Puts the run and the step on the records that any logger makes inside a step."""

import logging

from outlast._workflow.steps import CURRENT_STEP

# These say which run they mean. Their context is that of whoever happened to wake the engine.
_ENGINE_LOGGERS = frozenset({"outlast", "outlast.runs", "outlast.workflow"})


class RunLogFilter(logging.Filter):
    """Gives every record `run_id`, `step` and `attempt`, or else `missing`. Add it to a handler."""

    def __init__(self, missing: object = "-") -> None:
        super().__init__()
        self._missing = missing

    def filter(self, record: logging.LogRecord) -> bool:
        """Lets every record pass, and keeps any of the fields that it has already."""
        fields = vars(record)
        if record.name not in _ENGINE_LOGGERS and (step := CURRENT_STEP.get(None)) is not None:
            fields.setdefault("run_id", step.run_id)
            fields.setdefault("step", step.name)
            fields.setdefault("attempt", step.attempt)
        for name in ("run_id", "step", "attempt"):
            fields.setdefault(name, self._missing)
        return True
