"""The lines that `outlast chat` reads, typed or piped."""

import asyncio
import codecs
import contextlib
import io
import json
import os
import sys
import threading
from concurrent.futures import Future

from outlast.agents._events import MAX_TEXT_CHARS
from outlast.cli._exits import Mistake

_MARK_UNREADABLE = "outlast.unreadable"
_UNREADABLE = "\udcff"  # which no valid text decodes to

# Raising would lose the good lines that were read together with a bad one.
codecs.register_error(_MARK_UNREADABLE, lambda error: (_UNREADABLE, error.end))


class Lines:
    """A line is read only when it is wanted, on a thread that never holds up an exit.

    Blank lines are skipped, unless they are typed.
    """

    def __init__(self, source: io.BufferedReader, terminal_encoding: str | None) -> None:
        self.are_typed = terminal_encoding is not None
        self.number = 0
        self._source = source
        self._encoding = terminal_encoding
        self._text: io.TextIOWrapper | None = None
        self._reading: Future[str] | None = None
        self._arrival: asyncio.Future[str] | None = None

    @classmethod
    def reserved(cls) -> "Lines":
        """Take stdin for the chat alone, so that no tool or subprocess swallows a line."""
        nothing = os.open(os.devnull, os.O_RDONLY)
        if sys.stdin is None:
            return cls(os.fdopen(nothing, "rb"), None)
        source = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
        os.dup2(nothing, sys.stdin.fileno())
        os.close(nothing)
        return cls(source, sys.stdin.encoding if source.isatty() else None)

    def arrival(self) -> asyncio.Future[str]:
        """Done once `take` has something to give."""
        if self._arrival is None:
            self._reading = reading = Future[str]()
            reading.set_running_or_notify_cancel()
            self._arrival = asyncio.wrap_future(reading)
            threading.Thread(target=self._read, args=[reading], daemon=True).start()
        return self._arrival

    def take(self) -> str | None:
        """The line that has arrived, or None at the end of the input."""
        arrival, self._arrival, self._reading = self.arrival(), None, None
        try:
            line = arrival.result()
        except OSError as error:
            raise Mistake(f"Cannot read standard input: {error.strerror or error}.") from None
        if not line:
            return None
        line = line.removesuffix("\n")
        if len(line) > MAX_TEXT_CHARS:
            raise self.mistake(f"has more than {MAX_TEXT_CHARS:,} characters", "Shorten it.")
        if _UNREADABLE in line or "\0" in line:
            encoding = (self._encoding or "").upper().removesuffix("-SIG")
            remedy = "Check the terminal's encoding." if self.are_typed else "Save it as UTF-8."
            raise self.mistake(f"is not {encoding} text", remedy)
        return line.lstrip("\ufeff")  # files that were joined have one each

    def mistake(self, fault: str, remedy: str) -> Mistake:
        return Mistake(f"Line {self.number:,} of the input {fault}, and was not sent. {remedy}")

    def drop_typed_ahead(self) -> None:
        """What was typed before a question was shown is no answer to it."""
        if not self.are_typed:
            return
        if sys.platform != "win32":
            import termios

            with contextlib.suppress(termios.error):
                termios.tcflush(self._source, termios.TCIFLUSH)
        if self._reading is not None and self._reading.done():
            self._arrival = self._reading = None

    def _read(self, reading: Future[str]) -> None:
        try:
            if self._text is None:
                self._encoding = self._encoding or json.detect_encoding(self._source.peek(4)[:4])
                self._text = io.TextIOWrapper(self._source, self._encoding, _MARK_UNREADABLE)
            while line := self._text.readline(MAX_TEXT_CHARS + 1):
                self.number += 1
                if self.are_typed or line.strip() or len(line) > MAX_TEXT_CHARS:
                    break
            reading.set_result(line)
        except Exception as error:
            reading.set_exception(error)
