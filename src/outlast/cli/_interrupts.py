"""Ctrl-C and SIGTERM: the first asks for a drain, and the second ends the process."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Iterator

from outlast.cli._exits import Exit
from outlast.cli._streams import tell_programs

RESUME_ADVICE = "Run the same command again to resume."
_EXITS = {signal.SIGINT: Exit.INTERRUPTED, signal.SIGTERM: Exit.TERMINATED}


def say_once_draining(say: Callable[[str], object]) -> None:
    """Call it just before a drain. Steps may begin until the loop's next pass after that."""
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.call_soon, say, "Letting the steps in flight finish.")


def say_at_once(text: str) -> None:
    """Past Python's buffers, which the interrupted code may be in the middle of."""
    erase_line = "\r\x1b[2K" if os.isatty(2) and os.environ.get("TERM") != "dumb" else ""
    with contextlib.suppress(OSError):
        os.write(2, f"{erase_line}{text}\n".encode())


@contextlib.contextmanager
def first_interrupt(
    advice: str = "", say: Callable[[str], None] = say_at_once
) -> Iterator[asyncio.Future[Exit]]:
    """A future that the first signal completes, with the exit code that it calls for."""
    loop = asyncio.get_running_loop()
    interrupted: asyncio.Future[Exit] = loop.create_future()
    asked_before = False

    # Not the loop's own handlers: those cannot run while a step blocks the loop.
    def on_signal(number: int, _frame: object) -> None:
        nonlocal asked_before
        code = _EXITS[signal.Signals(number)]
        if asked_before:
            say(text := f"Stopped. Steps that were cut off will run again. {advice}".rstrip())
            tell_programs(code, text)
            os._exit(code)  # as safe as a crash, and nothing can delay it
        asked_before = True
        say("Stopping. Press Ctrl-C again to stop at once.")
        loop.call_soon_threadsafe(interrupted.set_result, code)

    previous = {number: signal.signal(number, on_signal) for number in _EXITS}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
