"""From a run's journal to the one that `retry` or `fork` goes on from. It needs no workflow code.

The new journal is a prefix of the old, then what is carried over from the rest.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from outlast._model.carrying import carried_event, carry, keep, kept_command, kept_outcome
from outlast._model.errors import InvalidOptionError
from outlast._model.journal import (
    ANSWERED,
    INERT,
    Command,
    Entry,
    Event,
    Issued,
    Marker,
    step_key,
    turns_of,
)
from outlast._model.ties import child_id

_OUTCOMES = frozenset({"result", "failure", "cancelled", "due", "event"})
_GOOD = frozenset({"result", "event"})
_STEPS_NAMED = 20


def accepting_args(journal: Sequence[Entry]) -> list[Entry]:
    """The same journal, with the arguments of the commands that it holds no longer compared."""
    last = max((entry.n for entry in journal if isinstance(entry, Command)), default=0)
    return [_with_origin(entry, unchecked=last) for entry in journal]


def _with_origin(entry: Entry, **data: object) -> Entry:
    if isinstance(entry, Event) and entry.kind == "started":
        return replace(entry, data={**(entry.data or {}), **data})
    return entry


class Rewinding:
    def __init__(
        self, run_id: str, journal: Sequence[Entry], mail: Sequence[Event], now: float
    ) -> None:
        self._run_id = run_id
        self._now = now
        self._continued: list[Entry] = []
        self._turns: list[tuple[Event, Sequence[Issued]]] = []
        # By command number:
        self._commands: dict[int, Command] = {}
        self._issued_in: dict[int, int] = {}
        self._keys: dict[int, str] = {}
        self._outcomes: dict[int, tuple[int, Event]] = {}
        self._accepted_in: dict[int, int] = {}
        self._kept: dict[str, Event] = {}  # that no command has taken over
        self._renewed: set[int] = set()  # whose keys a retry or a fork has replaced
        self._seed: str | None = None  # if a fork has replaced it
        self._failed_in: int | None = None
        self._nonce = ""
        self._backlog: dict[tuple[str, int], Event] = {}  # that the body was still to be fed
        for event, issued in turns_of(journal):
            self._backlog.pop((event.kind, event.n), None)
            if event.kind not in INERT:
                self._read_turn(event, issued)
            elif event.kind == "continued":
                self._continued = [event]
            elif event.kind == "kept":
                self._kept[kept_command(event).key or ""] = event
            else:
                carried = carried_event(event)
                self._backlog[carried.kind, carried.n] = carried
        # A generation can end by force before any worker has taken it up.
        self._untaken = self._backlog.get(("resumed", 0))
        if self._untaken is not None:
            self._read_renewal(self._untaken)
        self._unread = [*self._backlog.values(), *mail]
        for event in self._unread:
            if event.kind in _OUTCOMES and event.name in (None, self._nonce):
                self._outcomes.setdefault(event.n, (len(self._turns), replace(event, name=None)))

    def _read_turn(self, event: Event, issued: Sequence[Issued]) -> None:
        turn = len(self._turns)
        self._turns.append((event, issued))
        if event.kind in ("started", "resumed"):
            self._nonce = (event.data or {})["nonce"]
            if event.kind == "resumed":
                self._read_renewal(event)
        elif event.kind == "accepted" and event.n in self._commands:
            self._accepted_in.setdefault(event.n, turn)
        elif event.kind in _OUTCOMES:
            self._outcomes[event.n] = turn, self._spend(event) if event.kind == "event" else event
        for entry in issued:
            if isinstance(entry, Marker):
                if entry.kind == "failed":
                    self._failed_in = entry.n
                elif (entry.kind, entry.n, event.kind) == ("rejected", turn, "event"):
                    self._outcomes.pop(event.n, None)  # it is used up, and the wait goes on
                continue
            self._commands[entry.n], self._issued_in[entry.n] = entry, turn
            self._keys[entry.n] = entry.key or step_key(self._nonce, entry.n)
            if entry.kind == "event_wait":
                continue  # its event stays kept until it is fed
            kept = self._kept.pop(self._keys[entry.n], None)
            if kept is not None and kept.value is not None:
                outcome = kept_outcome(entry.kind, entry.n, kept.value)
                self._backlog[outcome.kind, outcome.n] = outcome

    def _spend(self, published: Event) -> Event:
        """Once fed, it is no longer kept, and goes by the key of its wait."""
        key = (published.data or {}).get("kept")
        self._kept.pop(key or self._keys.get(published.n, ""), None)
        return published if key is None else replace(published, data=None)

    def _read_renewal(self, resumed: Event) -> None:
        data = resumed.data or {}
        renewed = {int(n): key for n, key in data.get("keys", {}).items()}
        self._keys.update(renewed)
        self._renewed.update(renewed)
        self._seed = data.get("seed", self._seed)

    def for_retry(self, nonce: str) -> list[Entry]:
        """Cut before the failure, or before the earliest step that was undone."""
        cancels = (turn for turn, (event, _) in enumerate(self._turns) if event.kind == "cancel")
        failed_in = next(cancels, len(self._turns)) if self._failed_in is None else self._failed_in
        undone = self._undone()
        if undone is None:
            # Nobody knows whether that undo took effect, so it is finished first.
            failed_in, undone = len(self._turns), set()
        cut = min([failed_in, *(self._outcomes[n][0] for n in undone)])
        # What ran to deal with the failure must run again if there is another.
        standing = [
            n
            for n, command in self._cut_off(cut, undone)
            if command.kind == "event_wait"
            or not (command.handling and self._issued_in[n] >= failed_in)
        ]
        # The cut may drop the entry that renewed a key, and the old one must not come back.
        keys = {str(n): self._keys[n] for n in sorted(self._renewed) if self._is_open(n, cut)}
        keys |= {str(n): step_key(nonce, n) for n in sorted(undone) if self._issued_in[n] < cut}
        data: dict[str, Any] = {"nonce": nonce, "keys": keys}
        if self._seed is not None:
            data["seed"] = self._seed
        if self._untaken is not None and "fork_of" in (untaken := self._untaken.data or {}):
            data["fork_of"] = untaken["fork_of"]
        if left_open := self._left_open(cut):
            data["left_open"] = left_open
        carried = list(self._carried(cut, undone, _GOOD))
        kept = self._keep(standing, carried)
        kept |= {key: entry for key, entry in self._kept.items() if key not in kept}
        return self._journal(cut, self._run_id, data, carried, kept.values())

    def for_fork(self, from_step: int | str, new_id: str, nonce: str, seed: str) -> list[Entry]:
        """Cut before the turn that issued that step, or before an earlier one that was undone."""
        first = self._find(from_step)
        undone = self._undone()
        if undone is None:
            raise InvalidOptionError(
                f'Run "{self._run_id}" is in the middle of an undo, so it is not known which steps '
                "stand. Wait until it ends, or retry it if it has."
            )
        cut = min([self._issued_in[first], *(self._outcomes[n][0] for n in undone)])
        # A `start_child` that had returned stands, as a step with a result does.
        started = {
            n
            for n, turn in self._accepted_in.items()
            if turn <= self._issued_in[first] and self._commands[n].kind == "start_child"
        }
        copied = [
            n
            for n, _ in self._cut_off(cut, undone)
            if n < first and (n in started or self._good_value(n) is not None)
        ]
        carried = list(self._carried(cut, undone, _OUTCOMES - {"cancelled"}))
        standing = started | {event.n for event in carried if event.kind != "signal"}
        keys = {
            str(n): self._keys[n] if n in standing else self._new_key(command, new_id, nonce)
            for n, command in self._commands.items()
            if command.kind in ANSWERED and self._is_open(n, cut)
        }
        data = {"nonce": nonce, "keys": keys, "seed": seed, "fork_of": self._run_id}
        return self._journal(cut, new_id, data, carried, self._keep(copied, carried).values())

    def _keep(self, numbers: list[int], carried: list[Event]) -> dict[str, Event]:
        """By key: steps in the order of their issue, then events in that of their coming."""
        steps = [n for n in numbers if self._commands[n].kind != "event_wait"]
        waits = [n for n in numbers if self._commands[n].kind == "event_wait"]
        waits += [event.n for event in carried if event.kind == "event"]
        # One that the body was never fed is still kept, here or by the store.
        fed = [n for n in waits if self._was_fed(n) and self._good_value(n) is not None]
        fed.sort(key=lambda n: self._outcomes[n][0])
        return {
            self._keys[n]: keep(self._commands[n], self._keys[n], self._good_value(n), self._now)
            for n in (*steps, *fed)
        }

    def _left_open(self, cut: int) -> dict[str, str | None]:
        """The names of the waits past the cut that the store may still send events to."""
        if self._untaken is not None:
            return dict((self._untaken.data or {}).get("left_open", {}))
        if any(command.kind == "end" for command in self._commands.values()):
            return {}  # a body that comes to its end closes them itself
        return {
            str(n): command.name
            for n, command in self._cut_off(cut, set())
            if command.kind == "event_wait" and not self._was_fed(n)
        }

    def _was_fed(self, n: int) -> bool:
        """Whether the body has had that command's outcome, which may still lie unread."""
        return n in self._outcomes and self._outcomes[n][0] < len(self._turns)

    def _find(self, step: int | str) -> int:
        steps = [c for c in self._commands.values() if c.kind in ANSWERED and c.undoes is None]
        for command in steps:
            if step in (command.n, command.name):
                return command.n
        known = ", ".join(f"{each.n} {each.name}" for each in steps[:_STEPS_NAMED]) or "none"
        raise InvalidOptionError(
            f'Run "{self._run_id}" has no step {step!r:.80}. Give the number or the name of one of '
            f"its steps: {known}{', ...' if len(steps) > _STEPS_NAMED else '.'}"
        )

    def _undone(self) -> set[int] | None:
        """None if an undo has no outcome."""
        undos = [each for each in self._commands.values() if each.undoes in self._outcomes]
        if any(undo.n not in self._outcomes for undo in undos):
            return None
        return {undo.undoes or 0 for undo in undos if self._good_value(undo.n) is not None}

    def _good_value(self, n: int) -> str | None:
        return self._outcomes[n][1].value if n in self._outcomes else None

    def _is_open(self, n: int, cut: int) -> bool:
        issued = self._issued_in.get(n, cut) < cut
        return issued and (n not in self._outcomes or self._outcomes[n][0] >= cut)

    def _cut_off(self, cut: int, undone: set[int]) -> Iterator[tuple[int, Command]]:
        """The commands past the cut whose effects may stand."""
        for n, command in self._commands.items():
            has_effect = command.kind in ANSWERED or command.kind == "event_wait"
            reversed_ = n in undone or command.undoes in undone
            if has_effect and not reversed_ and self._issued_in[n] >= cut:
                yield n, command

    def _carried(self, cut: int, undone: set[int], kinds: frozenset[str]) -> Iterator[Event]:
        """Signals, and the outcomes of the commands that are open at the cut."""
        seen: set[int] = set()
        for event in (*(event for event, _ in self._turns[cut:]), *self._unread):
            if event.kind == "signal":
                yield event
            elif event.kind in kinds and event.n not in undone and self._is_open(event.n, cut):
                outcome = self._outcomes.get(event.n)
                if outcome is not None and outcome[1].kind in kinds and event.n not in seen:
                    seen.add(event.n)
                    yield outcome[1]

    def _new_key(self, command: Command, run_id: str, nonce: str) -> str:
        if command.kind not in ("child", "start_child"):
            return step_key(nonce, command.n)
        if "id" in (command.args or {}):
            return self._keys[command.n]
        return child_id(run_id, nonce, command.n)

    def _journal(
        self,
        cut: int,
        run_id: str,
        data: dict[str, Any],
        carried: list[Event],
        kept: Iterable[Event],
    ) -> list[Entry]:
        prefix: list[Entry] = [
            entry for event, issued in self._turns[:cut] for entry in (event, *issued)
        ]
        if prefix:
            origin = self._turns[0][0].data or {}
            last = max((n for n, turn in self._issued_in.items() if turn < cut), default=0)
            changes: dict[str, object] = {"run_id": origin.get("run_id", self._run_id)}
            if "unchecked" in origin:
                changes["unchecked"] = min(origin["unchecked"], last)
            prefix[0] = _with_origin(prefix[0], **changes)
            carried.insert(0, Event("resumed", self._now, name=run_id, data=data))
        return [*self._continued, *prefix, *kept, *carry(carried, self._now)]
