"""Hypothesis's part: it draws histories, and shrinks one that fails."""

import random
from collections.abc import Callable
from itertools import chain

from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from outlast.testing._delivery.history import MOST_DAYS, SENDERS, History, Step
from outlast.testing._delivery.network import FATES
from outlast.testing._delivery.storage import MISHAPS

_PARTS = 4  # a list's length is about five, however long it may be
_WAITS = ("1s", "5ms", "15ms", "5s", "20s", "1m")
_CLOCKS = ("+1h", "-1h", "+5s", "-5s", "+40d", "-40d", "+0s")


def _steps(verb: str, *words: str) -> st.SearchStrategy[Step]:
    return st.sampled_from([(verb, word) for word in words])


def _histories() -> st.SearchStrategy[History]:
    """Every choice is among a few, which keeps constants in the user's code out of the draws."""
    reaching = [fate for fate in FATES[1:] if fate not in ("request_lost", "error_before")]
    both = [f"{fate}+{mishap}" for fate in reaching for mishap in MISHAPS]
    trip = st.one_of(*map(st.sampled_from, (FATES[1:], MISHAPS, both)))
    kinds: list[tuple[int, st.SearchStrategy[Step]]] = [
        (6, st.lists(trip, max_size=5).map(lambda trips: ("write", *trips))),
        (4, _steps("flush", *SENDERS)),
        (5, _steps("wait", *_WAITS)),
        (4, _steps("cancel", *"123")),
        (2, _steps("run", *SENDERS)),
        (2, _steps("yield", *map(str, range(1, 25)))),
        (2, _steps("kill", *SENDERS)),
        (2, _steps("clock", *_CLOCKS)),
        (1, _steps("pause", *SENDERS) | _steps("resume", *SENDERS)),
        (1, _steps("delay", "500ms", "5s", "1m") | st.sampled_from([("retry",), ("day",)])),
    ]
    weighted = [kind for weight, kind in kinds for _ in range(weight)]

    @st.composite
    def step(draw: st.DrawFn) -> Step:
        return draw(weighted[draw(st.integers(0, len(weighted) - 1))])

    storage = st.lists(st.integers(0, 99), max_size=1).map(
        lambda seeds: [("storage", "yields", str(seed)) for seed in seeds]
    )
    part = st.lists(step(), max_size=MOST_DAYS // 2)
    return st.tuples(storage, *[part] * _PARTS).map(lambda parts: _labelled([*chain(*parts)]))


def _labelled(steps: History) -> History:
    """Names each write. A cancel's number, which counts back from the last write, becomes one."""
    history: list[Step] = []
    writes = 0
    for verb, *words in steps:
        if verb == "write":
            writes += 1
            history.append((verb, f"note-{writes}", *words))
        elif verb == "cancel":
            history += [(verb, f"note-{max(1, writes + 1 - int(words[0]))}")] * bool(writes)
        elif verb != "day" or history.count(("day",)) < MOST_DAYS:
            history.append((verb, *words))
    return history


def find_failing(
    fails: Callable[[History], bool], count: int, seed: int, shrink: bool
) -> History | None:
    failed: list[History] = []

    def noting(history: History) -> bool:
        if verdict := fails(history):
            failed[:] = [history]
        return verdict

    # All of them, so that no profile of the user's, nor Hypothesis's own for CI, changes a search.
    options = settings(
        max_examples=count,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        database=None,
        deadline=None,
        derandomize=False,
        backend="hypothesis",
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    try:
        return find(_histories(), noting, settings=options, random=random.Random(seed))
    except NoSuchExample:
        return None
    except Flaky:
        return failed[0]  # whoever plays it again will see that it does not repeat
