"""A history: steps of a few words each, which can be printed, pasted into a test and replayed."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, cast

from outlast._model.errors import InvalidOptionError
from outlast.testing._delivery.network import FATES, Fate
from outlast.testing._delivery.storage import MISHAPS, Mishap

SENDERS = ("1", "2", "3")
MOST_STEPS = 200
# Each is 25 hours. More would outlast the server's retention, and then a repeat is no fault.
MOST_DAYS = 24

_SENDER = f"[{''.join(SENDERS)}]"
_LABEL = r"[a-z][a-z0-9-]{0,39}"
_SHORT = r"[0-9]{1,3}m?s|[1-9]m"
_FATE, _MISHAP = "|".join(FATES), "|".join(MISHAPS)
_GRAMMAR = {
    "write": (f"{_LABEL}( (({_FATE})(\\+({_MISHAP}))?|{_MISHAP}))*", "write note-1 late+stall"),
    "cancel": (_LABEL, "cancel note-1"),
    "flush": (_SENDER, "flush 1"),
    "run": (_SENDER, "run 1"),
    "kill": (_SENDER, "kill 1"),
    "pause": (_SENDER, "pause 1"),
    "resume": (_SENDER, "resume 1"),
    "retry": ("", "retry"),
    "wait": (_SHORT, "wait 20s"),
    "yield": ("[0-9]{1,2}", "yield 5"),
    "day": ("", "day"),
    "clock": ("[+-][0-9]{1,3}[smhd]", "clock -1h"),
    "delay": (_SHORT, "delay 5s"),
    "storage": ("yields [0-9]{1,2}", "storage yields 7"),
}

Step: TypeAlias = tuple[str, ...]
History: TypeAlias = Sequence[Step]


class Trip(NamedTuple):
    """What befalls one attempt: on the network, and then its first copy at the server."""

    fate: Fate = "delivered"
    mishap: Mishap | None = None


def trip_of(word: str) -> Trip:
    fate, _, mishap = word.partition("+") if word not in MISHAPS else ("delivered", "", word)
    return Trip(cast(Fate, fate), cast("Mishap | None", mishap or None))


def to_text(history: History) -> str:
    return "; ".join(map(" ".join, history))


def steps_in(text: str) -> History:
    return [tuple(words) for line in re.split(r"[;\n]", text) if (words := line.split())]


def parse(text: str) -> History:
    if not isinstance(text, str):
        raise InvalidOptionError(f"replay is a {type(text).__name__}. Give a history as text.")
    steps = steps_in(text)
    if len(steps) > MOST_STEPS or steps.count(("day",)) > MOST_DAYS:
        raise InvalidOptionError(
            f"A history may have up to {MOST_STEPS} steps, and {MOST_DAYS} days. Shorten it."
        )
    written = set()
    for verb, *words in steps:
        said = f"The step {' '.join([verb, *words])!r:.80}"
        if verb not in _GRAMMAR:
            raise InvalidOptionError(f"{said} is unknown. There are: {', '.join(_GRAMMAR)}.")
        pattern, example = _GRAMMAR[verb]
        if not re.fullmatch(pattern, " ".join(words)):
            raise InvalidOptionError(f'{said} is malformed. Write it like "{example}".')
        if verb == "cancel" and words[0] not in written:
            raise InvalidOptionError(f"{said} names no earlier write. Write it first.")
        if verb == "write":
            if words[0] in written:
                raise InvalidOptionError(f"{said} repeats a label. Give each write its own.")
            written.add(words[0])
    return steps
