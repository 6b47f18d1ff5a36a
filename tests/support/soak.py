"""OUTLAST_SOAK, a whole number, multiplies the cases of tests that try many at random."""

import os

SOAK = int(os.environ.get("OUTLAST_SOAK", "1"))


def seeds(count):
    return range(count * SOAK)
