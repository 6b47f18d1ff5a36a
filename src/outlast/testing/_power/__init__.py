"""Cuts the power at every point of a workload, and checks what each cut could leave on disk.

`recording` runs the workload under strace, and `trace` parses what that prints. `playback` and
`calls` repeat the calls on a `tree`, which yields `events`. From those, `disk` builds the `images`
that `cuts` chooses, `search` checks them, and `story` tells of a failure.
"""

from outlast.testing._power.search import PowerCutReport, cut_power_everywhere

__all__ = ["PowerCutReport", "cut_power_everywhere"]
