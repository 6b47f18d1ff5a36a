"""Tells engines that something changed: at once within a process, and by polling between them."""

import threading
from collections.abc import Callable

from outlast._model.errors import StoreError

_QUICKEST_POLL_S = 0.002
_SLOWEST_POLL_S = 0.05
# Waking a thread is most of what an idle worker costs, so it wakes less after a long quiet.
_IDLE_AFTER_S = 2.0
_IDLE_POLL_S = 0.125


class Watcher:
    def __init__(self, look: Callable[[], object] | None) -> None:
        """`look` gives a value that differs whenever another process has committed or died."""
        self._look = look
        self._listeners: dict[str, Callable[[], None]] = {}
        self._lock = threading.Lock()
        self._stop_polling: threading.Event | None = None

    def add(self, sender: str, on_change: Callable[[], None]) -> Callable[[], None]:
        with self._lock:
            self._listeners = {**self._listeners, sender: on_change}
            if self._look is not None and self._stop_polling is None:
                self._stop_polling = threading.Event()
                arguments = (self._look, self._stop_polling)
                threading.Thread(None, self._poll, "outlast-watch", arguments, daemon=True).start()
        return lambda: self._remove(sender)

    def notify(self, sender: str | None) -> None:
        for listener, on_change in self._listeners.items():
            if listener != sender:
                on_change()

    def close(self) -> None:
        for sender in self._listeners:
            self._remove(sender)

    def _remove(self, sender: str) -> None:
        with self._lock:
            self._listeners = {key: each for key, each in self._listeners.items() if key != sender}
            if not self._listeners and self._stop_polling is not None:
                self._stop_polling.set()
                self._stop_polling = None

    def _poll(self, look: Callable[[], object], stop: threading.Event) -> None:
        seen: object = None
        interval_s, quiet_s = _QUICKEST_POLL_S, 0.0
        while not stop.wait(interval_s):
            quiet_s += interval_s
            slowest_s = _SLOWEST_POLL_S if quiet_s < _IDLE_AFTER_S else _IDLE_POLL_S
            interval_s = min(interval_s * 1.5, slowest_s)
            try:
                current = look()
            except StoreError:
                continue  # the engine's own calls report it
            if current != seen:
                seen, interval_s, quiet_s = current, _QUICKEST_POLL_S, 0.0
                self.notify(None)
