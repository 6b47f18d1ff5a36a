"""Measure each scenario at a tenth of its size and at its size, and print Markdown tables.

A cost per step or per run that has a ratio near 1 grows with the job and no faster.
"""

import argparse
import math
import signal
import sys
import time
from pathlib import Path

from benchmarks.databases import on_postgres, on_sqlite
from benchmarks.growth.scenarios import POSTGRES_ONLY, SCENARIOS
from benchmarks.growth.tables import Plan

STORES = {"sqlite": on_sqlite, "postgres": on_postgres}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SCENARIOS)}")
    parser.add_argument("--store", choices=STORES, help="by default both")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--minutes", type=float, help="of steady; by default 10 times the scale")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure")
    options = parser.parse_args()
    minutes = 10 * options.scale if options.minutes is None else options.minutes
    if unknown := [name for name in options.names if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}; choose from {', '.join(SCENARIOS)}")
    if not (0 < options.scale < math.inf and 0 < minutes < math.inf):
        parser.error("give a --scale and --minutes above 0")
    if options.store == "sqlite" and (misplaced := POSTGRES_ONLY.intersection(options.names)):
        parser.error(f"{', '.join(misplaced)} needs --store postgres")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and files go too
    for store in [options.store] if options.store else STORES:
        for name in options.names or SCENARIOS:
            if store == "sqlite" and name in POSTGRES_ONLY:
                continue
            began = time.monotonic()
            # A new server each time, with no WAL and no vacuuming left from the scenario before.
            with STORES[store](options.dir) as databases:
                table = SCENARIOS[name](Plan(databases, options.scale, minutes))
            print(table.markdown(f"`{name}` on {databases.name}"), end="\n\n", flush=True)
            print(f"{name} took {time.monotonic() - began:.0f} s.\n", file=sys.stderr)


if __name__ == "__main__":
    main()
