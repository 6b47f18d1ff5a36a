import pytest

pytest_plugins = ["tests.support.services", "tests.support.skips", "tests.support.thrift"]


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only: do not repeat this test on PostgreSQL")
    config.addinivalue_line("markers", "postgres_only: do not run this test on SQLite")


def pytest_generate_tests(metafunc):
    """A test that takes SQLite's `path` is for SQLite alone, as is one marked `sqlite_only`."""
    if "backend" in metafunc.fixturenames:
        marked = metafunc.definition.get_closest_marker("sqlite_only")
        only_sqlite = marked or "path" in metafunc.fixturenames
        backends = ["sqlite"] if only_sqlite else ["sqlite", "postgres"]
        if metafunc.definition.get_closest_marker("postgres_only"):
            backends = ["postgres"]
        metafunc.parametrize("backend", backends)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'runs.db'}"


@pytest.fixture
def url_of_each_store(backend, request):
    """The URL of a fresh database. The test runs on SQLite, and again on PostgreSQL."""
    return request.getfixturevalue(f"{backend}_url")


@pytest.fixture
def url(sqlite_url):
    """The URL of a fresh database. Under tests/engine it is `url_of_each_store`."""
    return sqlite_url
