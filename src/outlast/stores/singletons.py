"""The line in which the runs of one singleton key wait for their turn."""

from outlast.stores.notes import Notes, numbered, under

# It exists while some run has the turn, and counts those that have joined the line.
_TAKEN = "taken"
_WAITING = "waiting/"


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
    return not place


def next_in_line(notes: Notes, key: str) -> str | None:
    """Pass the turn on, or free it. The run may have been cancelled since it joined."""
    topic = topic_of(key)
    for place, run_id in notes.scan(topic, *under(_WAITING), 1):
        notes.remove(topic, [place])
        return run_id
    notes.remove(topic, [_TAKEN])
    return None
