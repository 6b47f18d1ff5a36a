"""Test workflows on the production engine, under virtual time."""

from outlast._model.history import parse_run_history
from outlast.testing._histories import assert_replayable, capture_history

__all__ = ["assert_replayable", "capture_history", "parse_run_history"]
