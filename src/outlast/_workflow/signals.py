"""The signals that a run has received and not yet read, and the waits for them."""

from collections import defaultdict, deque

from outlast._model.journal import Event
from outlast._workflow.calls import Call


class SignalBuffer:
    """A wait is woken and then takes its signal, so one that is cancelled between loses none."""

    def __init__(self) -> None:
        self._unread: defaultdict[str | None, deque[tuple[Event, int]]] = defaultdict(deque)
        self._waits: defaultdict[str | None, dict[Call, None]] = defaultdict(dict)

    def receive(self, signal: Event, turn: int) -> None:
        self._unread[signal.name].append((signal, turn))
        self._wake_first(signal.name)

    def take(self, name: str | None) -> tuple[Event, int] | None:
        """The oldest, with the turn in which it came."""
        unread = self._unread.get(name)
        if not unread:
            return None
        signal = unread.popleft()
        if not unread:
            del self._unread[name]
        return signal

    def unread(self) -> list[Event]:
        """Those of each name are in their order."""
        return [signal for signals in self._unread.values() for signal, _ in signals]

    def enter(self, wait: Call) -> None:
        self._waits[wait.name][wait] = None

    def leave(self, wait: Call) -> None:
        waits = self._waits[wait.name]
        del waits[wait]
        if not waits:
            del self._waits[wait.name]
        elif wait.name in self._unread:
            self._wake_first(wait.name)

    def _wake_first(self, name: str | None) -> None:
        for wait in self._waits.get(name, ()):
            if wait.future is not None and not wait.future.done():
                wait.future.set_result(True)
                return
