"""Cases on notes, and on the edits that change them."""

import threading
from functools import partial

from outlast.stores.contract import Cancel, Delete, Desk, Edit, Edited, Status
from outlast.stores.notes import LAST_KEY, MAX_KEY_CHARS, after, under
from outlast.testing.conformance._store.bench import (
    APPLIED,
    DUPLICATE,
    ELSEWHERE,
    HERE,
    Bench,
    case,
    start,
)

# In order of code point, which is neither a dictionary's order nor that of UTF-16.
_KEYS = (" ", "%", "10", "9", "B", "_", "a", "a b", "a/1", "a/😀", "a0", "é", "\uffee", "😀")
_LONGEST_KEY = "".join(chr(0x20000 + 97 * number) for number in range(MAX_KEY_CHARS))
_OVERLAP_S = 0.02  # a chance for edits to overlap, if the store lets them


def _put(key: str, body: str, owner: str | None = None, topic: str = "topic") -> Edit:
    return Edit(lambda desk: desk.notes.put(topic, key, body, owner))


class NoteCases:
    @case
    @staticmethod
    def test_notes_sort_by_code_point(s: Bench) -> None:
        keys = (*_KEYS, _LONGEST_KEY)
        s.write(*(_put(key, f"'{key}\\") for key in reversed(keys)))
        expected = [(key, f"'{key}\\") for key in keys]
        assert s.notes() == expected
        assert s.edit(lambda desk: desk.notes.scan("topic", "", LAST_KEY, 99)) == expected

    @case
    @staticmethod
    def test_a_range_of_notes_has_its_start_but_not_its_stop(s: Bench) -> None:
        def keys(start: str, stop: str, limit: int = 99) -> list[str]:
            found = s.store.read_notes(HERE, "topic", start, stop, limit)
            assert s.edit(lambda desk: desk.notes.scan("topic", start, stop, limit)) == found
            return [key for key, _ in found]

        s.write(*(_put(key, "") for key in _KEYS))
        assert (keys("10", "9"), keys("9", "9")) == (["10"], [])
        assert keys(*under("a/")) == ["a/1", "a/😀"]
        assert keys(after("a"), LAST_KEY, 2) == ["a b", "a/1"]

    @case
    @staticmethod
    def test_an_edit_sees_its_batchs_changes(s: Bench) -> None:
        def change(desk: Desk) -> object:
            desk.notes.put("topic", "b", "replaced")
            desk.notes.remove("topic", ["a", "c", "nope"])
            desk.notes.put("topic", "c", "back")
            return desk.notes.get("topic", ["a", "b", "nope"]), desk.notes.scan("topic", "", "z", 3)

        s.write(*(_put(key, "old") for key in "abce"))
        seen = [("b", "replaced"), ("c", "back"), ("d", "new")]
        assert s.write(_put("d", "new"), Edit(change))[1] == Edited(({"b": "replaced"}, seen))
        assert s.notes() == [*seen, ("e", "old")]

    @case
    @staticmethod
    def test_an_edit_may_write_to_runs(s: Bench) -> None:
        def change(desk: Desk) -> object:
            outcomes = desk.apply([start("new"), start("taken"), Cancel("old", "1")])
            return desk.now, outcomes, [desk.status_of(each) for each in ("new", "old", "nope")]

        s.write(start("old"), start("taken"))
        statuses = [Status.PENDING, Status.CANCELLED, None]
        assert s.edit(change) == (s.clock.now(), [APPLIED, DUPLICATE, APPLIED], statuses)
        assert s.due() == ["taken", "new"]

    @case
    @staticmethod
    def test_topics_and_namespaces_share_no_note(s: Bench) -> None:
        s.write(_put("key", "here"), _put("key", "upper", topic="TOPIC"))
        s.write(_put("key", "longer", topic="topic/"), _put("/key", "shorter"))
        assert s.edit(lambda desk: desk.notes.get("topic", ["key"]), "c", ELSEWHERE) == {}
        s.edit(lambda desk: desk.notes.remove("topic", ["key"]), "c", ELSEWHERE)
        s.write(_put("key", "there"), by="c", namespace=ELSEWHERE)
        assert s.notes() == [("/key", "shorter"), ("key", "here")]
        assert s.notes(namespace=ELSEWHERE) == [("key", "there")]

    @case
    @staticmethod
    def test_a_note_goes_with_its_owner(s: Bench) -> None:
        s.write(start("x"), start("y"), _put("foreign", "", "x", topic="other"))
        s.write(
            _put("x's", "", "x"), _put("y's", "", "y"), _put("given", "", "x"), _put("free", "")
        )
        s.write(_put("given", "", "y"))
        s.write(start("x"), _put("foreign", "", "x"), by="c", namespace=ELSEWHERE)
        s.write(_put("last minute", "", "x"), Delete("x"))
        assert ([key for key, _ in s.notes()], s.notes("other")) == (["free", "given", "y's"], [])
        assert s.notes(namespace=ELSEWHERE) == [("foreign", "")]

    @case
    @staticmethod
    def test_edits_of_one_topic_take_turns(s: Bench) -> None:
        readers, overlapped = list[int](), threading.Event()

        def count(desk: Desk) -> int:
            number = int(desk.notes.get("topic", ["count"]).get("count", 0))
            if number in readers:
                overlapped.set()
            readers.append(number)
            if len(readers) == 1:
                overlapped.wait(_OVERLAP_S)
            desk.notes.put("topic", "count", str(number + 1))
            return number

        # A topic is locked by reading it, whether or not the edit has named it.
        for first, topics in ((0, []), (8, ["topic"])):
            edit = Edit(count, topics)
            outcomes = s.together(*[partial(s.write, edit)] * 8)
            assert all([Edited(first + number)] in outcomes for number in range(8))
            readers.clear()
