"""Scenarios on a simulated cluster: the production engine and SQL, under faults and virtual time.

`rounds.py` plays a scenario once. The two searches decide which rounds to play.
"""

from outlast.testing._simulation.crash_search import CrashReport, crash_everywhere
from outlast.testing._simulation.fault_search import SimulationReport, simulate

__all__ = ["CrashReport", "SimulationReport", "crash_everywhere", "simulate"]
