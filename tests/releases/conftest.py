import shutil

import pytest

from tests.releases import contents, shop
from tests.support.services import connect, split_schema


@pytest.fixture(params=contents.releases(), ids=lambda folder: folder.name)
def original(request):
    """A release's folder, which nothing may open."""
    return request.param


@pytest.fixture
def release(original, tmp_path):
    shop.done.clear()
    return shutil.copytree(original, tmp_path / "release")


@pytest.fixture
def restored_url(original, postgres_url, postgres_admin):
    server_url, schema = split_schema(postgres_url)
    postgres_admin.execute(f"DROP SCHEMA {schema}")
    with connect(postgres_url) as db:
        db.execute((original / "postgres.sql").read_text("utf-8").replace(contents.SCHEMA, schema))
    return contents.url_of(server_url, schema)
