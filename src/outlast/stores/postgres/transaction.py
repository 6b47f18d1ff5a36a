"""A transaction whose statements wait until an answer is needed, and then travel together."""

from outlast.stores.postgres.errors import Lost
from outlast.stores.postgres.link import Call, Link
from outlast.stores.postgres.statements import Row, Statement, command

BEGIN = command("BEGIN ISOLATION LEVEL READ COMMITTED")
BEGIN_SNAPSHOT = command("BEGIN ISOLATION LEVEL REPEATABLE READ")
COMMIT = command("COMMIT")

# Any other value of it waits for the disk, and may wait for replicas too.
DURABLY = "replace(current_setting('synchronous_commit'), 'off', 'on')"
# Every statement is written for one index. Statistics of a queue are out of date at once, and a
# plan made while a table was empty would go on scanning it when it is large.
_PLANNER_OFF = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "jit")
_SETTINGS = {
    **dict.fromkeys(_PLANNER_OFF, "'off'"),
    "plan_cache_mode": "'force_generic_plan'",
    "default_transaction_isolation": "'read committed'",
    "extra_float_digits": "'3'",
    "synchronous_commit": DURABLY,
    "lock_timeout": "$1::text",
}
_SET = command(
    "SELECT " + ", ".join(f"set_config('{k}', {v}, $2::boolean)" for k, v in _SETTINGS.items())
)
# Otherwise a session that waits for a lock outlives its client, and so do the locks that it holds.
_CHECK_CLIENT = "client_connection_check_interval = 200"
_KEEP_CHECKING_CLIENT = command(f"SET {_CHECK_CLIENT}")
_CHECK_CLIENT_FOR_NOW = command(f"SET LOCAL {_CHECK_CLIENT}")
_LOCK_WAITS_PER_TIMEOUT = 3


def lock_timeout_ms(link: Link) -> int:
    """The server gives up on a lock well before the client gives up on the server."""
    return milliseconds(link.timeout_s / _LOCK_WAITS_PER_TIMEOUT)


def milliseconds(seconds: float) -> int:
    return max(1, int(min(seconds * 1000, 2**31 - 1)))


def keep_settings(link: Link) -> None:
    link.ask(_SET, lock_timeout_ms(link), False)
    if link.can_check_client:
        link.ask(_KEEP_CHECKING_CLIENT)
    link.keeps_state = True


class Transaction:
    def __init__(self, link: Link) -> None:
        self.link = link
        self._calls: list[Call] = []

    def begin(self, how: Statement = BEGIN) -> None:
        self.queue(how)
        self.apply_settings()

    def apply_settings(self) -> None:
        if not self.link.keeps_state:
            self.queue(_SET, lock_timeout_ms(self.link), True)
            self.end_with_client()

    def end_with_client(self) -> None:
        if self.link.can_check_client:
            self.queue(_CHECK_CLIENT_FOR_NOW)

    def queue(self, statement: Statement, *values: object) -> list[Row]:
        """Gives the list that the rows will be in, once it is sent."""
        call = Call(statement, values, [])
        self._calls.append(call)
        return call.rows

    def ask(self, statement: Statement, *values: object) -> list[Row]:
        rows = self.queue(statement, *values)
        self.send()
        return rows

    def send(self) -> None:
        calls, self._calls = self._calls, []
        self.link.exchange(calls)

    def commit(self) -> None:
        self.queue(COMMIT)
        self._send_to_commit()

    def only(self, statement: Statement, *values: object) -> list[Row]:
        """The whole transaction, where it is one statement."""
        self.begin_unless_implied()
        rows = self.queue(statement, *values)
        self._commit_unless_implied()
        self._send_to_commit()
        return rows

    def begin_unless_implied(self) -> None:
        """One message is one transaction, but behind a pooler the settings must go with it."""
        if not self.link.keeps_state:
            self.begin()

    def send_off(self) -> None:
        """Commit what followed `begin_unless_implied`, and leave the answer to the link."""
        self._commit_unless_implied()
        self.link.send(self._calls)

    def _commit_unless_implied(self) -> None:
        if not self.link.keeps_state:
            self.queue(COMMIT)

    def _send_to_commit(self) -> None:
        try:
            self.send()
        except Lost as error:
            error.in_doubt = True
            raise
