"""Grows the write-ahead log ahead of its use, in a few large steps.

Syncing a write that lengthens a file must also sync the file system's own records, which makes
each of a new log's first thousand commits several times slower. SQLite ignores whatever follows
the last valid frame, so zeros there are harmless.
"""

import contextlib
import os
from pathlib import Path

_FRAME_BYTES = 4096 + 24
_FRAMES_AT_CHECKPOINT = 1_024  # about where SQLite starts the log over
# After this many commits, to this many frames. A short-lived process pays nothing.
_STEPS = {16: 256, 64: 512, 256: _FRAMES_AT_CHECKPOINT}


class LogPadding:
    def __init__(self, database: Path) -> None:
        self._log = database.with_name(f"{database.name}-wal")
        self._commits = self._connection = 0

    def note_commit(self, connection: int = 0) -> None:
        """Call it inside the write transaction, which keeps every other writer off the log.

        `connection` numbers the connection. The log may have gone when the one before it closed.
        """
        if connection != self._connection:
            self._commits, self._connection = 0, connection
        self._commits += 1
        if (frames := _STEPS.get(self._commits)) is not None:
            # SQLite holds no lock on this file, so closing it drops none.
            with contextlib.suppress(OSError), self._log.open("r+b", buffering=0) as log:
                log.write(bytes(max(0, frames * _FRAME_BYTES - log.seek(0, os.SEEK_END))))
