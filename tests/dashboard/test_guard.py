"""Who is served. Each request is a call of the app, so no address here is ever contacted."""

import pytest

from outlast import Engine, InvalidOptionError, SyncEngine
from outlast.dashboard import Dashboard
from tests.dashboard.support import TOKEN, client_of, text_of

ELSEWHERE = "192.0.2.1"
CANCEL = {"url": "/run?id=order-42", "data": {"action": "cancel"}}


@pytest.fixture
async def engine():
    async with Engine("memory://", work=False) as engine:
        await engine.start("job", id="order-42")
        yield engine


async def is_untouched(engine):
    return (await engine.get_run("order-42")).status == "pending"


@pytest.mark.parametrize(
    ("headers", "peer", "status"),
    [
        ({"host": "localhost:8700"}, "127.0.0.1", 200),
        ({"host": "[::1]:8700"}, "::1", 200),
        ({"host": "127.0.0.1"}, "::ffff:127.0.0.1", 200),
        ({"host": "other.example"}, "127.0.0.1", 403),
        ({"host": "localhost.other.example"}, "127.0.0.1", 403),
        ({"host": ""}, "127.0.0.1", 403),
        ({"host": ELSEWHERE}, "127.0.0.1", 403),
        ({"host": "localhost"}, ELSEWHERE, 403),
        ({"host": "localhost", "x-forwarded-for": ELSEWHERE}, "127.0.0.1", 403),
    ],
)
async def test_without_a_token_only_this_machine_is_served(engine, headers, peer, status):
    async with client_of(Dashboard(engine), peer=peer) as web:
        page = await web.get("/runs", headers=headers)
    assert ("order-42" in text_of(page, status)) == (status == 200)
    assert "default-src 'none'" in page.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "http://localhost:9"}, 403),
        ({"origin": "http://localhost:9"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost"}, 200),
        ({"sec-fetch-site": "same-origin"}, 200),
    ],
)
async def test_another_site_can_change_nothing(engine, headers, status):
    async with client_of(Dashboard(engine)) as web:
        await web.get("/run?id=order-42&action=cancel")
        assert await is_untouched(engine)
        text_of(await web.post(**CANCEL, headers=headers), status)
    assert await is_untouched(engine) == (status == 403)


async def test_a_token_is_asked_for_once(engine):
    dashboard = Dashboard(engine, token=TOKEN, hosts=["Ops.example"])
    async with client_of(dashboard, "https://ops.example", ELSEWHERE) as web:
        assert "job" not in text_of(await web.get("/history?id=order-42"), 401)
        text_of(await web.post(**CANCEL, headers={"authorization": "Bearer wrong"}), 401)
        assert "not the token" in text_of(await web.post("/", data={"token": "é" * 20}), 401)
        assert await is_untouched(engine)
        text_of(await web.get("/", headers={"authorization": f"Bearer {TOKEN}"}))

        page = await web.post("/run?id=order-42", data={"token": TOKEN})
        assert "order-42 pending" in text_of(page)
        cookie = page.history[0].headers["set-cookie"]
        assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
        assert TOKEN not in cookie
        assert "order-42 cancelled" in text_of(await web.post(**CANCEL))
        text_of(await web.get("/", headers={"host": "other.example"}), 403)


async def test_behind_a_login_it_needs_no_token(engine):
    dashboard = Dashboard(engine, hosts=["ops.example"], behind_login=True)
    async with client_of(dashboard, "https://ops.example", ELSEWHERE) as web:
        assert "order-42" in text_of(await web.get("/"))


async def test_read_only_offers_and_takes_no_action(engine):
    async with client_of(Dashboard(engine, read_only=True)) as web:
        assert 'method="post"' not in (await web.get("/run?id=order-42")).text
        assert "read-only" in text_of(await web.post(**CANCEL), 403)
    assert await is_untouched(engine)


@pytest.mark.parametrize(
    ("rest", "status"), [(b"x" * 2**20, 413), (b"%ff", 400)], ids=["large", "garbled"]
)
async def test_a_form_that_is_too_large_or_garbled_changes_nothing(engine, rest, status):
    async with client_of(Dashboard(engine)) as web:
        text_of(await web.post("/run?id=order-42", content=b"action=cancel&x=" + rest), status)
    assert await is_untouched(engine)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"token": ""}, "16 or more"),
        ({"hosts": ["ops.example"]}, "Give it a token too"),
        ({"hosts": "ops.example", "token": TOKEN}, "Give a list"),
        ({"hosts": ["https://ops.example"], "token": TOKEN}, "no scheme"),
        ({"engine": SyncEngine("memory://")}, "Give an Engine"),
    ],
)
def test_unsafe_or_mistaken_options_are_refused(options, told):
    with pytest.raises(InvalidOptionError, match=told):
        Dashboard(**{"engine": Engine("memory://"), **options})
