"""Uses blob stores in a process of its own, and never closes them."""

import asyncio
import os
import sys
import threading
from pathlib import Path

from outlast import StoreFullError, blobs


async def share(folder, url, name):
    stores = [*local_stores(folder), blobs.PostgresBlobStore(url)]
    print("ready", flush=True)
    input()
    for store in stores:
        for number in range(10):
            await store.write(f"{name}-{number}", name.encode())
            await store.write("contested", name.encode() * 20_000)
            assert await store.read("contested") in (b"a" * 20_000, b"b" * 20_000)
    return stores


async def fill_the_disk_then_stall(folder):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
    for store in local_stores(folder):
        await store.write("key", b"old")
        try:
            await store.write("key", bytes(1_000_000))
        except StoreFullError:
            print("full", await store.read("key"), flush=True)
        await store.write("after", b"small")

    def stall(descriptor):
        print("stalled", flush=True)
        input()

    os.fsync = stall
    await blobs.FileBlobStore(Path(folder, "files")).write("key", b"never")


async def use_across_a_fork(folder):
    store = blobs.FileBlobStore(Path(folder, "files"))
    await store.write("parent", b"before")
    # Every thread of the store is then counted as busy, and the child has none of them.
    real, busy, go = os.fsync, threading.Semaphore(0), threading.Event()
    os.fsync = lambda descriptor: (busy.release(), go.wait())
    writes = asyncio.gather(*(store.write(f"busy-{n}", b"") for n in range(8)))
    await asyncio.to_thread(lambda: [busy.acquire() for _ in range(8)])
    os.fsync = real
    if (child := os.fork()) == 0:
        try:
            asyncio.run(asyncio.wait_for(store.write("child", b"value"), 20))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    go.set()
    await writes


def local_stores(folder):
    return blobs.FileBlobStore(Path(folder, "files")), blobs.SqliteBlobStore(Path(folder, "db"))


if __name__ == "__main__":
    kept = asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
