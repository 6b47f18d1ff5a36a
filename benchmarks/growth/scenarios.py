"""Every scenario by its name, with its full size."""

from benchmarks.growth import big_runs, full_store, overload, steady, waiting, workers
from benchmarks.growth.tables import Scenario, at_two_sizes

SCENARIOS: dict[str, Scenario] = {
    "long-run": at_two_sizes(big_runs.long_run, 100_000, "steps"),
    "wide-fan": at_two_sizes(big_runs.wide_fan, 10_000, "children"),
    "signals": at_two_sizes(big_runs.signals, 10_000, "signals"),
    "full-store": at_two_sizes(full_store.full_store, 1_000_000, "finished runs"),
    "sleepers": at_two_sizes(waiting.sleepers, 1_000_000, "sleepers"),
    "timers": at_two_sizes(waiting.timers, 100_000, "timers"),
    "backlog": at_two_sizes(waiting.backlog, 100_000, "pending runs"),
    "overload": at_two_sizes(overload.overload, 100_000, "callers"),
    "idle": waiting.idle,
    "workers": workers.workers,
    "steady": steady.steady,
}
POSTGRES_ONLY = {"workers"}
