"""One measurement, in a process of its own: `python -m benchmarks.measure ADAPTER WORKLOAD URL`."""

import asyncio
import pkgutil
import sys

from benchmarks.workloads import WORKLOADS

if __name__ == "__main__":
    adapter, workload, url = sys.argv[1:]
    print(asyncio.run(WORKLOADS[workload].measure(pkgutil.resolve_name(adapter), url)))
