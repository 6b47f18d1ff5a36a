"""The bundled admission backends pass the kit that users get."""

import sys
import uuid
from functools import cached_property

import pytest
import redis

from outlast.admission import DatabaseAdmission, MemoryAdmission, RedisAdmission
from outlast.stores import PostgresStore, SqliteStore
from outlast.testing.conformance import AdmissionConformance
from tests.conformance.receipts import properties
from tests.support import forking


class TestMemory(AdmissionConformance):
    @cached_property
    def shared(self):
        return MemoryAdmission()

    def new_admission(self, clock):
        return self.shared


class TestDatabaseOnSqlite(AdmissionConformance):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.path = tmp_path / "runs.db"

    def new_store(self):
        return SqliteStore(self.path)

    def new_admission(self, clock):
        return DatabaseAdmission()


class TestDatabaseOnPostgres(AdmissionConformance):
    @pytest.fixture(autouse=True)
    def _schema(self, postgres_url):
        self.url = postgres_url

    def new_store(self):
        return PostgresStore(self.url)

    def new_admission(self, clock):
        return DatabaseAdmission()


class TestRedis(AdmissionConformance):
    @pytest.fixture(autouse=True)
    def _server(self, redis_url):
        self.url, self.prefix = redis_url, uuid.uuid4().hex
        yield
        with redis.Redis.from_url(redis_url) as client:
            for key in client.scan_iter(f"{self.prefix}:*"):
                client.delete(key)

    def new_admission(self, clock):
        return RedisAdmission(self.url, prefix=self.prefix)


def test_an_unavailable_backend_skips_every_case_with_one_warning(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "from outlast.testing.conformance import AdmissionConformance, StateStoreUnavailableError\n"
        "class TestMine(AdmissionConformance):\n"
        "    def new_admission(self, clock):\n"
        "        raise StateStoreUnavailableError('no server today')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:asyncio", "-p", "no:cacheprovider"]
    command += ["-W", "error::UserWarning"]
    ran = forking.run(command, cwd=tmp_path, preload=["pytest"])
    ran.check_returncode()
    assert f"{len(properties(AdmissionConformance))} skipped, 1 warning" in ran.stdout
    assert "no server today" in ran.stdout
