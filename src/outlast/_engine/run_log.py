"""The news of runs, on the logger `outlast.runs`: each ending, and each retry of a step."""

import logging

from outlast._model.detail import read_detail
from outlast._model.durations import format_seconds
from outlast._model.journal import Event
from outlast._model.runs import error_info
from outlast._workflow.steps import StepInfo
from outlast.stores.contract import StoredRun

news = logging.getLogger("outlast.runs")


def log_ending(run: StoredRun) -> None:
    if news.isEnabledFor(logging.DEBUG):
        error = read_detail(run.detail).error
        how = run.status if error is None else f"{run.status}: {error}"
        news.debug('"%s" ended as %s', run.workflow, how, extra={"run_id": run.id})


def log_ending_from_outside(run_id: str) -> None:
    news.debug("The run was cancelled by force, or before it began.", extra={"run_id": run_id})


def log_retry(step: StepInfo, retry: Event) -> None:
    if news.isEnabledFor(logging.DEBUG) and retry.data and retry.until is not None:
        news.debug(
            'Step "%s" will be tried again in %s. Attempt %d failed with %s',
            step.name,
            format_seconds(round(retry.until - retry.at, 3)),
            step.attempt,
            error_info(retry.data),
            extra={"run_id": step.run_id, "step": step.name, "attempt": step.attempt},
        )
