"""Hypothesis's part: it draws histories, and shrinks one that fails."""

import random
from collections.abc import Callable, Iterator
from itertools import chain

from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from outlast.testing._delivery.history import SENDERS, History, Step, steps_in
from outlast.testing._delivery.network import FATES
from outlast.testing._delivery.storage import MISHAPS

_MOST_SCENES = 12  # each may have a day, and a history has room for 24

# What is listed twice is twice as likely, and what is listed first is what shrinking prefers.
_STARTS = (
    *("", "flush 1", "flush 1", "flush 2", "flush 2", "flush 3", "flush 3"),
    *("run 1", "run 2", "run 3", "flush 1; flush 2; flush 3"),
)
_WAITS = ("", "wait 15ms", "wait 15ms", "wait 5ms", "wait 1s", "wait 5s", "wait 20s", "wait 1m")
_YIELDS = tuple(f"yield {count}" for count in range(1, 17))
_CANCELS = ("", "cancel 1", "cancel 1", "cancel 1", "cancel 2")
_UPSETS = (
    "",
    *(f"{verb} {each}" for verb in ("kill", "kill", "pause", "resume") for each in SENDERS),
    *(f"clock {off}" for off in ("+1h", "-1h", "+5s", "-5s", "+40d", "-40d", "+0s")),
    *("retry", "day", "day", "delay 500ms", "delay 5s", "delay 1m"),
)


def _histories() -> st.SearchStrategy[History]:
    """Scenes of a write, a sender, a gap and an upset, any of which may be missing.

    Steps in any order would seldom meet. Every choice is among fewer than 100, which keeps
    Hypothesis from drawing on the constants in whatever code happens to be imported.
    """
    arriving = [fate for fate in FATES[1:] if fate not in ("request_lost", "error_before")]
    both = [f"{fate}+{mishap}" for fate in arriving for mishap in MISHAPS]
    trip = st.sampled_from([*FATES[1:] * 4, *MISHAPS * 3, *both])
    write = st.lists(trip, max_size=4).map(lambda trips: " ".join(["write", *trips]))
    scene = st.tuples(
        st.integers(0, 3).flatmap(lambda chance: write if chance else st.just("")),
        st.sampled_from(_STARTS),
        st.sampled_from(_WAITS * 4 + _YIELDS),
        st.sampled_from(_CANCELS) | st.sampled_from(_UPSETS),
    )
    storage = st.sampled_from([""] + [f"storage yields {seed}" for seed in range(3)])
    return st.builds(
        lambda first, scenes: _labelled(steps_in("; ".join(chain([first], *scenes)))),
        storage,
        st.lists(scene, min_size=1, max_size=_MOST_SCENES),
    )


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
        else:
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
        found = find(_histories(), noting, settings=options, random=random.Random(seed))
    except NoSuchExample:
        return None
    except Flaky:
        return failed[0]  # whoever plays it again will see that it does not repeat
    while shrink and (simpler := next(filter(fails, _simpler(found)), None)):
        found = simpler
    return found


def _simpler(history: History) -> Iterator[History]:
    """Hypothesis knows a fault only by its place in a list, and not that one is half of another."""
    for at, step in enumerate(history):
        for place, word in enumerate(step):
            for half in word.split("+") if step[0] == "write" and "+" in word else ():
                yield [*history[:at], (*step[:place], half, *step[place + 1 :]), *history[at + 1 :]]
