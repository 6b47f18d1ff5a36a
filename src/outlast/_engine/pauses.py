"""How long a worker waits before it asks a failing store again."""

SHORTEST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 2.0


def next_pause_s(pause_s: float) -> float:
    return min(max(2 * pause_s, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)
