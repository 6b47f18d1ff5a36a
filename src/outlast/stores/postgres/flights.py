"""A shortcut that has been sent, and whose answer is read later."""

from collections.abc import Callable

from outlast.stores.contract import Committed, WouldWait
from outlast.stores.postgres.errors import Lost, Refused, explain
from outlast.stores.postgres.link import Link
from outlast.stores.postgres.pool import Pool
from outlast.stores.postgres.shortcuts import Shortcut
from outlast.stores.postgres.transaction import Transaction


class Flight:
    """It has the link until it is over. `the_long_way` commits a batch that it did not."""

    def __init__(
        self, pool: Pool, link: Link, shortcut: Shortcut, the_long_way: Callable[[], Committed]
    ) -> None:
        self.socket: int | None = None
        self._pool = pool
        self._link: Link | None = link
        self._the_long_way = the_long_way
        self._error: Refused | Lost | None = None
        try:
            transaction = Transaction(link)
            transaction.begin_unless_implied()
            self._read = shortcut(transaction)
            transaction.send_off()
            if link.has_sent_all():
                self.socket = link.socket
        except (Refused, Lost) as error:
            self._error = error
        except BaseException:
            pool.give_back(link)
            raise

    def poll(self) -> Committed | None:
        if self._error is None and self._link is not None:
            try:
                if not self._link.is_answered():
                    return None
                if (committed := self._land(self._link)) is not None:
                    return committed
            except (Refused, Lost) as error:
                self._error = error
            except BaseException:
                self._give_back()
                raise
        raise WouldWait

    def finish(self) -> Committed:
        try:
            if self._error is not None:
                raise self._error
            if self._link is not None and (committed := self._land(self._link)) is not None:
                return committed
        except Lost as error:
            self._pool.note_loss()
            error.in_doubt = True
            raise explain(error, self._pool.address.where) from None
        except Refused:
            pass  # the long way meets it too, and knows what it means
        finally:
            self._give_back()
        return self._the_long_way()

    def _land(self, link: Link) -> Committed | None:
        link.receive()
        self._give_back()
        return self._read()

    def _give_back(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            self._pool.give_back(link)
