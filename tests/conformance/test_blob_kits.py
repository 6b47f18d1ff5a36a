"""The bundled blob stores pass the kits that users get."""

import contextlib
import itertools

import pytest

from outlast.blobs import FileBlobStore, MemoryBlobStore, PostgresBlobStore, SqliteBlobStore
from outlast.testing.conformance import (
    BlobFilenameConformance,
    BlobStoreConformance,
    Durable,
    KeepsNothing,
)


class TestMemory(BlobStoreConformance):
    def new_store(self):
        return MemoryBlobStore()

    async def restart(self, store):
        return KeepsNothing(MemoryBlobStore())


class OnDisk(BlobStoreConformance):
    __test__ = False

    @pytest.fixture(autouse=True)
    def _paths(self, tmp_path):
        self.paths = (tmp_path / str(number) for number in itertools.count())


class TestFiles(OnDisk, BlobFilenameConformance):
    __test__ = True

    def new_store(self):
        return FileBlobStore(next(self.paths))

    def restart(self, store):
        return Durable(FileBlobStore(store.directory))

    def new_store_in(self, directory):
        return FileBlobStore(directory)


class TestSqlite(OnDisk):
    __test__ = True

    def new_store(self):
        return SqliteBlobStore(next(self.paths))

    def restart(self, store):
        return Durable(SqliteBlobStore(store.path))


class TestPostgres(BlobStoreConformance):
    @pytest.fixture(autouse=True)
    def _schemas(self, fresh_schema, postgres_server_url):
        self.server_url = postgres_server_url
        with contextlib.ExitStack() as stack:
            self.new_url = lambda: stack.enter_context(fresh_schema())
            yield

    def new_store(self):
        return PostgresBlobStore(self.new_url())

    def restart(self, store):
        return Durable(PostgresBlobStore(self.server_url, schema=store.schema))
