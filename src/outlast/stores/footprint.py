"""What a batch's writes are known to touch, before any of them is applied."""

from collections.abc import Iterator, Sequence

from outlast._model.ties import Follower
from outlast.stores import singletons
from outlast.stores.contract import (
    Abandon,
    Advance,
    Cancel,
    Edit,
    Follow,
    Join,
    Leave,
    Restart,
    Send,
    Start,
    Write,
)


def topics_in(writes: Sequence[Write]) -> Iterator[str]:
    """The topics that the writes are known to read, for a backend to lock first and in order."""
    for write in writes:
        if isinstance(write, Edit):
            yield from write.topics
        if isinstance(write, Start | Advance) and write.singleton is not None:
            yield singletons.topic_of(write.singleton)
        if isinstance(write, Advance | Restart):
            yield from topics_in(write.then)
        elif isinstance(write, Start) and write.first is not None:
            yield from topics_in([write.first])


def runs_in(writes: Sequence[Write]) -> Iterator[tuple[str, str | None]]:
    """The runs that the writes are known to touch, each with the id of any letter to it."""
    for write in writes:
        if isinstance(write, Edit):
            yield from write.letters
            yield from ((run_id, None) for run_id in write.runs)
        if isinstance(write, Edit | Join | Leave):
            continue
        yield write.run_id, None
        if isinstance(write, Advance | Restart) and write.then:
            yield from runs_in(write.then)
        if isinstance(write, Advance):
            for letter in write.letters:
                yield write.run_id, letter.id
            for run_id in write.tells:
                yield run_id, None
        elif isinstance(write, Start):
            if write.follower is not None:
                yield write.follower.run_id, None
            if write.first is not None:
                yield from runs_in(write.first.then)
        elif isinstance(write, Send):
            yield write.run_id, write.letter.id
        elif isinstance(write, Cancel | Restart):
            yield write.run_id, write.id
        elif isinstance(write, Follow | Abandon):
            yield write.follower.run_id, answer_id_of(write.follower)
            if isinstance(write, Abandon):
                yield write.run_id, answer_id_of(write.follower)


def answer_id_of(follower: Follower) -> str:
    return f"followed:{follower.nonce}:{follower.n}"
