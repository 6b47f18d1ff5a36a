"""What can go wrong on a connection, and which `StoreError` each fault is to the caller."""

from outlast._model.errors import (
    CommitUnknownError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast._model.limits import printable
from outlast.stores.postgres.statements import Statement

CONFLICTS = ("40001", "40P01")  # a serialisation failure and a deadlock
LOCK_TIMEOUT = "55P03"
IDLE_TOO_LONG = "25P03"
READ_ONLY = "25006"
UNIQUE_VIOLATION = "23505"
TOO_LARGE = "54000"
# From a proxy that has lost the server, and may itself stay on the line.
OUTCOME_UNKNOWN = ("08", "40003")
_DISK_FULL = "53100"
_NO_SUCH_TABLE = ("42P01", "3F000")
_NOT_PERMITTED = "42501"
_PASSING = ("40", "53", "57", "58", LOCK_TIMEOUT, IDLE_TOO_LONG, READ_ONLY)

# libpq gives no code for a refused connection, only the server's words.
_REMEDIES = {
    "authentication failed": "Check the user and the password.",
    "no password supplied": "Give the password in the URL, in PGPASSWORD or in ~/.pgpass.",
    "pg_hba.conf": "Have the server admit this user from this host.",
    "does not exist": "Create it first, or check the URL.",
    "no such database": "Add it to the pooler, or check the URL.",
    "permission denied": "Grant the user CONNECT on the database.",
    "not permitted to log in": "Give the role LOGIN, or connect as another.",
    "does not support SSL": "Check the URL's sslmode, or turn on ssl in the server.",
    "invalid sslmode": "Check the URL's sslmode.",
}
_CROWDED = ("too many c", "connection slots are reserved", "no more connections")


class Refused(Exception):
    """The server answered with an error, so the transaction did not commit."""

    def __init__(
        self, code: str, reason: str, statement: Statement | None = None, constraint: str = ""
    ) -> None:
        super().__init__(reason)
        self.code = code
        self.statement = statement
        self.constraint = constraint


class Lost(Exception):
    """The connection broke, or the server fell silent."""

    def __init__(self, reason: str, *, silent: bool = False, in_doubt: bool = False) -> None:
        super().__init__(one_line(reason))
        self.silent = silent
        self.in_doubt = in_doubt  # whether a commit had been sent


class NotConnected(StoreUnavailableError):
    """Even a wrong password passes, for a worker: someone mends it, and no run is the worse."""


def one_line(reason: str) -> str:
    return printable(reason.strip().partition("\n")[0]).rstrip(".")


def not_connected(reason: str, where: str) -> NotConnected:
    cause = one_line(reason).rpartition("failed: ")[2].removeprefix("FATAL:").strip()
    remedy = _remedy(cause) or "Check that the server is running, and the URL's host and port."
    if any(words in cause for words in _CROWDED):
        remedy = "Raise the limit on connections, or run fewer engines."
    return NotConnected(f"Cannot connect to {where}: {cause}. {remedy}")


def at_opening(error: NotConnected) -> StoreError:
    """Waiting does not mend a URL."""
    return (StoreError if _remedy(str(error)) else StoreUnavailableError)(*error.args)


def _remedy(reason: str) -> str | None:
    return next((remedy for words, remedy in _REMEDIES.items() if words in reason), None)


def explain(error: Refused | Lost, where: str) -> StoreError:
    if isinstance(error, Lost):
        if error.in_doubt:
            return CommitUnknownError(
                f"Lost the connection to {where} while committing ({error}), so the write may or "
                "may not be there."
            )
        return StoreUnavailableError(f"Lost the connection to {where} ({error}).")
    if error.code == _DISK_FULL:
        return StoreFullError(
            f"Cannot write to {where}: its disk is full ({error}). Nothing stored was harmed. "
            "Free some space and try again."
        )
    if error.code.startswith(_PASSING):
        return StoreUnavailableError(f"Cannot use {where} just now: {error}.")
    if error.code in _NO_SUCH_TABLE:
        return StoreError(f"Outlast's tables are missing: {error}. They belong in {where}.")
    if error.code == _NOT_PERMITTED:
        return StoreError(
            f"{where} refused a statement: {error}. Grant the user CREATE on the database, or "
            "make them the owner of Outlast's schema, or grant them the use of that schema, its "
            "tables and its sequence."
        )
    return StoreError(f"{where} refused a statement: {error}.")
