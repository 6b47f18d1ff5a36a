"""An engine's options, checked."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from outlast._engine.handlers import Handlers
from outlast._engine.otel.finding import check_provider
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.flow import Limit
from outlast._model.history import RunHistory
from outlast._model.limits import MAX_PAYLOAD_BYTES, check_count, check_name
from outlast._model.status import TERMINAL, Status
from outlast._model.timeline import StepRecord
from outlast._workflow.definition import takes_one_argument
from outlast.admission.contract import Admission
from outlast.blobs.contract import BlobStore

BLOB_THRESHOLD_BYTES = 256 * 1024

RetentionOption: TypeAlias = Duration | Mapping[Any, Duration]  # by a Status, or its text
OnEvict: TypeAlias = Callable[[RunHistory], object]


class Options(dict[str, Any]):
    """As they were given. They are the natural thing to log, and a URL may hold a password."""

    def __repr__(self) -> str:
        return repr({**self, "url": ...} if isinstance(self.get("url"), str) else {**self})


@dataclass(frozen=True, kw_only=True)
class Settings:
    namespace: str
    only_runs: tuple[str, ...] | None
    max_runs: int
    max_threads: int
    handlers: Handlers
    lease_s: float
    max_stall_s: float
    on_step: Callable[[str, StepRecord], None] | None
    limits: Mapping[str, Limit]
    admission: Admission
    retention_s: Mapping[Status, float]  # runs of the other statuses stay
    on_evict: OnEvict | None
    blobs: BlobStore | None
    blob_threshold: int
    tracer_provider: object
    meter_provider: object

    def __post_init__(self) -> None:
        check_count(self.max_runs, "max_runs")
        check_count(self.max_threads, "max_threads")
        limits = self.limits
        if not isinstance(limits, Mapping) or not all(type(x) is Limit for x in limits.values()):
            raise InvalidOptionError(
                f"limits is {limits!r:.80}. Give each a name and a Limit, as in "
                'limits={"stripe": Limit(concurrency=5, rate="100/s")}.'
            )
        for name in limits:
            check_name(name, "limit name")
        if not isinstance(self.admission, Admission):
            raise InvalidOptionError(
                f"admission is a {type(self.admission).__name__}. Give a backend from "
                "outlast.admission, such as RedisAdmission(url)."
            )
        if not isinstance(self.blobs, BlobStore | None):  # not shown: a URL may hold a password
            raise InvalidOptionError(
                f"blobs is a {type(self.blobs).__name__}. Give a store from outlast.blobs, such "
                "as FileBlobStore(directory)."
            )
        check_count(self.blob_threshold, "blob_threshold", MAX_PAYLOAD_BYTES)
        check_provider(self.tracer_provider, "tracer_provider")
        check_provider(self.meter_provider, "meter_provider")
        on_step = self.on_step
        if on_step is not None and (not callable(on_step) or inspect.iscoroutinefunction(on_step)):
            raise InvalidOptionError(
                f"on_step is {on_step!r:.60}. Give a plain function of a run's id and a step."
            )
        for what, seconds in (("lease", self.lease_s), ("max_stall", self.max_stall_s)):
            if seconds < 0.1:
                raise InvalidOptionError(f"{what} is too short to be kept. Give 100ms or more.")
        if self.on_evict is not None:
            self._check_on_evict(self.on_evict)

    def _check_on_evict(self, on_evict: OnEvict) -> None:
        if not takes_one_argument(on_evict):
            raise InvalidOptionError(
                f"on_evict is {on_evict!r:.60}. Give a sync or async function of a RunHistory."
            )
        if not self.retention_s:
            raise InvalidOptionError(
                'on_evict would never be called. Give a retention too, such as retention="30 days".'
            )


def retention_by_status(retention: RetentionOption | None) -> dict[Status, float]:
    if retention is None:
        return {}
    given = retention if isinstance(retention, Mapping) else dict.fromkeys(TERMINAL, retention)
    ages_s = {}
    for status, age in given.items():
        if status not in TERMINAL:
            raise InvalidOptionError(
                f"retention names {status!r:.40}, but only runs that have ended are evicted. "
                f"Use: {', '.join(each for each in Status if each.terminal)}."
            )
        if (age_s := to_seconds(age, "retention")) < 1:
            raise InvalidOptionError(
                f"A retention of {age!r} leaves no time to read a run's result. Give 1s or more."
            )
        ages_s[Status(status)] = age_s
    return ages_s
