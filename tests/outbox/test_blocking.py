"""`SyncOutbox`: the twin with a thread of its own."""

import gc
import inspect
import signal
import threading

import httpx
import pytest

from outlast.outbox import (
    MemoryOutboxStore,
    Outbox,
    OutboxClosedError,
    SyncOutbox,
)
from tests.outbox.support import (
    API,
    Server,
)
from tests.support.waiting import PATIENCE_S, until


def test_the_blocking_outbox_has_every_member_with_the_same_arguments():
    def arguments(function):
        found = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in found if each.name[0] != "_"]

    def surface(kind):
        names = ["__init__", *(name for name in dir(kind("memory://")) if name[0] != "_")]
        return {name: arguments(getattr(kind, name)) for name in names}

    assert surface(SyncOutbox) == surface(Outbox)


def test_a_blocking_outbox_reads_answers_and_failures_and_follows_no_redirect():
    answers = {
        "/v1/good": httpx.Response(201, json={"id": 7}),
        "/v1/moved": httpx.Response(307, headers={"Location": "/v1/good"}),
        "/v1/silent": httpx.ConnectError(""),
    }
    server = Server(lambda request: answers[request.url.path])
    with SyncOutbox("memory://", client=server.client(httpx.Client, follow_redirects=True)) as box:
        keys = [box.write("POST", path).key for path in ("/good", "/moved", "/silent")]
        assert box.flush().sent == 1
        good, moved, silent = map(box.get, keys)
        with pytest.raises(OutboxClosedError, match="own on_report"):
            box.run(lambda _: box.report())
    assert (good.answer.json(), good.answer.truncated) == ({"id": 7}, False)
    assert (moved.answer.status, silent.reason) == (307, "No answer: ConnectError.")
    with pytest.raises(OutboxClosedError):
        box.report()


def test_a_signals_handler_may_close_an_outbox_that_is_closing():
    class SignalsAsItCloses(MemoryOutboxStore):
        async def close(self):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            handled.wait(PATIENCE_S)

    outbox, handled = SyncOutbox(SignalsAsItCloses()), threading.Event()
    before = signal.signal(signal.SIGUSR1, lambda *_: (outbox.close(), handled.set()))
    try:
        outbox.open()
        outbox.close()
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert handled.is_set()


async def test_a_blocking_outbox_that_is_dropped_unclosed_leaves_no_thread(file):
    before = set(threading.enumerate())
    SyncOutbox(file).write("POST", API)
    gc.collect(1)
    await until(lambda: set(threading.enumerate()) <= before, "its threads to end")
