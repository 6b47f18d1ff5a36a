"""Measures Outlast beside its peers, and prints medians, spreads, ratios and the targets."""

import argparse
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.chart import chart
from benchmarks.comparing import compare
from benchmarks.lineup import ENGINES, STORES, WORKLOADS
from benchmarks.processes import ROOT
from benchmarks.report import report, with_spread
from benchmarks.results import Figure, Results

SAVED = ROOT / ".bench-results"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", help=f"any of: {', '.join(WORKLOADS)}")
    add("--store", choices=STORES, help="one store, in place of both")
    add("--postgres", dest="store", action="store_const", const="postgres", help="--store postgres")
    add("--engines", metavar="A,B", help=f"any of: {', '.join(ENGINES)}")
    add("--no-peers", action="store_true", help="measure Outlast alone")
    add("--rounds", type=int, default=5, help="5 by default; figures to quote need 3 or more")
    add("--dir", type=Path, help="a folder on the disk to measure")
    add(
        "--chart",
        nargs="?",
        type=Path,
        const=ROOT / "docs" / "speed.svg",
        metavar="FILE",
        help="draw the chart, by default as docs/speed.svg",
    )
    add(
        "--saved",
        nargs="?",
        type=Path,
        const=SAVED,
        metavar="FILE",
        help=f"measure nothing, and report saved rounds: by default the latest in {SAVED.name}/",
    )
    return parser


def _planned(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Results:
    def chosen(kind: str, given: list[str], known: list[str]) -> list[str]:
        if unknown := [name for name in given if name not in known]:
            parser.error(f"no such {kind}: {', '.join(unknown)}. Choose from {', '.join(known)}")
        return [name for name in known if name in given or not given]

    workloads = chosen("workload", options.workloads, [*WORKLOADS])
    engines = chosen("engine", options.engines.split(",") if options.engines else [], [*ENGINES])
    engines = [name for name in engines if not (options.no_peers and ENGINES[name].is_peer)]
    if options.rounds < 1 or (options.dir and not options.dir.is_dir()):
        parser.error("give --rounds of 1 or more, and a --dir that exists")
    results = Results([], workloads, engines, options.rounds)
    results.stores = [s for s in STORES if options.store in (s, None) and results.engines_on(s)]
    if not results.stores:
        parser.error("those options leave no engine to measure")
    return results


def _saved(parser: argparse.ArgumentParser, path: Path) -> Results:
    if path.is_dir():
        path = max(path.glob("*.json"), default=path)
    try:
        return Results.load(path)
    except (OSError, ValueError, TypeError) as error:
        parser.error(f"no saved rounds in {path}: {error}")


def _measure(results: Results, folder: Path | None) -> None:
    path = SAVED / time.strftime("%Y-%m-%dT%H-%M-%SZ.json", time.gmtime())
    print(f"The rounds go to {path.relative_to(ROOT)}", file=sys.stderr)
    with closing(compare(results, folder)) as progress:
        for news in progress:
            results.save(path)  # so that a run that is cut short keeps what it has
            if isinstance(news, Figure):
                line = (
                    f"round {news.round} of {results.rounds}: {news.workload}, {news.engine}, "
                    f"store {news.store}: {with_spread([news.value])}"
                )
            else:
                line = f"missing: {news.engine}: {news.reason}"
            print(line, file=sys.stderr)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"no folder {options.chart.parent} for the chart")
    if options.saved:
        results = _saved(parser, options.saved)
    else:
        results = _planned(parser, options)
        _measure(results, options.dir)
    print(report(results))
    if options.chart:
        options.chart.write_text(chart(results))
    if any(each.workload and not ENGINES[each.engine].is_peer for each in results.missing):
        sys.exit("Outlast failed a workload.")


if __name__ == "__main__":
    main()
