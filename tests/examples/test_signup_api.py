"""The FastAPI app, tested as its author would test it: the test engine is its worker."""

import contextlib
import sqlite3
import time
from functools import partial

import httpx
import pytest

from examples.signup_api import create_app, onboard, send_mail
from outlast.testing import MutableClock
from tests.support.waiting import until

SIGNUP = {"email": "someone@example.com"}


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "signup.db")


@pytest.fixture
def outlast_options(database):
    return {"workflows": [onboard], "store": database, "clock": MutableClock(time.time())}


@contextlib.asynccontextmanager
async def client_of(app):
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    client = httpx.AsyncClient(transport=transport, base_url="http://test")
    async with app.router.lifespan_context(app), client:
        yield client


async def test_a_new_user_is_welcomed_and_hears_again_after_three_days(outlast_engine, database):
    subjects = []
    outlast_engine.stub(send_mail, lambda email, subject: subjects.append(subject))
    async with client_of(create_app(database, work=False)) as client:
        assert (await client.post("/users", json=SIGNUP)).status_code == 201
        await outlast_engine.settle()
        assert (await client.get("/users/1")).json()["welcomed"]
    assert subjects == ["Welcome"]
    await outlast_engine.tick("3 days")
    assert subjects == ["Welcome", "How is it going?"]


async def test_a_second_signup_with_one_address_starts_nothing(outlast_engine, database):
    async with client_of(create_app(database, work=False)) as client:
        await client.post("/users", json=SIGNUP)
        assert (await client.post("/users", json=SIGNUP)).status_code == 409
    assert [run.id for run in await outlast_engine.engine.list_runs()] == ["onboard-1"]


async def test_a_commit_that_fails_leaves_neither_row_nor_run(
    outlast_engine, database, monkeypatch
):
    class FailingAtTheEnd(sqlite3.Connection):
        def __exit__(self, *_error):
            self.rollback()
            raise sqlite3.OperationalError("disk I/O error")

    async with client_of(create_app(database, work=False)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=FailingAtTheEnd))
            assert (await client.post("/users", json=SIGNUP)).status_code == 500
        assert (await client.get("/users/1")).status_code == 404
    assert await outlast_engine.engine.list_runs() == []


async def test_the_app_is_its_own_worker_by_default(database):
    async with client_of(create_app(database)) as client:

        async def is_welcomed():
            return (await client.get("/users/1")).json()["welcomed"]

        await client.post("/users", json=SIGNUP)
        await until(is_welcomed)
