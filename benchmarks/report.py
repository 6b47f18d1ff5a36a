"""Words the results as Markdown: a table for each store, the targets, and what is missing."""

import math
import statistics
from collections.abc import Iterable, Sequence

from benchmarks.lineup import (
    BARE,
    ENGINES,
    OUTLAST,
    OWN_STORE,
    STORES,
    TARGETS,
    WORKLOADS,
    Target,
)
from benchmarks.results import Missing, Results


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_spread(values: list[float]) -> str:
    if len(values) == 1:
        return figure(values[0])
    return f"{figure(statistics.median(values))} ({figure(min(values))} to {figure(max(values))})"


def times(ratio: float) -> str:
    """Rounded down, so that a near miss never reads as the target."""
    if ratio < 0.01:
        return "under 0.01x"
    digits = 1 if ratio >= 1 else 2
    return f"{math.floor(ratio * 10**digits + 1e-9) / 10**digits:.{digits}f}x"


def title_of(engine: str) -> str:
    if engine == BARE:
        return "bare commits"
    entrant = ENGINES[engine]
    return f"{entrant.title} (own store)" if OWN_STORE in entrant.stores else entrant.title


def report(results: Results) -> str:
    sections = [_store_section(results, store) for store in results.stores]
    targets = [
        _target_row(results, target)
        for target in TARGETS
        if target.store in results.stores and target.workload in results.workloads
    ]
    if targets:
        head = ["Store", "Workload", "Target", "Outlast", "Against", "Verdict"]
        sections.append(f"## Targets\n\n{_table(head, targets)}")
    if results.missing:
        sections.append("## Missing\n\n" + "\n".join(map(_missing_line, results.missing)))
    versions = "\n".join(f"- {name}: {text}" for name, text in results.versions.items())
    legend = (
        f"Medians of {_rounds(results.rounds)} unless a cell says otherwise, with the lowest and "
        "the highest. In bold: how many times better than the fastest peer. An engine with a store "
        'of its own counts only where it is the fastest. "none": the engine lacks the feature.'
    )
    return "\n\n".join([legend, *sections, f"## Versions\n\n{versions}"])


def _rounds(count: int) -> str:
    return "1 round" if count == 1 else f"{count} rounds"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [head, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(head), *lines[1:]])


def _store_section(results: Results, store: str) -> str:
    engines, rows = results.engines_on(store), []
    for name in results.workloads:
        peer = results.fastest_peer(store, name)
        cells = [_cell(results, store, name, engine, peer) for engine in engines]
        rows.append([f"`{name}`", WORKLOADS[name].unit, *cells, title_of(peer) if peer else ""])
    head = ["Workload", "Unit", *map(title_of, engines), "Fastest peer"]
    section = f"## {STORES[store]}\n\n{_table(head, rows)}"
    if bare := results.values(store, "chain", BARE):
        section += f"\n\nBare commits a second: {with_spread(bare)}."
    if shares := results.shares_of_bare(store, OUTLAST):
        section += f" Outlast's `chain` over that, round by round: {with_spread(shares)}."
    return section


def _cell(results: Results, store: str, workload: str, engine: str, peer: str | None) -> str:
    entrant, values = ENGINES[engine], results.values(store, workload, engine)
    if workload not in entrant.workloads:
        return "none" if entrant.is_peer else ""
    if not values:
        return "missing"
    cell = with_spread(values)
    if len(values) != results.rounds:
        cell += f", {_rounds(len(values))}"
    if not entrant.is_peer and (ratio := results.ratio(store, workload, engine, peer)):
        cell += f", **{times(ratio)}**"
    return cell


def _target_row(results: Results, target: Target) -> list[str]:
    store, workload = target.store, target.workload
    against = target.against or results.fastest_peer(store, workload)
    row = [STORES[store], f"`{workload}`", target.wording]
    ratio = results.ratio(store, workload, OUTLAST, against)
    if against is None or ratio is None:
        return [*row, "", "", "not measured"]
    verdict = "met" if ratio >= target.least_ratio else "**missed**"
    absent = [
        entrant.title
        for name, entrant in ENGINES.items()
        if entrant.is_peer
        and entrant.store_for(store, workload)
        and workload in entrant.workloads
        and not results.values(store, workload, name)
    ]
    if absent and not target.against:  # one of them might have been the fastest
        verdict += f", without {' and '.join(absent)}"
    return [*row, times(ratio), title_of(against), verdict]


def _missing_line(missing: Missing) -> str:
    what = ENGINES[missing.engine].title
    if missing.workload:
        what += f", `{missing.workload}`"
    if missing.store in STORES:
        what += f", on {STORES[missing.store]}"
    return f"- {what}: {missing.reason}"
