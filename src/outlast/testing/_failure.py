"""What the searches for faults raise."""


class SimulationFailure(AssertionError):
    """A check failed under a crash, a power cut or other faults. The message tells the story."""
