"""The bundled transports pass the transport kit, and the kit is fit for users."""

import subprocess
import sys

import pytest

from outlast.testing import assert_transport_conformance
from outlast.transports import DatabaseTransport, MemoryTransport, RedisTransport


async def test_database_transport():
    await assert_transport_conformance(DatabaseTransport())


async def test_memory_transport():
    await assert_transport_conformance(MemoryTransport())


async def test_redis_transport(redis_url):
    await assert_transport_conformance(RedisTransport(redis_url))


async def test_a_violation_names_the_transport_the_property_and_the_cause(private_redis):
    private_redis.kill()
    expected = 'RedisTransport fails "dispatches come back unchanged".*Cannot reach Redis'
    with pytest.raises(AssertionError, match=expected):
        await assert_transport_conformance(RedisTransport(private_redis.url))


async def test_a_class_in_place_of_a_transport_is_refused():
    with pytest.raises(TypeError, match="needs a Transport, not a ABCMeta"):
        await assert_transport_conformance(MemoryTransport)


def test_it_imports_neither_pytest_nor_redis():
    program = (
        "import sys; from outlast.testing import assert_transport_conformance;"
        "assert not {'pytest', 'redis'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
