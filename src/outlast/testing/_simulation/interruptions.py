"""Keeps Ctrl-C, or a test runner's alarm, from being lost or taken for a scenario's failure.

Python raises it wherever the thread happens to be: in a step, whose error it becomes, or in a
finaliser, which drops it.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGALRM") if hasattr(signal, name)]


class Interruptions:
    def __init__(self) -> None:
        self._raised: BaseException | None = None

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        with contextlib.ExitStack() as afterwards:
            for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if callable(handler := signal.getsignal(number)):
                    afterwards.callback(signal.signal, number, handler)
                    signal.signal(number, partial(self._handle, handler))
            yield

    def _handle(self, handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as raised:
            self._raised = raised
            raise

    def raise_again(self) -> None:
        if self._raised is not None:
            raise self._raised
