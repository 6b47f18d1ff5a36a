"""What a `Plan` reads. All that can be foreseen is fetched with the transaction's first message."""

from collections import deque
from collections.abc import Iterable, Sequence

from outlast._model.ties import read_ties
from outlast.stores.contract import Advance, Restart, Start, Write
from outlast.stores.footprint import runs_in, topics_in
from outlast.stores.postgres.locks import Locks, Wanted
from outlast.stores.postgres.notes import PostgresNotes
from outlast.stores.postgres.schema import ENDED, NAME, name_of
from outlast.stores.postgres.statements import Statement, columns
from outlast.stores.postgres.transaction import Transaction
from outlast.stores.sqlite.reads import status_from
from outlast.stores.tables import Head

NEXT_KEY = "nextval('@outlast_run_keys')"

_KEYS = Statement(f"SELECT {NEXT_KEY} FROM generate_series(1, $1::integer)")
_KNOWN_LETTERS = Statement(
    f"""SELECT m.run, m.id FROM unnest($1::text[], $2::text[]) c(name, letter),
        LATERAL (SELECT key FROM @outlast_runs WHERE {NAME} = c.name LIMIT 1) r,
        LATERAL (SELECT run, id FROM @outlast_mail WHERE run = r.key AND id = c.letter LIMIT 1) m"""
)
_REGISTERED = Statement("SELECT id FROM @outlast_workers WHERE id = $1::text")
_CHILDREN = Statement(
    f"""SELECT id FROM @outlast_runs
    WHERE namespace = $1::text AND parent = $2::text AND NOT {ENDED}"""
)


class PostgresTables:
    def __init__(
        self,
        transaction: Transaction,
        namespace: str,
        writes: Sequence[Write],
        wanted: Wanted,
        sender: str | None = None,
    ) -> None:
        """Send the transaction before a plan uses this. It must hold the lock of any `sender`."""
        touched = [(name_of(namespace, run_id), letter) for run_id, letter in runs_in(writes)]
        wanted.topics.update(topics_in(writes))
        wanted.runs.update(name for name, _ in touched)
        self.locks = Locks(transaction, namespace, wanted)
        self.notes = PostgresNotes(transaction, namespace, self.locks)
        self.lent: dict[int, Head] = {}  # by key
        self._transaction = transaction
        self._namespace = namespace
        self._letters_asked = {each for each in touched if each[1] is not None}
        self._letters_found = (
            transaction.queue(_KNOWN_LETTERS, *columns(list(self._letters_asked)))
            if self._letters_asked
            else []
        )
        starts = _starts_in(writes)
        self._first_keys = transaction.queue(_KEYS, starts) if starts else []
        self._keys: deque[int] = deque()
        self._keys_used = 0
        takes_runs = any(isinstance(each, Start) and each.first is not None for each in writes)
        self._registered = transaction.queue(_REGISTERED, sender) if takes_runs else []

    def heads(self, run_ids: Sequence[str]) -> Iterable[Head]:
        heads = []
        for row in self.locks.runs([name_of(self._namespace, run_id) for run_id in run_ids]):
            head = self.lent[row[0]] = Head(*row)
            head.status, head.ties = status_from(row[5]), read_ties(row[-1])
            heads.append(head)
        return heads

    def known_letters(self, letters: Sequence[tuple[int, str]]) -> Iterable[tuple[int, str]]:
        named = [(name_of(self._namespace, self.lent[key].id), letter) for key, letter in letters]
        if late := [each for each in named if each not in self._letters_asked]:
            self._letters_found += self._transaction.ask(_KNOWN_LETTERS, *columns(late))
        return set(letters).intersection(self._letters_found)

    def unfinished_children(self, run_id: str) -> Iterable[str]:
        return [child for (child,) in self._transaction.ask(_CHILDREN, self._namespace, run_id)]

    def is_registered(self, worker_id: str) -> bool:
        return (worker_id,) in self._registered

    def next_key(self) -> int:
        if not self._keys:
            rows = self._first_keys or self._transaction.ask(_KEYS, self._keys_used + 1)
            self._first_keys = []
            self._keys.extend(key for (key,) in rows)
        self._keys_used += 1
        return self._keys.popleft()


def _starts_in(writes: Sequence[Write]) -> int:
    count = 0
    for write in writes:
        if isinstance(write, Start):
            count += 1 if write.first is None else 1 + _starts_in(write.first.then)
        elif isinstance(write, Advance | Restart):
            count += _starts_in(write.then)
    return count
