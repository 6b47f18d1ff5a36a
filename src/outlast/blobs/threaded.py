"""What the stores that block have in common: threads, the order of a key's changes, and closing."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Protocol, TypeVar

from outlast.blobs.contract import BlobStore, key_bytes, snapshot
from outlast.blobs.crew import Crew, NoWayBack, ending, outcome

T = TypeVar("T")


class Backend(Protocol):
    """Blocking calls, from any thread. Making one does no I/O, and reading creates nothing."""

    def read(self, key: bytes) -> bytes | None: ...

    def write(self, key: bytes, data: bytes, no_way_back: NoWayBack) -> None: ...

    def delete(self, key: bytes, no_way_back: NoWayBack) -> None: ...

    def close(self) -> None:
        """Safe to repeat."""


class _Session:
    """Closes its backend once neither a store nor a job has a use for it, or at exit."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.finalizer = weakref.finalize(self, backend.close)


class _InThisProcess:
    def __init__(self, threads: int) -> None:
        self.lock = threading.Lock()
        self.session: _Session | None = None
        # Apart, so that reads never queue behind a sync or a lock.
        self.readers, self.writers, self.closer = Crew(threads), Crew(threads), Crew(1)


class ThreadedBlobStore(BlobStore):
    def __init__(self, new_backend: Callable[[], Backend], threads: int) -> None:
        self._new_backend = new_backend
        self._threads = threads
        self._by_process: dict[int, _InThisProcess] = {}

    async def read(self, key: str) -> bytes | None:
        name = key_bytes(key)
        return await self._call(lambda backend, _: backend.read(name))

    async def write(self, key: str, data: bytes | bytearray | memoryview) -> None:
        name, value = key_bytes(key), snapshot(data)
        await self._call(lambda backend, last: backend.write(name, value, last), changing=name)

    async def delete(self, key: str) -> None:
        name = key_bytes(key)
        await self._call(lambda backend, last: backend.delete(name, last), changing=name)

    async def close(self) -> None:
        """Wait for the calls under way, and let go of connections. A later call connects again."""
        here = self._here()
        with here.lock:
            session, here.session = here.session, None
            under_way = here.readers.unfinished() + here.writers.unfinished()

        def close(_: NoWayBack) -> None:
            for job in under_way:
                with contextlib.suppress(CancelledError):
                    job.exception()
            if session is not None:
                session.backend.close()

        closing = here.closer.submit(close)
        await ending(closing)
        closing.result()

    async def _call(
        self, work: Callable[[Backend, NoWayBack], T], changing: bytes | None = None
    ) -> T:
        here = self._here()
        crew = here.readers if changing is None else here.writers
        with here.lock:
            session = here.session
            if session is None or not session.finalizer.alive:  # as in a late exit handler
                session = here.session = _Session(self._new_backend())
            job = crew.submit(lambda last: work(session.backend, last), changing)
        return await outcome(job)

    def _here(self) -> _InThisProcess:
        """A forked child has none of its parent's threads, and must not use its connections."""
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(
            pid, _InThisProcess(self._threads)
        )
