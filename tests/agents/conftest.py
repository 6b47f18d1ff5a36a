import pytest

from outlast.agents import Services
from outlast.testing import (
    create_test_engine,
    mount_agent_loop_test_dependencies,
    mount_agent_loop_test_harness,
)


@pytest.fixture
async def t():
    async with create_test_engine() as t:
        yield t


@pytest.fixture
async def services():
    async with Services() as services:
        await mount_agent_loop_test_dependencies(services)
        yield services


@pytest.fixture
async def harness(services):
    return await mount_agent_loop_test_harness(services)
