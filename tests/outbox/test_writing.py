"""What `write` takes and refuses, and what then goes over the wire."""

import asyncio
import io

import httpx
import pytest

from outlast import InvalidInputError, InvalidOptionError, OutlastError
from outlast.outbox import (
    KeyConflictError,
    Outbox,
    OutboxClosedError,
)
from tests.outbox.support import (
    API,
    in_virtual_time,
    write,
)

SECRET = "hunter2-hunter2-hunter2"


@in_virtual_time
async def test_every_attempt_is_the_same_request(world):
    outbox, note = world.outbox(), {"text": "h\u00e9"}
    await outbox.write(
        "post", "/a b/%2F", json=note, params={"q": "x&y"}, headers={"X-Tag": "1"}, key='a"b\\'
    )
    note["text"] = "changed"
    world.server.answer = 503
    await outbox.flush()
    await asyncio.sleep(100)
    moved = world.server.client(base_url="https://new.test/v2")
    later = world.outbox(client=moved)
    await later.flush()

    first, second = world.server.requests
    assert (first.url.host, second.url.host) == ("api.test", "new.test")
    for request in (first, second):
        assert (request.method, request.url.raw_path) == ("POST", b"/v1/a%20b/%2F?q=x%26y")
        assert httpx.Response(200, content=request.content).json() == {"text": "h\u00e9"}
        assert request.headers["idempotency-key"] == r'"a\"b\\"'
        assert request.headers["written-at"] == "2030-03-17T17:46:40+00:00"
        assert request.headers["content-type"] == "application/json"
        assert request.headers["x-tag"] == "1"


@in_virtual_time
async def test_a_whole_url_goes_where_it_says(world):
    await Outbox(world.store, clock=world.now).write("DELETE", "https://other.test/x#part")
    await world.outbox().flush()
    assert [str(request.url) for request in world.server.requests] == ["https://other.test/x"]


@pytest.mark.parametrize("body", [{"json": [1.5, "\u00e9"]}, {"data": {"a": "b c"}}, {}])
@in_virtual_time
async def test_a_request_tried_directly_is_repeated_exactly_and_cannot_be_cancelled(world, body):
    outbox = world.outbox()
    await world.server.client().post("/notes", params={"n": 1}, **body)
    await outbox.write("POST", "/notes", params={"n": 1}, key="k", attempted=True, **body)
    assert await outbox.cancel("k") == "in_flight"
    await outbox.flush()
    direct, queued = world.server.requests
    assert (queued.url, queued.content) == (direct.url, direct.content)


@in_virtual_time
async def test_a_key_written_twice_is_one_item(world):
    outbox = world.outbox()
    first, again = await write(outbox, "k", "k")
    assert again == first
    [tried] = await write(outbox, "k", attempted=True)
    assert tried.touched
    await outbox.flush()
    [late] = await write(outbox, "k")
    await outbox.flush()
    assert (late.state, late.answer.status, world.server.keys) == ("sent", 201, ["k"])


@pytest.mark.parametrize(
    "change",
    [{"method": "PUT"}, {"url": "/b"}, {"json": 2}, {"params": {"a": 1}}, {"order_key": "o"}],
)
@in_virtual_time
async def test_a_key_with_another_request_is_refused(world, change):
    outbox, request = world.outbox(), {"method": "POST", "url": "/a", "json": 1, "key": "k"}
    item = await outbox.write(**request)
    with pytest.raises(KeyConflictError, match="new key"):
        await outbox.write(**{**request, **change})
    assert (await outbox.items(), await outbox.content("k")) == ([item], b"1")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"headers": {"AUTHORIZATION": SECRET}}, "auth="),
        ({"headers": {"Cookie": SECRET}}, "auth="),
        ({"headers": {"X-Api-Key": SECRET}}, "auth="),
        ({"url": f"https://me:{SECRET}@api.test/"}, "auth="),
        ({"url": f"/a?password={SECRET}"}, "auth="),
        ({"url": f"https://me:{SECRET}/x@api.test/"}, "URL is malformed"),
        ({"url": "ftp://api.test/"}, "names no server"),
        ({"url": "https://api.test:99999/"}, "port"),
        ({"url": "/" + "x" * 20_000}, "limit is 16,384"),
        ({"method": "/notes"}, "method"),
        ({"headers": {"Idempotency-Key": "k"}}, "key="),
        ({"headers": {"Content-Length": "1"}}, "Leave it out"),
        ({"headers": {"X": f"{SECRET}\r\nY: 1"}}, "printable ASCII"),
        ({"headers": {"X": 1}}, "Give a str"),
        ({"headers": {"X": "x" * 40_000}}, "limit is 32,768"),
        ({"json": {1, 2}}, "cannot be encoded"),
        ({"json": 1, "content": b"1"}, "one of them"),
        ({"content": iter([b"1"])}, "Give bytes"),
        ({"files": {"f": b"1"}, "json": 1}, "one of them"),
        ({"files": {"f": 1}}, "cannot be encoded"),
        ({"files": {"f": b"1"}, "key": "k", "attempted": True}, "needs its boundary"),
        ({"files": {"f": b"1"}, "headers": {"Content-Type": "text/csv"}}, "needs its boundary"),
        ({"key": "\u00e9"}, "ASCII"),
        ({"key": "k" * 256}, "255"),
        ({"order_key": ""}, "empty"),
        ({"attempted": True}, "needs key="),
    ],
)
@in_virtual_time
async def test_a_bad_request_is_refused_with_the_way_out(world, arguments, phrase):
    outbox = world.outbox()
    with pytest.raises(OutlastError, match=phrase) as refused:
        await outbox.write(**{"method": "POST", "url": "/notes", **arguments})
    assert SECRET not in str(refused.value)
    assert await outbox.items() == []


@in_virtual_time
async def test_content_may_reach_the_limit_and_no_further(world):
    outbox, most = world.outbox(), 16 * 1024 * 1024
    with pytest.raises(InvalidInputError, match="16,777,216"):
        await outbox.write("PUT", "/big", content=bytes(most + 1))
    await outbox.write("PUT", "/big", content=bytes(most))
    await outbox.flush()
    assert [len(request.content) for request in world.server.requests] == [most]


def test_bad_options_are_refused(world):
    for store, options, phrase in (
        ("memory://", {"client": world.server.client(httpx.Client)}, "SyncOutbox"),
        (
            "memory://",
            {"client": world.server.client(base_url=f"https://a.test?k={SECRET}")},
            "params=",
        ),
        ("memory://", {"concurency": 1}, "concurrency"),
        ("memory://", {"lease": 0}, "lease"),
        ("memory://", {"clock": 5}, "clock"),
        (f"postgresql://me:{SECRET}@host/db", {}, "local file"),
        (f"host=db password={SECRET}", {}, "local file"),
        (f"sqlite:///outbox.db?key={SECRET}", {}, "local file"),
        ("memory://", {"backoff": 0}, "first pause of backoff"),
        ("memory://", {"new_key": str}, 'no option "new_key"'),
        (None, {}, "NoneType"),
    ):
        with pytest.raises(InvalidOptionError, match=phrase) as refused:
            Outbox(store, **options)
        assert SECRET not in str(refused.value)


@in_virtual_time
async def test_an_outbox_that_cannot_send_says_why_and_touches_nothing(world):
    outbox = world.outbox(client=(client := world.server.client()))
    items = await write(outbox, "k")
    with pytest.raises(InvalidOptionError, match="client="):
        await world.outbox(client=None).flush()
    await client.aclose()
    with pytest.raises(OutboxClosedError, match="client has been closed"):
        await outbox.flush()
    await outbox.close()
    with pytest.raises(OutboxClosedError, match=r"open\(\)"):
        await write(outbox, "late")
    async with outbox:
        assert await outbox.items() == items


async def test_the_clients_credentials_are_sent_and_never_stored(world, file):
    def echo(request):
        if request.url.path.endswith("silent"):
            return httpx.LocalProtocolError(f"Illegal header value {SECRET}")
        said = f"{dict(request.headers)} token {SECRET}"
        headers = {"Set-Cookie": f"session=new-{SECRET[::-1]}", "X-Echo": said}
        return httpx.Response(int(request.url.path[-3:]), text=said, headers=headers)

    world.server.answer = echo
    for options in (
        {"headers": {"Authorization": f"Bearer {SECRET}"}},
        {"cookies": {"session": SECRET}},
        {"base_url": f"https://me:{SECRET}@api.test"},
    ):
        async with Outbox(file, client=world.server.client(**options)) as outbox:
            for path in ("/200", "/401", "/400", "/silent"):
                await outbox.write("POST", path)
            await outbox.flush()
            stored = b"".join(each.read_bytes() for each in file.parent.iterdir())
            for item in await outbox.items():
                await outbox.discard(item.key)
        sent = world.server.requests[-4].headers
        credential = sent.get("authorization") or sent["cookie"]
        assert b"token ***" in stored
        for secret in (SECRET, SECRET[::-1], credential):
            assert secret.encode() not in stored


@in_virtual_time
async def test_an_items_repr_shows_neither_its_headers_nor_the_outboxs_own_fields(world):
    [item] = await write(world.outbox(), "k", headers={"X-Signature": SECRET})
    assert [word for word in ("key='k'", SECRET, item.digest) if word in repr(item)] == ["key='k'"]


@pytest.mark.parametrize(("answer", "state"), [(httpx.ReadError(""), "stuck"), (201, "sent")])
@in_virtual_time
async def test_a_request_whose_key_the_client_replaces_is_not_repeated(world, answer, state):
    async def new_key(request):
        request.headers["Idempotency-Key"] = f"fresh {len(world.server.requests)}"

    world.server.answer = answer
    outbox = world.outbox(client=world.server.client(event_hooks={"request": [new_key]}))
    await write(outbox, "note-1")
    await outbox.flush()
    await outbox.flush(force=True)
    assert ((await outbox.get("note-1")).state, len(world.server.requests)) == (state, 1)


@in_virtual_time
async def test_a_client_may_unquote_the_key(world):
    async def unquote(request):
        request.headers["Idempotency-Key"] = request.headers["Idempotency-Key"].strip('"')

    world.server.answer = 503
    outbox = world.outbox(client=world.server.client(event_hooks={"request": [unquote]}))
    await write(outbox, "note-1")
    assert (await outbox.flush()).waiting == 1


@pytest.mark.parametrize(
    "credential",
    [
        *({"headers": {name: SECRET}} for name in ("Private-Token", "X-Amz-Security-Token")),
        *({"headers": {name: SECRET}} for name in ("X-Client-Secret", "X-CSRFToken")),
        *({"params": {name: SECRET}} for name in ("token", "refresh_token", "user_password")),
    ],
)
@in_virtual_time
async def test_credentials_under_their_other_usual_names_are_refused(world, credential):
    outbox = world.outbox()
    with pytest.raises(InvalidOptionError, match="credential"):
        await outbox.write("POST", "/notes", **credential)
    await outbox.write("POST", "/notes", params={"page_token": "1"}, headers={"Sync-Token": "1"})


async def test_the_clients_params_are_sent_as_it_would_and_never_stored(world, file):
    secret = "hunter2/hunter2 hunter2"  # which a query escapes
    world.server.answer = lambda request: httpx.Response(201, text=str(request.url))
    client = world.server.client(params={"key": secret, "version": "2030-01-01-preview", "n": 0})
    await client.post("/notes", params={"n": 1, "q": "a b"})
    async with Outbox(file, client=client) as outbox:
        await outbox.write("POST", "/notes", params={"n": 1, "q": "a b"}, key="k")
        await outbox.write("POST", "/notes?n=1&q=a+b")
        await outbox.flush()
        assert "key=***&version=2030-01-01-preview" in (await outbox.get("k")).answer.text
    direct, *queued = (request.url for request in world.server.requests)
    assert queued == [direct] * 2
    assert b"hunter2" not in file.read_bytes()


@in_virtual_time
async def test_files_are_read_at_writing_and_make_the_same_request_each_time(world):
    def upload(content):
        files = {"photo": ("a.png", io.BytesIO(content), "image/png")}
        return outbox.write("POST", "/photos", data={"title": "A"}, files=files, key="k")

    outbox = world.outbox()
    assert await upload(b"\x89PNG") == await upload(b"\x89PNG")
    with pytest.raises(KeyConflictError):
        await upload(b"other")
    await outbox.flush()
    [sent] = world.server.requests
    files = {"photo": ("a.png", b"\x89PNG", "image/png")}
    headers = {"Content-Type": sent.headers["content-type"]}
    direct = httpx.Request("POST", API, data={"title": "A"}, files=files, headers=headers)
    assert sent.content == direct.read()
    await outbox.write(
        "POST", "/", data={"title": "A"}, files=files, headers=headers, key="d", attempted=True
    )
    assert await outbox.content("d") == direct.content


@in_virtual_time
async def test_an_endless_file_is_refused_at_the_limit(world):
    class Endless(io.RawIOBase):
        def read(self, _):
            return bytes(1024 * 1024)

    with pytest.raises(InvalidInputError, match="16,777,216"):
        await world.outbox().write("POST", "/photos", files={"photo": Endless()})
