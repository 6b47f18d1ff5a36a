"""Repeats a trace on the model, in an order that the kernel could have taken, and audits the end.

A call takes effect at some time between its two lines. A change counts from its end, and a sync
covers only what had ended when it began, so nothing is taken to be safe before it is. An ack
counts from its beginning.
"""

from dataclasses import dataclass

from outlast.testing._power.calls import ACTIONS, Action
from outlast.testing._power.errors import RecordingError
from outlast.testing._power.events import Ack, Change, Directory, Event, File, Sync
from outlast.testing._power.images import Entry, Image, image_of, show
from outlast.testing._power.processes import Descriptors, Thread, WorkingDirectory
from outlast.testing._power.recording import ACK_PREFIX, Recording
from outlast.testing._power.trace import Call
from outlast.testing._power.tree import OutOfOrder, Tree

_CLONES = {"clone", "clone3", "fork", "vfork"}
_RINGS = {"io_uring_setup": "io_uring", "io_submit": "Linux AIO"}
_NAMINGS = {"openat", "mkdirat", "mknodat", "symlinkat", "linkat", "unlinkat", "renameat2"}
TRACED = sorted({*ACTIONS, *_CLONES, *_RINGS, "close", "close_range"})


@dataclass(frozen=True)
class History:
    root: Directory
    events: list[Event]
    unseen: list[str]


def play(recording: Recording, tree: Tree, real: Image) -> History:
    """`real` is what the workload did leave in the directory."""
    _Playback(recording, tree, real).run()
    events = [event for event in tree.events if _concerns_the_directory(event)]
    rings = sorted({_RINGS[c.name] for c in recording.calls if c.name in _RINGS and c.succeeded})
    unseen = [f"whatever was submitted through {ring}" for ring in rings]
    for file in (file for file in tree.opened_files if file.ever_inside):
        if file.unknown:
            raise RecordingError(
                f"The trace does not tell what was written: {file.unknown}. "
                "Write that file with plain writes, or make its source inside the directory."
            )
        if file.mapped:
            unseen.append(f"{show(file.mapped)}: writes through a shared memory map")
    for path in _differences(tree, real):
        if not rings:
            raise RecordingError(
                f"The traced calls do not explain what the workload left in {show(path)}, so no "
                "verdict would be sound. Either a process that the workload did not start wrote "
                "there, or threads raced to change it, or it took a call that is not modelled."
            )
        unseen.append(f"{show(path)}: differs from what the traced calls wrote")
    if not unseen and not any(isinstance(event, Change) for event in events):
        raise RecordingError(
            "The workload changed nothing in its directory, so there is nothing to lose. "
            "Have it write under the path that is its first argument, and flush or close its files."
        )
    return History(tree.root, events, list(dict.fromkeys(unseen)))


def _concerns_the_directory(event: Event) -> bool:
    owner = event.owner if isinstance(event, Change | Sync) else None
    return not isinstance(owner, File) or owner.ever_inside


def _differences(tree: Tree, real: Image) -> list[bytes]:
    model = image_of(tree.root)

    def agrees(path: bytes) -> bool:
        ours, theirs = model.get(path), real.get(path)
        file = tree.find(tree.path + b"/" + path)
        if ours and theirs and isinstance(file, File) and file.mapped:
            return (ours.kind, len(ours.data)) == (theirs.kind, len(theirs.data))
        return ours == theirs

    return [path for path in sorted({*model, *real}) if not agrees(path)]


class _Playback:
    def __init__(self, recording: Recording, tree: Tree, real: Image) -> None:
        self._recording = recording
        self._tree = tree
        self._real = real
        self._threads = {recording.pid: Thread(Descriptors(), WorkingDirectory(recording.cwd))}
        self._under_way: dict[Call, Action] = {}

    def run(self) -> None:
        calls = self._recording.calls
        moments = [(call.began, False, call) for call in calls]
        moments += [(call.ended, True, call) for call in calls]
        for _, is_end, call in sorted(moments, key=lambda moment: moment[:2]):
            if not is_end:
                self._begin(call)
            elif "EEXIST" in call.result:
                self._finish_namings(call)  # the caller goes on to rely on what it met
            elif call in self._under_way:
                self._finish(self._under_way[call])

    def _begin(self, call: Call) -> None:
        if call.thread not in self._threads:  # its parent was killed in the midst of making it
            self._threads[call.thread] = self._threads[self._recording.pid].clone(set())
        thread, given = self._threads[call.thread], call.arguments
        if call.name == "write" and given[0] == "-1":
            self._note_ack(call)
        elif call.name == "close":  # its number is free for other threads before it returns
            thread.descriptors.assign(given[0].number, None)
        elif not call.succeeded:
            return
        elif call.name == "close_range":
            last = given[1].maybe_number
            for number, file in list(thread.descriptors.files.items()):
                if given[0].number <= number and (last is None or number <= last):
                    thread.descriptors.assign(number, file if "CLOEXEC" in given[2] else None, True)
        elif call.name in _CLONES:  # the child's calls may come before this one's end
            flags = {flag for argument in given for flag in argument.flags}
            self._threads[call.result.number] = thread.clone(flags)
        elif call.name in ACTIONS:
            self._under_way[call] = Action(call, thread, self._tree, self._recording.began_ns)

    def _note_ack(self, call: Call) -> None:
        if (data := call.arguments[1].data).startswith(ACK_PREFIX):
            label = data.removeprefix(ACK_PREFIX).decode("utf-8", "surrogatepass")
            self._tree.thread = call.thread
            self._tree.note(Ack(f"ack {label[:60]!r}{'...' * (len(label) > 60)}", label))

    def _finish(self, action: Action) -> None:
        del self._under_way[action.call]
        while rival := next((o for o in self._under_way.values() if self._beat(o, action)), None):
            self._finish(rival)
        try:
            action.perform()
        except OutOfOrder:
            self._finish_namings(action.call)
            try:
                action.perform()
            except OutOfOrder:
                subject = " and ".join(map(self._tree.show, action.call.paths))
                raise RecordingError(
                    f"The workload's call of {action.call.name} on {subject} does not fit "
                    "the calls before it, so no verdict would be sound. Either a process that the "
                    "workload did not start wrote there, or threads raced to change that name."
                ) from None

    def _finish_namings(self, witness: Call) -> None:
        """Those under way that make or remove a name on the witness's way."""
        met = {name for path in [*witness.paths, witness.result.path] for name in path.split(b"/")}
        for call, action in list(self._under_way.items()):
            if action.kind in _NAMINGS and call in self._under_way:
                names = {path.rstrip(b"/").rpartition(b"/")[2] for path in call.paths}
                if names & met:
                    self._finish(action)

    def _beat(self, rival: Action, action: Action) -> bool:
        """Whether `rival` came first though it returned later. Only the real directory can tell."""
        if rival.kind == action.kind == "renameat2":
            source, target = action.route()
            file = self._tree.find(source)
            return (
                rival.route()[1] == target
                and isinstance(file, File)
                and self._really_in(target) == file.data
            )
        if not rival.kind == action.kind == "pwritev2":
            return False
        ours, theirs = action.aim(), rival.aim()
        if ours is None or theirs is None or ours.file is not theirs.file:
            return False
        content = self._really_in(action.arguments[0].path)
        # Of two writes to one place the later one stays. Of two appends, the earlier is there.
        stays, yields = (ours, theirs) if ours.is_fixed else (theirs, ours)
        return ours.overlaps(theirs) and stays.shows_in(content) and not yields.shows_in(content)

    def _really_in(self, path: bytes) -> bytes:
        return self._real.get(self._tree.relative(path), Entry("file")).data
