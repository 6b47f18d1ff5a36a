import pytest

from tests.outbox.support import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "outbox.db"
