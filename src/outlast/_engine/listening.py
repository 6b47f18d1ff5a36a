"""Waits on the event loop for a server's answer to a batch."""

import asyncio
from collections.abc import Callable

from outlast.stores.contract import Committed, Sent, WouldWait

_PATIENCE_S = 0.25  # then a thread waits on, under the store's own timeouts


class Listener:
    """It calls one of the three, once: `on_broken` if it was interrupted, as by Ctrl-C."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        sent: Sent,
        on_committed: Callable[[Committed], None],
        to_thread: Callable[[], None],
        on_broken: Callable[[BaseException], None],
    ) -> None:
        self._loop = loop
        self._sent = sent
        self._on_committed = on_committed
        self._to_thread = to_thread
        self._on_broken = on_broken
        self._socket: int | None = None
        self._patience: asyncio.TimerHandle | None = None

    def listen(self) -> None:
        socket = self._sent.socket
        try:
            if socket is not None:
                self._patience = self._loop.call_later(_PATIENCE_S, self.hand_over)
                self._socket = socket
                self._loop.add_reader(socket, self._read)
        except (NotImplementedError, OSError):  # the default loop on Windows has no readers
            self._socket = None
        except BaseException as error:
            self._break(error)
            return
        if self._socket is None:
            self._stop()
            self._to_thread()

    def hand_over(self) -> None:
        if self._socket is not None:
            self._stop()
            self._to_thread()

    def _read(self) -> None:
        try:
            self._stop()  # first, since a broken connection closes its socket
            committed = self._sent.poll()
        except WouldWait:
            self._to_thread()
        except BaseException as error:
            self._break(error)
        else:
            if committed is None:
                self.listen()
            else:
                self._on_committed(committed)

    def _break(self, error: BaseException) -> None:
        self._stop()
        self._on_broken(error)

    def _stop(self) -> None:
        if self._socket is not None:
            self._loop.remove_reader(self._socket)
        if self._patience is not None:
            self._patience.cancel()
        self._socket = self._patience = None
