import uuid

import pytest

from outlast.transports import DatabaseTransport, MemoryTransport, RedisTransport


@pytest.fixture(params=["database", "memory", "redis"])
def transport(request):
    if request.param == "redis":
        return RedisTransport(request.getfixturevalue("redis_url"), prefix=uuid.uuid4().hex)
    return MemoryTransport() if request.param == "memory" else DatabaseTransport()
