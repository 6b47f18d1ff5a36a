"""All that a command writes: its result to stdout, and everything else to stderr."""

import contextlib
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterable
from typing import TextIO

from outlast._model.limits import printable
from outlast._showing.documents import json_bytes
from outlast.cli._exits import Exit, Stop

# For a URL that was given in the wrong place, and is quoted back. The docs' own example stays.
_PASSWORD = re.compile(
    r"(?i)(postgres[\w+]{0,20}://[^\s:/@]{0,200}:)(?!password@host)(?:\S{0,999}(?=@)|[^\s\"']+)"
    r"|([?&]password=)[^\s&\"']+"
)


class Stdout:
    """Where a command's result goes."""

    def __init__(self, stream: TextIO | None) -> None:
        if stream is None:
            raise Stop(Exit.STORAGE, "Standard output is closed. Redirect it to a file instead.")
        self._stream = stream

    @classmethod
    def reserved(cls) -> "Stdout":
        """Take stdout for the result alone. Whatever else is printed there now goes to stderr.

        It is never given back, because the user's threads and exit handlers may print late.
        """
        own = cls(sys.stdout)._stream
        own.flush()
        private = os.fdopen(os.dup(own.fileno()), "w", encoding=own.encoding)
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
        self._write(json_bytes(text))

    def close(self) -> None:
        self._stream.close()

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
        stream.write(printable(_PASSWORD.sub(r"\1\2***", text)) + "\n")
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
