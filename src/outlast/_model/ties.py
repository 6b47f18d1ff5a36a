"""What ties a run to others and to its own past. A store keeps it as text beside the run."""

import hashlib
import json
from dataclasses import dataclass, fields
from typing import NamedTuple

from outlast._model.journal import to_json


class Follower(NamedTuple):
    """The command that is answered when a run ends."""

    run_id: str
    nonce: str
    n: int


@dataclass(frozen=True, slots=True)
class Ties:
    generation: int = 1
    followers: tuple[Follower, ...] = ()
    detached: bool = False  # its parent started it without waiting for it
    singleton: str | None = None  # the key under which it takes its turn
    held: bool = False  # behind another run of that key
    delayed_until: float | None = None  # while it is held
    emitted: int = 0  # the length of its stream
    emit_mark: tuple[int, ...] = ()  # the latest that an `Emit` had
    has_blobs: bool = False  # it has held one, so there may be holds to let go of
    origin: str | None = None  # the context of the span that started it, until it has a `trace`
    trace: str | None = None  # the context of the span that its own spans are children of
    unknown: tuple[tuple[str, object], ...] = ()  # a newer Outlast's, kept as they are

    @property
    def trace_context(self) -> str | None:
        return self.trace or self.origin

    def to_text(self) -> str | None:
        set_fields = {
            field.name: value
            for field in _FIELDS
            if (value := getattr(self, field.name)) != field.default
        }
        if self.unknown:
            set_fields.update(self.unknown)
        return to_json(set_fields) if set_fields else None


NO_TIES = Ties()
_FIELDS = [field for field in fields(Ties) if field.name != "unknown"]
_NAMES = frozenset(field.name for field in _FIELDS)


def child_id(parent_id: str, nonce: str, n: int) -> str:
    """It shows the parent's id, as far as there is room, and is unique by its digest."""
    digest = hashlib.blake2b(f"{nonce}:{n}".encode(), digest_size=6).hexdigest()
    return f"{parent_id[:200]}.{n}-{digest}"


def read_ties(text: str | None) -> Ties:
    """Never raises, so that one damaged row cannot spoil a listing or a batch."""
    if text is None:
        return NO_TIES
    try:
        found = json.loads(text)
        found["followers"] = tuple(Follower(*each) for each in found.get("followers", ()))
        found["emit_mark"] = tuple(found.get("emit_mark", ()))
        unknown = tuple((name, found.pop(name)) for name in sorted(found.keys() - _NAMES))
        return Ties(**found, unknown=unknown)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return NO_TIES
