"""An event loop on a thread of its own, for `SyncEngine`."""

from outlast._model.errors import EngineClosedError
from outlast.stores.loop_thread import LoopThread, Refusals

_REFUSALS = Refusals(
    EngineClosedError,
    after_a_fork="This SyncEngine was opened before the process forked, and its thread did not "
    "come along. Open it after the fork; until its first call it is safe to fork.",
    on_own_thread="A SyncEngine was called from its own event loop, where it would wait for ever. "
    "Call it from a sync step.",
    after_closing="The engine has been closed. Call open() to use it again.",
    during_closing="The engine was closed during this call.",
)


class Host(LoopThread):
    def __init__(self) -> None:
        super().__init__("outlast-engine", _REFUSALS)
