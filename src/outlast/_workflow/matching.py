"""Matches the calls of a replayed turn to the commands that it recorded."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from outlast._model.fingerprint import first_difference, summarise
from outlast._model.journal import Command, to_json
from outlast._workflow.calls import Call


@dataclass(frozen=True)
class Mismatch:
    """The first place where a turn differs. At least one side is set."""

    recorded: Command | None
    now: Call | None


def match(calls: Sequence[Call], commands: Sequence[Command]) -> Mismatch | None:
    """Give each call its recorded number and deadline: in any order, equal ones first to first."""
    if len(calls) == 1 == len(commands):
        if not _fits(calls[0], commands[0]):
            return Mismatch(commands[0], calls[0])
        _adopt(calls[0], commands[0])
        return None

    identical: defaultdict[object, deque[Command]] = defaultdict(deque)
    for command in commands:
        identical[command.kind, command.name, to_json(command.args)].append(command)
    equal_calls: defaultdict[object, list[Call]] = defaultdict(list)
    for call in calls:
        equal_calls[call.kind, call.name, to_json(call.args)].append(call)
    unmatched: set[Call] = set()
    for key, equals in equal_calls.items():
        twins = identical[key]
        # Timers differ only in their deadlines, and Pythons differ in which branch goes first.
        if len(equals) > 1 and sorted(map(_until, equals)) == sorted(map(_until, twins)):
            equals.sort(key=_until)
            twins = identical[key] = deque(sorted(twins, key=_until))
        unmatched.update(equals[len(twins) :])
        for call in equals[: len(twins)]:
            _adopt(call, twins.popleft())
    left_over = [call for call in calls if call in unmatched]

    # What remains can still fit, as when an argument has gained a field.
    namesakes: defaultdict[object, deque[Command]] = defaultdict(deque)
    for command in sorted((c for twins in identical.values() for c in twins), key=_number):
        namesakes[command.kind, command.name].append(command)
    stray = None
    for call in left_over:
        candidates = namesakes[call.kind, call.name]
        index = next((i for i, command in enumerate(candidates) if _fits(call, command)), None)
        if index is not None:
            _adopt(call, candidates[index])
            del candidates[index]
        elif candidates:
            return Mismatch(candidates[0], call)
        elif stray is None:
            stray = call
    unissued = min((c for rest in namesakes.values() for c in rest), key=_number, default=None)
    return None if stray is None and unissued is None else Mismatch(unissued, stray)


def _number(command: Command) -> int:
    return command.n


def _until(side: Call | Command) -> float:
    return side.until or 0.0


def _fits(call: Call, command: Command) -> bool:
    return (
        call.kind == command.kind
        and call.name == command.name
        and (not call.args or not command.args or first_difference(command.args, call.args) is None)
    )


def _adopt(call: Call, command: Command) -> None:
    call.n, call.until, call.key = command.n, command.until, command.key


def describe(side: Call | Command, n: int, arguments: str | None = None) -> str:
    """A command as messages show it: `step 2  charge(order.total=10)`."""
    if side.kind == "end":
        return "the workflow ends"
    if side.kind == "timer":
        return f"timer {n}"
    if side.kind == "wait":
        return f'wait {n}  for the signal "{side.name}"'
    if side.kind == "event_wait":
        return f'wait {n}  for the event "{side.name}" {arguments or ""}'.rstrip()
    if arguments is None:
        arguments = summarise(side.args) if side.args else ""
    return f"{'undo' if side.undoes else side.kind.replace('_', ' ')} {n}  {side.name}({arguments})"


def describe_both(mismatch: Mismatch, next_n: int) -> tuple[str, str]:
    """What was recorded and what the code does now, cut down to the argument that differs."""
    recorded, now = mismatch.recorded, mismatch.now
    n = next_n if recorded is None else recorded.n
    before = after = None
    if recorded and now and recorded.name == now.name and recorded.args and now.args:
        difference = first_difference(recorded.args, now.args)
        if difference is not None:
            path, was, is_now = difference
            before, after = f"{path}={was}", f"{path}={is_now}"
    return (
        "nothing more at this point" if recorded is None else describe(recorded, n, before),
        "nothing more at this point" if now is None else describe(now, n, after),
    )
