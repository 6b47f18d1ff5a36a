"""Runs a checkout of examples/double_charge.py in a real process, and kills it at a given point.

It knows nothing of the simulator. What it does is noted in the file `ledger`.
"""

import asyncio
import functools
import os
import signal
import sys
from pathlib import Path

from examples import double_charge
from outlast import Engine
from outlast.stores import SqliteStore

STEPS = ("reserve", "charge", "charge_once", "ship")
LEDGER = Path("ledger")


def note(line):
    with LEDGER.open("a") as ledger:
        ledger.write(f"{line}\n")


class Fuse:
    def __init__(self, points):
        self._left = points

    def burn(self, moment):
        self._left -= 1
        if self._left == 0:
            note(f"killed {moment}")
            os.kill(os.getpid(), signal.SIGKILL)

    def around(self, step):
        @functools.wraps(step)
        def watched(order):
            self.burn(f"before step {step.__name__}")
            note(f"ran {step.__name__}")
            result = step(order)
            self.burn(f"after step {step.__name__}")
            return result

        return watched


class FusedStore(SqliteStore):
    has_claimed = False

    def commit(self, batch):
        """A commit that only looks for work is no point, once there is none to find."""
        finds_the_run = batch.claim is not None and not self.has_claimed
        if not (batch.writes or finds_the_run):
            return super().commit(batch)
        fuse.burn("before the commit")
        committed = super().commit(batch)
        self.has_claimed |= bool(committed.claimed and committed.claimed.runs)
        fuse.burn("after the commit")
        return committed


class LastingBank(double_charge.Bank):
    def charge(self, amount, *, key=None):
        receipt = key or os.urandom(8).hex()
        note(f"charged {receipt}")
        return receipt


async def main(workflow):
    store = FusedStore("shop.db")
    store.local = False  # or a commit that would have to wait comes twice
    async with Engine(store, workflows=[workflow]) as engine:
        assert (await engine.wait_for_run("o1")).output == "parcel-o1"


if __name__ == "__main__":
    fuse = Fuse(int(sys.argv[2]))
    double_charge.bank = LastingBank()
    for name in STEPS:
        setattr(double_charge, name, fuse.around(getattr(double_charge, name)))
    asyncio.run(main(getattr(double_charge, sys.argv[1])))
