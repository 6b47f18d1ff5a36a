"""Takes the engines in turn for several rounds, and prints medians, spreads and ratios."""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import venv
from collections import defaultdict
from pathlib import Path

from benchmarks.databases import Databases, on_postgres, on_sqlite
from benchmarks.workloads import WORKLOADS, Workload

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "benchmarks" / "peers.txt"
PEER = "DBOS"
ADAPTERS = {
    "Outlast": "benchmarks.engines.on_outlast:ASYNC_STEPS",
    "Outlast, sync steps": "benchmarks.engines.on_outlast:SYNC_STEPS",
    PEER: "benchmarks.engines.on_dbos:SYNC_API",
}


def peers_python() -> str | None:
    """The peers get an environment of their own, so that their dependencies touch nothing."""
    home = ROOT / ".venv-peers"
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not home.exists():
        venv.create(home, with_pip=True)
    installed = subprocess.run(
        [python, "-m", "pip", "install", "-q", "-r", PEERS], stdout=sys.stderr
    )
    return str(python) if installed.returncode == 0 else None


def measure(python: str, engine: str, workload: str, databases: Databases) -> float:
    with databases.fresh() as url:
        command = [python, "-m", "benchmarks.measure", ADAPTERS[engine], workload, url]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    if done.returncode != 0:
        sys.exit(f"{engine} failed {workload}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def takes_part(engine: str, workload: Workload, round_number: int) -> bool:
    if workload.once:
        return round_number == 1 and engine == next(iter(ADAPTERS))
    return engine != PEER or workload.compared


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def with_spread(values: list[float]) -> str:
    if len(values) == 1:
        return figure(values[0])
    return f"{figure(statistics.median(values))} ({figure(min(values))} to {figure(max(values))})"


def table_row(name: str, values: dict[str, list[float]]) -> str:
    workload = WORKLOADS[name]
    cells = [f"`{name}`", workload.unit]
    for engine in ADAPTERS:
        if engine not in values:
            cells.append("missing" if workload.compared else "")
            continue
        cells.append(with_spread(values[engine]))
        if engine != PEER and PEER in values:
            ratio = statistics.median(values[engine]) / statistics.median(values[PEER])
            cells[-1] += f", **{ratio if workload.more_is_better else 1 / ratio:.1f}x**"
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--postgres", action="store_true", help="on a private PostgreSQL server")
    parser.add_argument("--no-peers", action="store_true", help="measure Outlast alone")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if options.rounds < 1 or (options.dir and not options.dir.is_dir()):
        parser.error("give --rounds of 1 or more, and a --dir that exists")
    pythons = dict.fromkeys(ADAPTERS, sys.executable) | {
        PEER: None if options.no_peers else peers_python()
    }
    usual = [name for name, each in WORKLOADS.items() if each.on_postgres or not options.postgres]

    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    bare = []
    with (on_postgres if options.postgres else on_sqlite)(options.dir) as databases:
        for round_number in range(1, options.rounds + 1):
            print(f"round {round_number} of {options.rounds}", file=sys.stderr)
            bare.append(databases.bare_commits_per_s())
            for name in options.workloads or usual:
                for engine, python in pythons.items():
                    if python is not None and takes_part(engine, WORKLOADS[name], round_number):
                        results[name][engine].append(measure(python, engine, name, databases))

    print(f"| Workload | Unit | {' | '.join(ADAPTERS)} |\n|{'---|' * (2 + len(ADAPTERS))}")
    for name, values in results.items():
        print(table_row(name, values))
    peers = PEERS.read_text().strip()
    print(
        f"\nBare commits a second: {with_spread(bare)}. Medians of {options.rounds} rounds; "
        f"{os.cpu_count()} cores, {platform.system()} on {platform.machine()}, Python "
        f"{platform.python_version()}, {databases.name}, {peers}."
    )


if __name__ == "__main__":
    main()
