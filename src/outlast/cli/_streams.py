"""All that a command writes: its result to stdout, and everything else to stderr."""

import contextlib
import io
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self, TextIO

from outlast._model.limits import printable
from outlast._showing.documents import json_bytes
from outlast.cli._exits import Exit, Stop

# For a URL that was given in the wrong place, and is quoted back. The docs' own example stays.
_PASSWORD = re.compile(
    r"(?i)(postgres[\w+]{0,20}://[^\s:/@]{0,200}:)(?!password@host)(?:\S{0,999}(?=@)|[^\s\"']+)"
    r"|([?&]password=)[^\s&\"']+"
)

_UNEXPLAINED = {
    Exit.BLOCKED: "The command ended with work that cannot go on.",
    Exit.TIMED_OUT: "The time was up.",
    Exit.INTERRUPTED: "Stopped by Ctrl-C.",
    Exit.TERMINATED: "Stopped by SIGTERM.",
}


@dataclass
class _Use:
    """What the command has done with this process's stdout."""

    owes_json: bool = False
    reserved: TextIO | None = None


_use = _Use()


@contextlib.contextmanager
def one_command(*, as_json: bool) -> Iterator[None]:
    _use.owes_json, _use.reserved = as_json, None
    try:
        yield
    finally:
        if _use.reserved is not None:
            _use.reserved.close()


def tell_programs(code: Exit, message: str = "") -> None:
    """With --json, a failure takes the place of a result that was not reached."""
    if _use.owes_json:
        message = without_passwords(message) or _UNEXPLAINED.get(code, "The command failed.")
        with contextlib.suppress(Stop):
            failure = {"type": "error", "exit_code": code, "message": message}
            Stdout(_use.reserved or sys.stdout).json_line(failure)


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(r"\1\2***", text)


class Stdout:
    """Where a command's result goes."""

    def __init__(self, stream: TextIO | None) -> None:
        if stream is None:
            raise Stop(Exit.STORAGE, "Standard output is closed. Redirect it to a file instead.")
        self._stream = stream

    @classmethod
    def reserved(cls) -> Self:
        """Take stdout for the result alone. Whatever else is printed there now goes to stderr.

        It is never given back, because the user's threads and exit handlers may print late.
        """
        own = cls(sys.stdout)._stream
        own.flush()
        # Unbuffered, so that a signal's handler may write to it too.
        private = io.TextIOWrapper(io.FileIO(os.dup(own.fileno()), "w"), own.encoding)
        _use.reserved = private
        # The descriptor too, for the sake of subprocesses and C libraries.
        sys.stdout = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115
        os.dup2(sys.stdout.fileno(), own.fileno())
        return cls(private)

    @property
    def width(self) -> int | None:
        """The number of columns, if this is a terminal."""
        return shutil.get_terminal_size().columns if self._stream.isatty() else None

    def lines(self, lines: Iterable[str]) -> None:
        text = "".join(f"{printable(line)}\n" for line in lines)
        self._write(text.encode(self._stream.encoding, "backslashreplace"))

    def json(self, data: object) -> None:
        self.json_text(json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False) + "\n")

    def json_text(self, text: str) -> None:
        _use.owes_json = False
        self._write(json_bytes(text))

    def json_line(self, data: object) -> None:
        """One of many, for a command that goes on."""
        self._write(json_bytes(json.dumps(data, ensure_ascii=False, default=str) + "\n"))

    def _write(self, content: bytes) -> None:
        try:
            rest = memoryview(content)
            while rest:  # an unbuffered stream may take only a part
                rest = rest[self._stream.buffer.write(rest) :]
            self._stream.buffer.flush()
        except OSError as error:
            _discard(self._stream)
            if isinstance(error, BrokenPipeError):
                raise Stop(Exit.PIPE_CLOSED) from None
            raise Stop(Exit.STORAGE, f"Cannot write the output: {error.strerror}.") from None


def note(text: str) -> None:
    """Tell the user. That nobody listens is no reason to stop."""
    if (stream := sys.stderr) is None:
        return
    try:
        stream.write(printable(without_passwords(text)) + "\n")
        stream.flush()
    except OSError:
        _discard(stream)


def _discard(stream: TextIO) -> None:
    """Python would try what is left in the buffer again as it exits, and complain."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


class NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            note(self.format(record))
        except Exception:
            self.handleError(record)


def show_logs() -> None:
    """Show `ctx.log` and the engine's warnings, unless the user's module has set up logging."""
    engine_logger = logging.getLogger("outlast")
    # A warning about one run says why it is blocked, which the command reports itself.
    engine_logger.addFilter(lambda record: not hasattr(record, "run_id"))
    if not engine_logger.hasHandlers():
        engine_logger.addHandler(NoteHandler())
        logging.getLogger("outlast.workflow").setLevel(logging.INFO)
