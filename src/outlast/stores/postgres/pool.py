"""The connections of one open store: made when a thread needs one, and kept for the next."""

import contextlib
import copy
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from outlast._model.errors import StoreUnavailableError
from outlast.stores.postgres.address import Address
from outlast.stores.postgres.contact import Contact
from outlast.stores.postgres.errors import Lost, NotConnected, Refused, explain
from outlast.stores.postgres.link import Link
from outlast.stores.postgres.statements import command
from outlast.stores.postgres.transaction import Transaction, keep_settings

T = TypeVar("T")

_MOST_AT_REST = 8
_FRESH_FOR_S = 0.002  # a connection that was in use so lately is not checked
_FAREWELL_S = 0.5
_SLOW_FAILURE_S = 1.0
_FAILURE_STANDS_FOR_S = 1.0

_ROLLBACK = command("ROLLBACK")
_HOLD = command("SELECT pg_advisory_lock_shared($1::bigint)")
_LET_GO = command("SELECT pg_advisory_unlock_all()")
_STAY = command("SET idle_session_timeout = 0")
_STAY_SINCE_VERSION = 14_00_00


class Pool:
    """Every direct connection holds `life_lock`, so it is free only when they are all gone."""

    def __init__(self, address: Address, timeout_s: float, contact: Contact) -> None:
        self.address = address
        self.timeout_s = timeout_s
        self.contact = contact
        self.closed = threading.Event()
        self.life_lock = int.from_bytes(os.urandom(8), signed=True)
        self._lock = threading.Lock()
        self._at_rest: list[tuple[Link, float]] = []
        self._slow_failure: tuple[Exception, float] | None = None  # and until when it stands

    def run(self, work: Callable[[Transaction], T]) -> T:
        """Raises a `StoreError` for whatever the connection suffers."""
        try:
            return self.attempt(work)
        except (Refused, Lost) as error:
            raise explain(error, self.address.where) from None

    def read(self, work: Callable[[Transaction], T]) -> T:
        """For work that can be repeated, as it is if its connection turns out to be broken."""
        try:
            try:
                return self.attempt(work)
            except Lost as error:
                if error.silent:
                    raise
            return self.attempt(work)
        except (Refused, Lost) as error:
            if isinstance(error, Lost):
                error.in_doubt = False
            raise explain(error, self.address.where) from None

    def attempt(self, work: Callable[[Transaction], T]) -> T:
        link = self._take()
        try:
            return work(Transaction(link))
        except Lost:
            self.note_loss()
            raise
        finally:
            self.give_back(link)

    def note_loss(self) -> None:
        self.contact.lost()
        self._drop_those_at_rest()  # which went the same way, perhaps without a word

    def connect(self) -> Link:
        """A connection that is the caller's to close.

        A slow failure also answers the calls that queued behind it, or the last of them would
        wait out a timeout for each of the others.
        """
        self.require_open()
        began, failure = time.monotonic(), self._slow_failure
        if failure is not None and began < failure[1]:
            raise copy.copy(failure[0])
        try:
            link = self._connect()
        except (NotConnected, Lost) as error:
            if (now := time.monotonic()) - began >= min(_SLOW_FAILURE_S, self.timeout_s):
                self._slow_failure = copy.copy(error), now + _FAILURE_STANDS_FOR_S
            raise
        self._slow_failure = None
        return link

    def _connect(self) -> Link:
        try:
            link = Link(self.address, self.timeout_s, self.closed)
        except NotConnected:
            self.contact.lost()
            raise
        try:
            if link.is_direct:
                keep_settings(link)
                link.ask(_HOLD, self.life_lock)
                if link.connection.info.server_version >= _STAY_SINCE_VERSION:
                    link.ask(_STAY)
        except BaseException:
            link.close()
            raise
        return link

    def require_open(self) -> None:
        if self.closed.is_set():
            raise StoreUnavailableError(f"The store in {self.address.where} has been closed.")

    def close(self) -> None:
        self.closed.set()
        with self._lock:
            at_rest, self._at_rest = self._at_rest, []
        for link, _ in at_rest:
            hang_up(link)

    def take(self) -> Link:
        """For `give_back`. Raises a `StoreError`."""
        try:
            return self._take()
        except (Refused, Lost) as error:
            raise explain(error, self.address.where) from None

    def _take(self) -> Link:
        return self.take_at_rest() or self.connect()

    def take_at_rest(self) -> Link | None:
        while True:
            with self._lock:
                if not self._at_rest:
                    return None
                link, since = self._at_rest.pop()
            # A commit sent into a connection that is already dead would be in doubt for nothing.
            if time.monotonic() - since < _FRESH_FOR_S or not link.was_hung_up():
                return link
            self.contact.lost()
            link.close()

    def give_back(self, link: Link) -> None:
        roll_back(link)
        with self._lock:
            if not (link.broken or self.closed.is_set()) and len(self._at_rest) < _MOST_AT_REST:
                self._at_rest.append((link, time.monotonic()))
                return
        link.close()

    def _drop_those_at_rest(self) -> None:
        with self._lock:
            at_rest, self._at_rest = self._at_rest, []
        for link, _ in at_rest:
            link.close()


def roll_back(link: Link) -> None:
    if not link.broken and link.in_transaction:
        with contextlib.suppress(Refused, Lost):
            link.ask(_ROLLBACK)
        link.broken |= link.in_transaction


def hang_up(link: Link) -> None:
    """The server would free the life lock too, but only some time after `close` has returned."""
    if link.keeps_state and not link.broken:
        link.timeout_s = _FAREWELL_S
        with contextlib.suppress(Refused, Lost):
            link.ask(_LET_GO)
    link.close()
