"""The rules and their remedies, and the findings that name them."""

from dataclasses import dataclass
from enum import StrEnum


class Rule(StrEnum):
    """Users write these names in comments, so they never change."""

    CLOCK = "clock"
    SLEEP = "sleep"
    RANDOM = "random"
    ID = "id"
    IO = "io"
    THREAD = "thread"
    ENVIRONMENT = "environment"
    HASH = "hash"
    SET_ORDER = "set-order"
    MISSING_AWAIT = "missing-await"
    DIRECT_STEP = "direct-step"
    CALLED_NOT_PASSED = "called-not-passed"
    UNREADABLE = "unreadable"


ALL_RULES = frozenset(Rule)
# New on every replay, even in one process.
FRESH_VALUES = frozenset({Rule.CLOCK, Rule.RANDOM, Rule.ID})
# They do harm only through the value that they give.
READINGS = FRESH_VALUES | {Rule.ENVIRONMENT, Rule.HASH, Rule.SET_ORDER}

_INTO_A_STEP = "Move the call into a step: await ctx.step(fn)."

# What the code does, and the way out.
WORDING = {
    Rule.CLOCK: ("reads the real clock", "Use ctx.now(), or move the reading into a step."),
    Rule.SLEEP: ("blocks the worker, on every replay too", "Use await ctx.sleep(duration)."),
    Rule.RANDOM: ("draws anew on replay", "Use ctx.random, or a step if it must be secret."),
    Rule.ID: ("gives another id on replay", "Use ctx.uuid(), or move the reading into a step."),
    Rule.IO: ("does I/O, which every replay repeats", _INTO_A_STEP),
    Rule.THREAD: ("uses a thread or a process, which a body cannot", _INTO_A_STEP),
    Rule.ENVIRONMENT: (
        "may differ in the worker that replays the run",
        "Move the reading into a step, or make it part of the input.",
    ),
    Rule.HASH: ("differs between processes", "Use hashlib or zlib.crc32."),
    Rule.SET_ORDER: ("is a set, whose order differs between processes", "Use sorted(...)."),
    Rule.MISSING_AWAIT: ("is never awaited", "Add the await."),
    Rule.DIRECT_STEP: (
        "is a step elsewhere, but this call is not recorded, and every replay repeats it",
        "Write await ctx.step(fn, *args).",
    ),
    Rule.CALLED_NOT_PASSED: (
        "is called where the function itself is wanted",
        "Pass the function without calling it. Its arguments go after it, or in functools.partial.",
    ),
}


@dataclass(frozen=True)
class Hop:
    """A call on the way from a workflow to a finding."""

    calls: str
    file: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Finding:
    file: str
    line: int | None
    rule: Rule
    message: str
    remedy: str
    workflow: str | None = None
    chain: tuple[Hop, ...] = ()
    chain_left_out: int = 0  # calls before the last one in `chain`
