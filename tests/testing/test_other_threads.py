"""The test kit reads the stacks of threads that are running, and must not crash the process."""

import sys

from tests.support import forking

# A collection lets the other thread return from the frames that are being read.
RACE = """
import gc, threading
from outlast.testing._patience import _is_being_debugged

is_deep, may_return = threading.Event(), threading.Event()

def descend(depth):
    return descend(depth - 1) if depth else (is_deep.set(), may_return.wait())

def let_it_return(*_):
    if not may_return.is_set():
        may_return.set()
        other.join()

(other := threading.Thread(target=descend, args=[900])).start()
is_deep.wait()
gc.collect()
gc.callbacks.append(let_it_return)
gc.set_threshold(300)
assert not _is_being_debugged()
assert gc.isenabled()
may_return.set()
"""


def test_a_collection_in_the_middle_of_a_look_does_no_harm():
    done = forking.run([sys.executable, "-c", RACE])
    assert done.returncode == 0, done.stderr
