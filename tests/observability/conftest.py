import pytest

from tests.observability.support import Seen
from tests.support.faulty_store import FaultyStore


@pytest.fixture
def seen():
    seen = Seen()
    yield seen
    seen.close()


@pytest.fixture
def store(url):
    store = FaultyStore(url)
    yield store
    store.close()
