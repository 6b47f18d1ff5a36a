"""One topic's notes in memory, in the order of their keys."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from operator import itemgetter

_PAGE_KEYS = 512


class SortedNotes:
    """It is `Notes`, and ignores the topic. Keys lie in pages, so that a change moves few."""

    def __init__(self) -> None:
        self.bodies: dict[str, str] = {}
        self.before: dict[str, str | None] = {}  # what each key held at the last `keep`
        self._pages: list[list[str]] = []

    def get(self, topic: str, keys: Sequence[str]) -> dict[str, str]:
        return {key: self.bodies[key] for key in keys if key in self.bodies}

    def scan(self, topic: str, start: str, stop: str, limit: int) -> list[tuple[str, str]]:
        keys: list[str] = []
        for number in range(self._page_of(start), len(self._pages)):
            page = self._pages[number]
            first, end = bisect_left(page, start), bisect_left(page, stop)
            keys += page[first : min(end, first + limit - len(keys))]
            if end < len(page) or len(keys) == limit:
                break
        return [(key, self.bodies[key]) for key in keys]

    def put(self, topic: str, key: str, body: str, owner: str | None = None) -> None:
        self.before.setdefault(key, self.bodies.get(key))
        self.set(key, body)

    def remove(self, topic: str, keys: Sequence[str]) -> None:
        for key in keys:
            self.before.setdefault(key, self.bodies.get(key))
            self.set(key, None)

    def keep(self) -> None:
        self.before = {}

    def roll_back(self) -> None:
        for key, body in self.before.items():
            self.set(key, body)
        self.before = {}

    def set(self, key: str, body: str | None) -> None:
        """A change that no rollback undoes."""
        if body is not None:
            if key not in self.bodies:
                self._insert(key)
            self.bodies[key] = body
        elif self.bodies.pop(key, None) is not None:
            number = self._page_of(key)
            page = self._pages[number]
            del page[bisect_left(page, key)]
            if not page:
                del self._pages[number]

    def _insert(self, key: str) -> None:
        if not self._pages:
            self._pages.append([key])
            return
        number = self._page_of(key)
        page = self._pages[number]
        insort(page, key)
        if len(page) > 2 * _PAGE_KEYS:
            self._pages[number : number + 1] = [page[:_PAGE_KEYS], page[_PAGE_KEYS:]]

    def _page_of(self, key: str) -> int:
        return max(bisect_right(self._pages, key, key=itemgetter(0)) - 1, 0)
