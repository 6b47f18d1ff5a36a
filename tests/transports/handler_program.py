"""A worker with one handler: `python -m tests.transports.handler_program URL [REDIS_URL]`.

It prints "ready", and then a line for each task that it begins. It answers none of them.
"""

import asyncio
import os
import sys
import threading

from outlast import Engine, current_step
from outlast.transports import RedisTransport


def double(number):
    print(current_step().attempt, current_step().idempotency_key, flush=True)
    threading.Event().wait()


async def main(url, redis_url=None):
    transport = redis_url and RedisTransport(redis_url)
    async with Engine(url, handlers={"double": double}, transport=transport, lease="1h"):
        print("ready", flush=True)
        await asyncio.to_thread(os.read, 0, 1)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
