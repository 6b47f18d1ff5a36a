"""What makes `Claimed.as_of` true while other senders have yet to commit.

Whoever mails a run that has an owner shares that owner's lock from before the mail gets its time
until the commit. The owner takes the lock alone for an instant and reads the clock: all mail with
an earlier time is then visible. A run without an owner needs none of this, since its row is locked
both to mail it and to claim it.
"""

from collections.abc import Collection

from outlast.stores.postgres.clock import SERVER_TIME
from outlast.stores.postgres.statements import Row, Statement
from outlast.stores.postgres.transaction import BEGIN, COMMIT, Transaction

_ENTER = Statement("SELECT count(pg_advisory_xact_lock_shared(key)) FROM unnest($1::bigint[]) key")
_AWAIT_SENDERS = Statement(f"SELECT {SERVER_TIME} FROM pg_advisory_xact_lock($1::bigint)")


def enter(transaction: Transaction, owners: Collection[str]) -> None:
    if owners:
        address = transaction.link.address
        transaction.queue(_ENTER, sorted(address.lock_key("mailbox", each) for each in owners))


def await_senders(transaction: Transaction, owner: str) -> list[Row]:
    """Before `begin`, so that it waits with no lock in hand. The row will hold the time."""
    transaction.queue(BEGIN)
    rows = transaction.queue(_AWAIT_SENDERS, transaction.link.address.lock_key("mailbox", owner))
    transaction.queue(COMMIT)
    return rows
