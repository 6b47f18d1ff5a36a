"""How fast `crash_everywhere` goes, beside real kills: `python -m benchmarks.crash_points`."""

import statistics
import subprocess
import sys
import time

from examples.double_charge import buy_mended, mended_checkout
from outlast.testing import crash_everywhere

ROUNDS = 15


def points_per_s() -> float:
    began = time.perf_counter()
    return crash_everywhere(buy_mended, mended_checkout).points / (time.perf_counter() - began)


def restarts_per_s() -> float:
    """The least that a real kill costs: one new process that imports the engine."""
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "from outlast import Engine"], check=True)
    return 1 / (time.perf_counter() - began)


if __name__ == "__main__":
    points, restarts = zip(
        *((points_per_s(), restarts_per_s()) for _ in range(ROUNDS)), strict=True
    )
    median = statistics.median(points)
    print(
        f"{median:.0f} points a second ({min(points):.0f} to {max(points):.0f}), which is "
        f"{median / statistics.median(restarts):.0f} times as many as processes could be started."
    )
