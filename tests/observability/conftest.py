import pytest

from tests.observability.support import Seen


@pytest.fixture
def seen():
    seen = Seen()
    yield seen
    seen.close()


@pytest.fixture
def store(url):
    from tests.support.faulty_store import FaultyStore

    store = FaultyStore(url)
    yield store
    store.close()
