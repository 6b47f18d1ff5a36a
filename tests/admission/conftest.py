import contextlib
import uuid

import pytest
import redis

from outlast.admission import DatabaseAdmission, MemoryAdmission, RedisAdmission
from outlast.stores import SqliteStore
from outlast.testing.conformance._admission_scene import Scene


@pytest.fixture
async def new_scene():
    """Makes a scene from a function that gives each worker's backend."""
    scenes = []

    def new(new_backend):
        scenes.append(Scene(store, lambda clock: new_backend()))
        return scenes[-1]

    with contextlib.closing(SqliteStore()) as store:
        store.open()
        yield new
        for worker in [worker for scene in scenes for worker in scene.workers]:
            await worker.admission.close()


@pytest.fixture
def redis_prefix(redis_url):
    prefix = uuid.uuid4().hex
    yield prefix
    with redis.Redis.from_url(redis_url) as client:
        for key in client.scan_iter(f"{prefix}:*"):
            client.delete(key)


@pytest.fixture(params=["memory", "database", "redis"])
def new_backend(request):
    if request.param == "redis":
        url, prefix = map(request.getfixturevalue, ("redis_url", "redis_prefix"))
        return lambda: RedisAdmission(url, prefix=prefix)
    shared = MemoryAdmission() if request.param == "memory" else DatabaseAdmission()
    return lambda: shared
