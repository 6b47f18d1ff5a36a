"""SQLAlchemy and Django write in the request's transaction."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime
from decimal import Decimal

import django
import httpx
import psycopg
import pytest
import sqlalchemy
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import IntegrityError, connections, models, transaction
from django.http import JsonResponse
from django.urls import path
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from outlast.idempotency import (
    Answer,
    IdempotencyMiddleware,
    IdempotencyWsgiMiddleware,
    SqliteIdempotencyStore,
    django_atomic,
    sqlalchemy_session,
)
from tests.idempotency.support import add_note, marks, notes, post
from tests.support.services import split_schema


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]


def on_a_thread(function):
    return lambda request: asyncio.to_thread(function, request)


async def test_a_sqlalchemy_session_shares_the_commit(store):
    def write(status):
        def handler(request):
            add_note(request.connection(), "plain")
            with sqlalchemy_session() as session:
                session.add(Note(text="committed"))
                session.commit()
                session.execute(sqlalchemy.insert(Note).values(text="undone"))
                session.rollback()
                session.add(Note(text="pending"))
            with contextlib.suppress(ZeroDivisionError), sqlalchemy_session() as session:
                session.execute(sqlalchemy.delete(Note))
                raise ZeroDivisionError
            return Answer(status)

        return post(store, on_a_thread(handler))

    assert (marks(await write(500)), await notes(store)) == ("500", [])
    assert [marks(await write(201)) for _ in range(2)] == ["201 stored", "201 replayed"]
    assert await notes(store) == ["plain", "committed", "pending"]


async def test_an_answer_is_refused_while_a_session_could_still_hold_work_back(memory, caplog):
    with contextlib.ExitStack() as too_long:

        async def handler(request):
            await request.connect()
            too_long.enter_context(contextlib.suppress(Exception))
            too_long.enter_context(sqlalchemy_session()).add(Note(text="never flushed"))
            return Answer(201)

        assert marks(await post(memory, handler)) == "500"
    assert "still open" in caplog.text


if not settings.configured:
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], LOGGING_CONFIG=None)
    django.setup()

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
called_back = []


class Order(models.Model):
    at = models.DateTimeField()
    price = models.DecimalField(max_digits=6, decimal_places=2)
    extras = models.JSONField()

    class Meta:
        app_label = "shop"


@django_atomic()
def create_order(request):
    order = Order.objects.create(at=NOON, price=Decimal("1.50"), extras={"gift": True})
    with contextlib.suppress(IntegrityError), transaction.atomic():
        Order.objects.create(id=order.id, at=NOON, price=0, extras={})
    transaction.on_commit(lambda: called_back.append(Order.objects.count()))
    [found] = Order.objects.filter(id=order.id, at__hour=6).iterator()  # in Django's Chicago
    assert (found.at, found.price, found.extras) == (NOON, Decimal("1.50"), {"gift": True})
    return JsonResponse({}, status=json.loads(request.body))


urlpatterns = [path("orders", create_order)]


@pytest.fixture
def django_database(store, request):
    if isinstance(store, SqliteIdempotencyStore):
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(store.path)}
    else:
        server, schema = split_schema(request.getfixturevalue("postgres_url"))
        options = psycopg.conninfo.conninfo_to_dict(server, options=f"-csearch_path={schema}")
        name = options.pop("dbname")
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "OPTIONS": options}
    connections.settings = connections.configure_settings({"default": database})
    connections["default"] = connections.create_connection("default")
    with connections["default"].schema_editor() as editor:
        editor.create_model(Order)
    called_back.clear()
    yield
    connections.close_all()


@pytest.mark.usefixtures("django_database")
def test_djangos_orm_shares_the_commit_under_wsgi_and_asgi(store):
    def over_wsgi(**request):
        app = IdempotencyWsgiMiddleware(WSGIHandler(), store=store, owner=lambda _: "ann")
        with contextlib.closing(app), httpx.Client(transport=httpx.WSGITransport(app)) as client:
            return client.post("http://test/orders", **request)

    async def over_asgi(**request):
        app = IdempotencyMiddleware(ASGIHandler(), store=store, owner=lambda _: "ann")
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.post("http://test/orders", **request)

    ways = [over_wsgi, lambda **request: asyncio.run(over_asgi(**request))]
    for key, (first, second) in [("a", ways), ("b", ways[::-1])]:
        headers = {"Idempotency-Key": key}
        assert marks(first(json=409, headers=headers)) == "409"
        assert marks(first(json=201, headers=headers)) == "201 stored"
        assert marks(second(json=201, headers=headers)) == "201 replayed"
    assert (Order.objects.count(), called_back) == (2, [1, 2])
