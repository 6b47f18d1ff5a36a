"""What a body has inherited from an earlier generation of its run, and not used yet."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator

from outlast._model.carrying import carried_event, kept_command, kept_outcome
from outlast._model.journal import Command, Event, to_json
from outlast._workflow.calls import Call, ChildCall


class Carryover:
    def __init__(self) -> None:
        self.backlog: OrderedDict[tuple[str, int], Event] = OrderedDict()  # to be fed next
        self.kept: dict[str, tuple[Command, str | None]] = {}  # by key, with any result
        self._keys_of_equals: defaultdict[object, OrderedDict[str, None]] = defaultdict(OrderedDict)

    def read(self, entry: Event) -> None:
        if entry.kind == "carried":
            event = carried_event(entry)
            self.backlog[event.kind, event.n] = event
        else:
            command = kept_command(entry)
            self.kept[command.key or ""] = command, entry.value
            self._keys_of_equals[_likeness(command)][command.key or ""] = None

    def adopt(self, call: Call, *, replaying: bool) -> None:
        """Give a new call the key of its equal, first to first. A replayed one has its key."""
        if not replaying:
            call.key = next(iter(self._keys_of_equals.get(_likeness(call), ())), call.key)
        if call.key not in self.kept:
            return
        command, value = self.kept.pop(call.key)
        del self._keys_of_equals[_likeness(command)][call.key]
        if value is not None:
            outcome = kept_outcome(call.kind, call.n, value)
            self.backlog[outcome.kind, outcome.n] = outcome
        elif isinstance(call, ChildCall):
            call.again = True

    def signals(self) -> Iterator[Event]:
        return (event for event in self.backlog.values() if event.kind == "signal")


def _likeness(side: Call | Command) -> object:
    return side.kind, side.name, to_json(side.args)
