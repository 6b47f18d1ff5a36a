"""The line in which the runs of one singleton key wait for their turn."""

from outlast.stores.notes import Notes, numbered, under

# It exists while some run has the turn, and counts those that have joined the line.
_TAKEN = "taken"
_WAITING = "waiting/"  # and a place: the run there
_PLACE_OF = "place/"  # and a run's id: its key under _WAITING


def topic_of(key: str) -> str:
    return f"singleton/{key}"


def enter(notes: Notes, key: str, run_id: str) -> bool:
    """Take the turn, or else join the line and give False."""
    topic = topic_of(key)
    joined = notes.get(topic, [_TAKEN]).get(_TAKEN)
    place = 0 if joined is None else int(joined) + 1
    notes.put(topic, _TAKEN, str(place))
    if place:
        notes.put(topic, _WAITING + numbered(place), run_id)
        notes.put(topic, _PLACE_OF + run_id, _WAITING + numbered(place))
    return not place


def leave(notes: Notes, key: str, run_id: str) -> None:
    """Give up a place, so that a later run of the same id does not inherit it."""
    topic = topic_of(key)
    found = notes.get(topic, [_PLACE_OF + run_id])
    notes.remove(topic, [*found, *found.values()])


def next_in_line(notes: Notes, key: str) -> str | None:
    """Pass the turn on, or free it."""
    topic = topic_of(key)
    for place, run_id in notes.scan(topic, *under(_WAITING), 1):
        notes.remove(topic, [place, _PLACE_OF + run_id])
        return run_id
    notes.remove(topic, [_TAKEN])
    return None
