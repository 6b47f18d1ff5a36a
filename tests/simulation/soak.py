"""Turns the simulator on the engine for as long as asked: python -m tests.simulation.soak --help"""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter

from outlast.testing import SimulationFailure, simulate
from tests.simulation import generated

BATCH = 100
VARIANTS = [{}, {"workers": 2}, {}, {"workers": 4}, {"blob_threshold": 1}]


def explore(seeds, **options):
    """The report on these seeds. Each batch of seeds has its own kind of cluster."""
    variant = VARIANTS[seeds[0] // BATCH % len(VARIANTS)]
    return simulate(
        generated.scenario,
        *generated.WORKFLOWS,
        seed=seeds[0],
        runs=len(seeds),
        **generated.OPTIONS | variant | options,
    )


def report_or_story(seeds):
    try:
        return explore(seeds)
    except SimulationFailure as failure:
        return "\n".join([str(failure), *getattr(failure, "__notes__", ())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000, help="one for each seed")
    parser.add_argument("--minutes", type=float, help="go on for so long instead")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    asked = parser.parse_args()
    seeds = range(asked.seed, asked.seed + (10**8 if asked.minutes else asked.runs))
    batches = (seeds[at : at + BATCH] for at in range(0, len(seeds), BATCH))
    began, totals, faults = time.monotonic(), Counter(), Counter()
    with multiprocessing.Pool(asked.processes) as pool:
        for outcome in pool.imap(report_or_story, batches):
            if isinstance(outcome, str):
                print(outcome, end="\n\n", flush=True)
                totals["failures"] += 1
            else:
                totals.update(runs=outcome.runs, histories=outcome.histories)
                faults.update(outcome.faults)
            minutes = (time.monotonic() - began) / 60
            progress = "{runs:,} runs, with {histories:,} histories, passed".format_map(totals)
            progress += f" in {minutes:.1f} min"
            print(progress, end="\r", file=sys.stderr, flush=True)
            if asked.minutes and minutes > asked.minutes:
                break
    print(f"{progress} ({sum(os.times()[:4]) / 60:.1f} min of CPU); {totals['failures']} failed.")
    print(f"They met {faults.total():,} faults: {dict(faults)}")
    return 1 if totals["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
