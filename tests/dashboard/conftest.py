import pytest

from outlast import Engine
from outlast.dashboard import Dashboard
from tests.dashboard.support import WORKFLOWS, client_of


@pytest.fixture
async def engine(url):
    """A worker. The dashboard has an engine of its own, without the code, as `outlast ui` has."""
    async with Engine(url, workflows=WORKFLOWS) as engine:
        yield engine


@pytest.fixture
async def reader(url):
    async with Engine(url, work=False) as reader:
        yield reader


@pytest.fixture
async def web(reader):
    async with client_of(Dashboard(reader)) as web:
        yield web
