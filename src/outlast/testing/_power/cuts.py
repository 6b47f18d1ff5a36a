"""Chooses the cuts to try at one point, and shrinks one that fails."""

import random
from collections.abc import Callable, Iterator
from itertools import islice, product

from outlast.testing._power.disk import LOST, Cut, Damage, Disk
from outlast.testing._power.events import Change, Naming, Write

FEWEST_STATES = 4
_MAX_CHANGES_TO_ENUMERATE = 16
_MAX_SHRINKING_CHECKS = 300


def choose(disk: Disk, count: int, rng: random.Random) -> Iterator[Cut]:
    """At most `count` different cuts, the likeliest to fail first."""
    changes = disk.unsynced
    seen = set()
    for proposal in _proposals(changes, count, rng):
        cut = disk.possible(proposal)
        if (key := frozenset(cut.items())) not in seen:
            seen.add(key)
            yield cut
            if len(seen) == count:
                return


def _proposals(changes: list[Change], count: int, rng: random.Random) -> Iterator[Cut]:
    yield {}
    if not changes:
        return
    yield dict.fromkeys(changes, LOST)
    yield {change: LOST for change in changes if not isinstance(change, Naming)}
    yield {change: LOST for change in changes if isinstance(change, Naming)}
    # A quarter is left for chance, which finds what no rule foresaw.
    yield from islice(_suspects(changes, rng), (count - FEWEST_STATES) * 3 // 4)
    if len(changes) <= _MAX_CHANGES_TO_ENUMERATE and 2 ** len(changes) <= count // 2:
        for losses in product((False, True), repeat=len(changes)):
            yield {change: LOST for change, lost in zip(changes, losses, strict=True) if lost}
    for _ in range(2 * count):
        chance = rng.random()
        yield {change: _any_damage(change, rng) for change in changes if rng.random() < chance}


def _suspects(changes: list[Change], rng: random.Random) -> Iterator[Cut]:
    """One change is lost, or torn, or overtakes the rest. The newest and oldest come first."""
    between = rng.sample(changes[1:-1], len(changes[1:-1]))
    order = list(dict.fromkeys([changes[-1], changes[0], *between]))
    for change in order:
        yield {change: LOST}
        if tears := _tears(change):
            yield {change: tears[0]}
    for change in order:
        yield {other: LOST for other in changes if other is not change}
        for tear in _tears(change)[1:]:
            yield {change: tear}


def _tears(change: Change) -> list[Damage]:
    if not isinstance(change, Write):
        return []
    tears, sectors = [], range(change.sectors)
    if len(sectors) > 1:
        half = len(sectors) // 2
        tears += [Damage(frozenset(kept)) for kept in (sectors[:half], sectors[1:])]
    if len(sectors) > 2:
        tears.append(Damage(frozenset(sectors) - {len(sectors) // 2}))
    if change.grows:
        tears.append(Damage(keeps_length=True))
    return tears


def _any_damage(change: Change, rng: random.Random) -> Damage:
    if not isinstance(change, Write) or rng.random() < 0.5:
        return LOST
    kept = rng.sample(range(change.sectors), rng.randrange(change.sectors))
    return Damage(frozenset(kept), change.grows and rng.random() < 0.5)


def shrink(disk: Disk, cut: Cut, fails: Callable[[Cut], bool]) -> Cut:
    """A cut that still fails, and would not if any one more change survived."""
    checks_left = _MAX_SHRINKING_CHECKS

    def adopt(proposal: Cut) -> bool:
        nonlocal cut, checks_left
        proposal = disk.possible(proposal)
        if proposal == cut or not checks_left:
            return False
        checks_left -= 1
        if failed := fails(proposal):
            cut = proposal
        return failed

    size = len(cut)
    while size:
        changes, shrunk = list(cut), False
        for start in range(0, len(changes), size):
            spared = set(changes[start : start + size])
            shrunk |= adopt({c: damage for c, damage in cut.items() if c not in spared})
        if size > 1 or not shrunk:
            size //= 2
    for change in list(cut):  # a plain loss is easier to follow than a tear
        adopt({**cut, change: LOST})
    return cut
