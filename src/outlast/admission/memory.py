"""`MemoryAdmission`: limits kept in this process."""

import threading
from collections import defaultdict

from outlast.admission.contract import Decision
from outlast.admission.rules import AdmissionByRules, Rule
from outlast.admission.sorted_notes import SortedNotes
from outlast.stores.access import StoreAccess


class MemoryAdmission(AdmissionByRules):
    """Its limits hold over the engines that are given this object, on any threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._notes: defaultdict[tuple[str, str], SortedNotes] = defaultdict(SortedNotes)

    async def _decide(self, access: StoreAccess, name: str, rule: Rule) -> Decision:
        with self._lock:
            notes = self._notes[access.namespace, name]
            try:
                decision = rule(notes, access.now())
            except BaseException:  # Ctrl-C, say, after which the engine still drains
                notes.roll_back()
                raise
            notes.keep()
            return decision
