"""Tables for a plan that is made before anything is read. Its statement checks what it assumes."""

from collections.abc import Iterable, Sequence
from typing import NoReturn

from outlast._model.errors import InvalidOptionError
from outlast.stores.tables import Head


class _NoNotes:
    def _refuse(self, *args: object, **options: object) -> NoReturn:
        raise InvalidOptionError(
            "A singleton's run cannot be started in your transaction. Leave out connection=."
        )

    get = scan = put = remove = _refuse


class UnreadTables:
    """They hold these runs and nothing else, and the sender is a registered worker."""

    notes = _NoNotes()

    def __init__(self, *heads: Head) -> None:
        self._heads = heads

    def heads(self, run_ids: Sequence[str]) -> Iterable[Head]:
        return self._heads

    def known_letters(self, letters: Sequence[tuple[int, str]]) -> Iterable[tuple[int, str]]:
        return ()

    def unfinished_children(self, run_id: str) -> Iterable[str]:
        return ()

    def is_registered(self, worker_id: str) -> bool:
        return True

    def next_key(self) -> int:
        return 0
