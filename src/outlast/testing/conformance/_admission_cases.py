"""What the admission kit's groups of cases share: the factories, and how a case is run."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from outlast.admission.contract import Admission
from outlast.stores.contract import StateStore
from outlast.stores.sqlite.store import SqliteStore
from outlast.testing._clock import MutableClock
from outlast.testing.conformance._admission_scene import Scene, Worker
from outlast.testing.conformance._own_loop import on_own_loop
from outlast.testing.conformance._skipping import skipping_if_unavailable

TICK = 0.000_001


class AdmissionCases:
    def new_admission(self, clock: MutableClock) -> Admission:
        """The backend of one more worker. All of one case must share their limits.

        Each case has a namespace of its own. `clock` is what `access.now()` tells. Raise
        `StateStoreUnavailableError` if there is no server, and the cases are skipped.
        """
        raise NotImplementedError(f"{type(self).__name__} must define new_admission(self, clock).")

    def new_store(self) -> StateStore:
        """The store behind `access`, not yet open. It matters only to a backend that uses it."""
        return SqliteStore()


Kit = TypeVar("Kit", bound=AdmissionCases)


def case(play: Callable[[Kit, Scene, Worker], Awaitable[None]]) -> Callable[[Kit], None]:
    """Make a plain test method of one that takes a fresh scene and its first worker."""

    async def run(self: Kit) -> None:
        async with contextlib.AsyncExitStack() as stack:

            def new_admission(clock: MutableClock) -> Admission:
                admission = self.new_admission(clock)
                stack.push_async_callback(admission.close)
                return admission

            with skipping_if_unavailable(type(self)):
                store = stack.enter_context(contextlib.closing(self.new_store()))
                scene = Scene(store, new_admission)
                worker = scene.worker()
            store.open()
            await play(self, scene, worker)

    # Not functools.wraps, through which pytest would take the parameters for fixtures.
    run.__name__, run.__qualname__, run.__doc__ = play.__name__, play.__qualname__, play.__doc__
    return on_own_loop(run)
