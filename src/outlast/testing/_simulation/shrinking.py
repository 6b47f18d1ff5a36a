"""Finds the fewest and mildest faults under which a round still fails in the same way."""

from collections.abc import Callable, Iterator, Sequence

from outlast.testing._simulation.faults import Fault, Kind
from outlast.testing._simulation.rounds import Played
from outlast.testing._simulation.story import identity_of

_MAX_TRIES = 1_000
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


def _milder_than(fault: Fault) -> Iterator[Fault]:
    if fault.kind is Kind.SLOW:
        yield from (fault._replace(ms=ms) for ms in _SHORT_MS if ms < fault.ms)
        return
    yield from (Fault(fault.site, Kind.SLOW, ms) for ms in _SHORT_MS[2::2])
    if fault.kind in (Kind.VANISH, Kind.PAUSE, Kind.CUT, Kind.DRAIN):
        yield Fault(fault.site, Kind.CRASH)
