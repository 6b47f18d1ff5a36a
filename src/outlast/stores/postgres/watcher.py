"""Carries the hint that something changed between engines, on a thread and a connection of its own.

NOTIFY takes a lock on the whole server until its transaction has committed. So it is sent after a
batch and not in it, and one stands for all the batches of a few milliseconds.
"""

import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable

from outlast._model.errors import StoreError
from outlast.stores.postgres.clock import SERVER_TIME, Clock
from outlast.stores.postgres.errors import Lost, Refused
from outlast.stores.postgres.link import Link
from outlast.stores.postgres.pool import Pool, hang_up
from outlast.stores.postgres.statements import Statement, command
from outlast.stores.postgres.transaction import Transaction
from outlast.stores.postgres.workers import GONE_COUNT

_BETWEEN_NOTIFICATIONS_S = 0.01
_LOOK_EVERY_S = 0.2
_LOOK_EVERY_BEHIND_A_POOLER_S = 0.1
_RECONNECT_EVERY_S = 0.25
_LAST_WORDS_S = 1.0

_NOTIFY = Statement("SELECT pg_notify($1::text, $2::text)")
# Behind a pooler nobody can listen. The snapshot moves with every commit on the server that wrote
# anything, which is more hints than are needed and never fewer.
_LOOK = Statement(f"SELECT {SERVER_TIME}, ({GONE_COUNT}), pg_current_snapshot()::text")


class Watcher:
    def __init__(self, pool: Pool, clock: Clock, listeners: dict[str, Callable[[], None]]) -> None:
        self._pool = pool
        self._clock = clock
        self._listeners = listeners
        self._signature = str(pool.life_lock)
        self._has_news = False
        self._stopping = threading.Event()
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)
        self._thread = threading.Thread(target=self._serve, name="outlast-watch", daemon=True)
        self._thread.start()

    def announce(self, sender: str | None) -> None:
        self._tell(sender)
        if not self._has_news:
            self._has_news = True
            self._ring()

    def close(self) -> None:
        """A client that starts a run and leaves at once still wakes the workers."""
        self._stopping.set()
        self._ring()
        if threading.current_thread() is not self._thread:
            self._thread.join(_LAST_WORDS_S)

    def _ring(self) -> None:
        with contextlib.suppress(OSError):  # it is ringing already, or the thread has ended
            self._bell_pull.send(b"!")

    def _tell(self, but: str | None = None) -> None:
        for listener, on_change in list(self._listeners.items()):
            if listener != but:
                on_change()

    def _serve(self) -> None:
        with self._bell, self._bell_pull:
            while True:
                try:
                    link = self._pool.connect()
                    try:
                        self._attend(link)
                    finally:
                        hang_up(link)
                    return
                except (StoreError, Refused, Lost):  # the engine's own calls report it
                    self._pool.contact.lost()
                if self._stopping.wait(_RECONNECT_EVERY_S):
                    return

    def _attend(self, link: Link) -> None:
        listens = link.keeps_state
        if listens:
            link.ask(command(f"LISTEN {link.address.channel}"))
        seen: object = None  # so the first look tells of whatever was missed while not listening
        look_at = notify_at = 0.0
        with selectors.DefaultSelector() as selector:
            selector.register(link.socket, selectors.EVENT_READ)
            selector.register(self._bell, selectors.EVENT_READ)
            while True:
                stopping, now = self._stopping.is_set(), time.monotonic()
                if self._has_news and (stopping or now >= notify_at):
                    self._has_news, notify_at = False, now + _BETWEEN_NOTIFICATIONS_S
                    link.ask(_NOTIFY, link.address.channel, self._signature)
                if stopping:
                    return
                changed = False
                if now >= look_at:
                    look_at = now + (_LOOK_EVERY_S if listens else _LOOK_EVERY_BEHIND_A_POOLER_S)
                    before, seen = seen, self._look(link)
                    changed = seen != before
                if set(link.take_notifications()) - {self._signature.encode()} or changed:
                    self._tell()
                wake_at = min(look_at, notify_at) if self._has_news else look_at
                for ready, _ in selector.select(max(0.0, wake_at - time.monotonic())):
                    if ready.fileobj is self._bell:
                        self._bell.recv(4096)
                    else:
                        link.read_input()

    def _look(self, link: Link) -> object:
        asked_at = time.monotonic()
        [(server_time, gone, snapshot)] = Transaction(link).only(
            _LOOK, self._clock.given(), self._pool.life_lock
        )
        self._clock.observe(server_time, asked_at)
        self._pool.contact.heard()
        return gone if link.keeps_state else (gone, snapshot)
