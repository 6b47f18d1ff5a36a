"""The exit codes, which mean the same for every command."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1  # the run failed, or a replay found a problem
    MISTAKE = 2  # in the command, its input or the user's module; nothing was changed
    STORAGE = 3  # the database or the output cannot be used
    BLOCKED = 4
    NOTHING_DONE = 5  # it had been done before, or the run is past it
    TIMED_OUT = 124  # as timeout(1) has it
    # As a shell reports a process that the signal ended.
    INTERRUPTED = 130
    PIPE_CLOSED = 141
    TERMINATED = 143


class Stop(Exception):
    """Ends the command with an exit code, and with an error message if it has one."""

    def __init__(self, code: Exit, message: str = "") -> None:
        super().__init__(message)
        self.code = code


class Mistake(Stop):
    def __init__(self, message: str) -> None:
        super().__init__(Exit.MISTAKE, message)
