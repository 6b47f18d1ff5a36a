"""One measurement, in a process of its own.

python -m benchmarks.measure ADAPTER FUNCTION URL [SERVER_PID]
"""

import asyncio
import pkgutil
import sys

from benchmarks import workloads

if __name__ == "__main__":
    adapter, function, url, *server_pid = sys.argv[1:]
    trial = workloads.Trial(pkgutil.resolve_name(adapter), url, *map(int, server_pid))
    print(asyncio.run(getattr(workloads, function)(trial)))
