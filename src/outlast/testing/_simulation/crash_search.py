"""`crash_everywhere`: one round for each point at which the worker could be killed."""

from dataclasses import dataclass
from typing import Unpack

from outlast._model.errors import InvalidOptionError
from outlast._workflow.decorator import AnyWorkflow
from outlast.testing._simulation import story
from outlast.testing._simulation.faults import Fault, GivenFaults, Kind, Layout
from outlast.testing._simulation.rounds import Played, Stage
from outlast.testing._simulation.setup import Options, Scenario, setup_of
from outlast.testing._simulation.trace import Commit, Entry, Execution

__tracebackhide__ = True

_ONE_WORKER = Layout()


@dataclass(frozen=True)
class CrashReport:
    """`points` is how many were tried, and `moments` says where each was."""

    points: int
    moments: tuple[str, ...]


def crash_everywhere(
    scenario: Scenario,
    *workflows: AnyWorkflow,
    point: int | None = None,
    **options: Unpack[Options],
) -> CrashReport:
    """Run `async def scenario(t)` once for each point at which its worker could be killed.

    The points are on both sides of each step and each commit. Another worker takes over, and the
    scenario carries on. Raises `SimulationFailure` if it then fails. `point` tries only that one.
    """
    if point is not None and (type(point) is not int or point < 1):
        raise InvalidOptionError(f"point is {point!r:.40}. Give its number, counted from 1.")
    stage = Stage(setup_of(scenario, workflows, options))
    with stage.prepared():
        return _search(stage, point)


def _search(stage: Stage, only: int | None) -> CrashReport:
    first = stage.play(_ONE_WORKER, 0, GivenFaults(), is_first=True)
    story.require_passed(first)
    points = list(enumerate(filter(_is_point, first.trace), 1))
    if not points:
        raise InvalidOptionError(
            "The scenario gave the worker nothing to do, so there is nowhere to crash. Run a "
            "workflow in it, with await t.run(workflow, input)."
        )
    if only is not None and only > len(points):
        raise InvalidOptionError(f"point is {only}, but the scenario has {len(points)} points.")
    narrator, moments = story.Narrator(first.trace), []
    for number, entry in points if only is None else [points[only - 1]]:
        assert isinstance(entry.subject, Execution | Commit)
        crash = Fault(f"{entry.what}/{entry.subject.place}", Kind.CRASH)
        played = stage.play(_ONE_WORKER, 0, GivenFaults([crash]))
        moments.append(narrator.moment(entry))
        if played.error is not None:
            where = f"That is point {number} of {len(points)}. To try it alone:"
            again = f"  crash_everywhere({stage.setup.as_called}, point={number})"
            raise story.failure_of(played, [*_story(stage, played, moments[-1]), where, again])
        if not played.faults:
            raise story.failure_of(played, [_not_repeatable(moments[-1])])
    return CrashReport(len(moments), tuple(moments))


def _is_point(entry: Entry) -> bool:
    """Nothing differs on the two sides of a commit that changed nothing."""
    if not entry.what.startswith(("before-", "after-")) or not entry.who.startswith("worker"):
        return False
    subject = entry.subject
    return not isinstance(subject, Commit) or subject.changed


def _story(stage: Stage, played: Played, moment: str) -> list[str]:
    lines = story.error_lines(played.error)
    if not played.ran_out_of_time and stage.play(_ONE_WORKER, 0, GivenFaults()).error is not None:
        return [story.KEEPS_STATE, *lines]
    crash = next((entry for entry in played.trace if entry.fault is not None), None)
    repeated = story.repeated_steps(played.trace)
    if crash is None or not repeated:
        return [f"crashed {moment}", *lines]
    there = crash.subject.transaction if isinstance(crash.subject, Commit) else crash.subject
    is_there = isinstance(there, Execution) and {each.key for each in repeated} == {there.key}
    names = " and ".join(dict.fromkeys(map(story.name_of, repeated)))
    return [
        f"crashed {moment}; {'it' if is_there else names} ran again",
        *lines,
        *story.advice(repeated),
    ]


def _not_repeatable(moment: str) -> str:
    return (
        f"The scenario does not take the same course each time: it was to crash {moment}, and "
        "never came there. Make its fakes anew inside it, and keep real time and threads out of "
        "what decides its course."
    )
