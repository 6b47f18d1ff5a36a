"""Draws the speeds as SVG: a column for each store, and a panel of bars for each workload."""

from collections.abc import Iterator
from html import escape

from benchmarks.lineup import ENGINES, OUTLAST, SPEEDS, STORES, WORKLOADS
from benchmarks.report import figure, times
from benchmarks.results import Results

_COLUMN, _MARGIN, _LABEL, _LONGEST_BAR = 430, 10, 86, 205
_HEADING, _PANEL_HEADING, _ROW, _BAR, _PANEL_GAP, _FOOT = 44, 26, 21, 14, 16, 34
# An image cannot know the page's theme, so each colour has to stand out on white and on near-black.
_INK, _OURS, _THEIRS = "#77808b", "#2f7bea", "#8c959f"


def chart(results: Results) -> str:
    workloads = [name for name in SPEEDS if name in results.workloads]
    rows = max(len(_charted(results, store)) for store in results.stores)
    panel = _PANEL_HEADING + rows * _ROW + _PANEL_GAP
    width, height = _COLUMN * len(results.stores), _HEADING + panel * len(workloads) + _FOOT
    parts = []
    for column, store in enumerate(results.stores):
        x = column * _COLUMN + _MARGIN
        parts.append(_text(x, 22, STORES[store], 'font-size="18" font-weight="600"'))
        rule = f"M{x} 32h{_COLUMN - 3 * _MARGIN}"
        parts.append(f'<path d="{rule}" stroke="{_THEIRS}" stroke-opacity="0.5"/>')
        for row, workload in enumerate(workloads):
            place = f"translate({x} {_HEADING + row * panel})"
            parts.append(f'<g id="{store}-{workload}" transform="{place}">')
            parts += [*_panel(results, store, workload), "</g>"]
    notes = [
        "Medians, with every commit synced. Ratios are to the fastest peer.",
        "Temporal runs on its dev server, which has a store of its own.",
    ]
    for line, note in enumerate(notes[: 1 + ("temporal" in results.engines)]):
        parts.append(_text(_MARGIN, height - _FOOT + 8 + 17 * line, note, 'font-size="12"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" fill="{_INK}" font-size="13" '
        'font-family="-apple-system, Segoe UI, Helvetica, Arial, sans-serif">'
    )
    return "\n".join(
        [opening, "<title>Outlast's speed beside its peers'</title>", *parts, "</svg>\n"]
    )


def _charted(results: Results, store: str) -> list[str]:
    return [name for name in results.engines_on(store) if name == OUTLAST or ENGINES[name].is_peer]


def _text(x: float, y: float, words: str, style: str = "", then: str = "") -> str:
    attributes = f'x="{x:g}" y="{y:g}" {style}'.strip()
    return f"<text {attributes}>{escape(words)}{then}</text>"


def _panel(results: Results, store: str, name: str) -> Iterator[str]:
    workload = WORKLOADS[name]
    unit = workload.unit if workload.more_is_better else f"{workload.unit}, less is better"
    gloss = f'<tspan dx="8" font-size="12" font-weight="400">{workload.work} ({unit})</tspan>'
    yield _text(0, 14, name, 'font-size="14" font-weight="600"', gloss)

    medians = {each: results.median(store, name, each) for each in _charted(results, store)}
    longest = max(filter(None, medians.values()), default=1)
    for row, (engine, median) in enumerate(medians.items()):
        top = _PANEL_HEADING + row * _ROW
        baseline = top + _BAR - 2.5
        style = f'fill="{_OURS}" font-weight="600"' if engine == OUTLAST else ""
        yield _text(0, baseline, ENGINES[engine].title, style)
        if median is None:
            word = "missing" if name in ENGINES[engine].workloads else "none"
            yield _text(_LABEL, baseline, word, 'font-style="italic"')
            continue
        length = round(_LONGEST_BAR * median / longest, 2)
        yield (
            f'<rect class="{engine}" x="{_LABEL}" y="{top}" width="{length}" height="{_BAR}" '
            f'rx="2" fill="{_OURS if engine == OUTLAST else _THEIRS}"/>'
        )
        label = figure(median)
        ratio = results.ratio(store, name, engine, results.fastest_peer(store, name))
        if engine == OUTLAST and ratio:
            label += f" ({times(ratio)})"
        yield _text(_LABEL + length + 6, baseline, label, style)
