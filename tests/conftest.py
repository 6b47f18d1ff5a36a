import pytest

pytest_plugins = ["tests.support.services"]


@pytest.fixture
def url(tmp_path):
    """The URL of a fresh database."""
    return f"sqlite:///{tmp_path / 'runs.db'}"
