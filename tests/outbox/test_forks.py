"""An outbox's file on both sides of a fork."""

import sys

from outlast.outbox import SyncOutbox
from tests.outbox.support import (
    API,
)
from tests.support import forking
from tests.support.waiting import PATIENCE_S

OUTLIVES_ITS_PARENT = f"""
import os, sys
from outlast.outbox import SyncOutbox

def write(outbox, key):
    outbox.write("POST", "{API}/notes", key=key)

has_opened, has_closed = os.pipe(), os.pipe()
write(parent := SyncOutbox(sys.argv[1]), "before")
if (pid := os.fork()) == 0:
    write(child := SyncOutbox(sys.argv[1]), "child")
    os.write(has_opened[1], b".")
    os.read(has_closed[0], 1)
    write(child, "child alone")
    os._exit(0)
os.close(has_opened[1])
os.read(has_opened[0], 1)
write(parent, "after")
parent.close()
os.write(has_closed[1], b".")
os.waitpid(pid, 0)
"""


def test_a_forked_childs_writes_outlast_its_parents_closing(file):
    command = [sys.executable, "-c", OUTLIVES_ITS_PARENT, file]
    assert forking.run(command, timeout=PATIENCE_S).returncode == 0
    with SyncOutbox(file) as outbox:
        assert [item.key for item in outbox.items()] == ["before", "child", "after", "child alone"]


FORKS_WHILE_A_WRITE_WAITS = f"""
import logging, os, sqlite3, sys, threading
from outlast.outbox import SyncOutbox
from outlast.stores.sqlite import connection

connection._COMPLAIN_EVERY_S, waits = 0.001, threading.Event()
logging.getLogger("outlast").addFilter(lambda _: waits.set())
with SyncOutbox(sys.argv[1]) as outbox:
    (other := sqlite3.connect(sys.argv[1], isolation_level=None)).execute("BEGIN IMMEDIATE")
    (writing := threading.Thread(target=outbox.write, args=("POST", "{API}/notes"))).start()
    waits.wait()
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    other.close()
    writing.join()
    print(outbox.report().waiting)
"""


def test_a_fork_neither_fails_a_waiting_write_nor_waits_for_it(file):
    command = [sys.executable, "-c", FORKS_WHILE_A_WRITE_WAITS, file]
    assert forking.run(command, timeout=PATIENCE_S).stdout == "1\n"
