"""Whether this process has been in touch with the database well enough to judge other workers.

What kept it away may have kept them away too, and cost them their locks and their renewals.
"""

import math
import time

_SILENCE_S = 1.0  # the watcher asks the server several times in this long
_TO_RECONNECT_S = 2.0


class Contact:
    def __init__(self, *, minds_silence: bool) -> None:
        self._silence_s = _SILENCE_S if minds_silence else math.inf
        self._heard_at = -math.inf
        self._lost = False
        self._last_gap = (-math.inf, 0.0)  # when it ended, and how long it was

    def begin(self) -> None:
        self._heard_at = time.monotonic()

    def lost(self) -> None:
        self._lost = True

    def heard(self) -> None:
        now = time.monotonic()
        gap_s = now - self._heard_at
        if self._lost or gap_s > self._silence_s:
            ended_at, earlier_s = self._last_gap
            self._last_gap = now, max(gap_s, earlier_s - (now - ended_at) / 2)
        self._heard_at, self._lost = now, False

    def is_steady(self, lease_s: float) -> bool:
        now = time.monotonic()
        if self._lost or now - self._heard_at > self._silence_s:
            return False
        ended_at, gap_s = self._last_gap
        return now - ended_at > max(_TO_RECONNECT_S, min(2 * gap_s, lease_s))
