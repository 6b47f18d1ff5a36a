"""Finds the fewest and mildest faults under which a round still fails in the same way."""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations

from outlast.testing._simulation.faults import Fault, Kind
from outlast.testing._simulation.rounds import Played
from outlast.testing._simulation.story import identity_of

_MAX_TRIES = 1_000
_FEW = 4
_SHORT_MS = (1, 5, 20, 100, 500)


def shrunk(failed: Played, play: Callable[[Sequence[Fault]], Played]) -> Played:
    failure, tried = identity_of(failed.error), {tuple(failed.faults)}
    candidates = _simpler_than(failed.faults)
    while len(tried) < _MAX_TRIES and (faults := next(candidates, None)) is not None:
        if tuple(faults) not in tried:
            tried.add(tuple(faults))
            played = play(faults)
            if played.ran_out_of_time:
                break
            if identity_of(played.error) == failure:
                failed, candidates = played, _simpler_than(played.faults)
    return failed


def _simpler_than(faults: list[Fault]) -> Iterator[list[Fault]]:
    yield []
    for kind in dict.fromkeys(fault.kind for fault in faults):
        yield [fault for fault in faults if fault.kind is not kind]
    size = len(faults) // 2
    while size:
        for start in range(0, len(faults), size):
            yield faults[:start] + faults[start + size :]
        size //= 2
    # Leaving one out can move the others' sites, so some may be needed only together.
    yield from ([fault] for fault in faults)
    for index, fault in enumerate(faults):
        for milder in _milder_than(fault):
            yield [*faults[:index], milder, *faults[index + 1 :]]
    # One of them may do the work of two from a better place.
    if len(faults) <= _FEW:
        for moved, dropped in permutations(faults, 2):
            rest = [fault for fault in faults if fault not in (moved, dropped)]
            yield from ([*rest, moved._replace(site=site)] for site in _sites_near(moved.site))


def _sites_near(site: str) -> Iterator[str]:
    run = site.partition("/")[2].partition(".")[0]
    count = int(site.rpartition(".")[2])
    for near in range(max(count - 1, 1), count + 3) if run.isdigit() else ():
        for where in ("before-step", "after-step", "before-commit", "after-commit"):
            yield f"{where}/{run}.{near}"


def _milder_than(fault: Fault) -> Iterator[Fault]:
    if fault.kind is Kind.SLOW:
        yield from (fault._replace(ms=ms) for ms in _SHORT_MS if ms < fault.ms)
        return
    yield from (Fault(fault.site, Kind.SLOW, ms) for ms in _SHORT_MS[2::2])
    if fault.kind in (Kind.VANISH, Kind.PAUSE, Kind.CUT, Kind.DRAIN):
        yield Fault(fault.site, Kind.CRASH)
