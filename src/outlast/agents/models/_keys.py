"""Keeps keys out of what is shown and stored."""

import re
from collections.abc import Iterable

_HIDDEN = "[key]"
_TELLING_CHARS = 8
# Local servers take placeholders such as "not-needed", which a conversation may well hold.
_SHORTEST_REAL_KEY_CHARS = 16
_WORD = re.compile(r"""[^\s"'<>,;()]+""")
_HALF_MASKED = re.compile(r"\w\*{3}|\*{3}\w")


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = frozenset(filter(None, keys))
        self._fragments = {fragment for key in self._keys for fragment in _fragments_of(key)}

    def __bool__(self) -> bool:
        return bool(self._keys)

    def are_in(self, text: str) -> bool:
        return any(key in text for key in self._keys if len(key) >= _SHORTEST_REAL_KEY_CHARS)

    def hide(self, text: str) -> str:
        """Servers quote a key whole, cut short, escaped or partly masked."""
        for key in sorted(self._keys, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", _HIDDEN, text)
        return _WORD.sub(lambda word: _HIDDEN if self._tells(word[0]) else word[0], text)

    def _tells(self, word: str) -> bool:
        return bool(_HALF_MASKED.search(word)) or not self._fragments.isdisjoint(
            _fragments_of(word)
        )


def _fragments_of(text: str) -> Iterable[str]:
    return (text[at : at + _TELLING_CHARS] for at in range(len(text) - _TELLING_CHARS + 1))
