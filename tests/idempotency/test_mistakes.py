"""Options, requests and answers that are refused, with the way out."""

import asyncio

import pytest

from outlast import InvalidInputError, InvalidOptionError
from outlast.idempotency import (
    Answer,
    HandlerError,
    IdempotencyMiddleware,
    IdempotencyWsgiMiddleware,
    SqliteIdempotencyStore,
    current_request,
)
from tests.idempotency.support import (
    ID,
    ann,
    answering,
    notes,
    post,
    wrapped,
)

KEY = {"Idempotency-Key": "k"}


@pytest.mark.parametrize("option", ["skip", "required", "store_if"])
def test_an_async_function_is_refused_where_it_would_always_count_as_true(memory, option):
    with pytest.raises(InvalidOptionError, match=f"{option} is async"):
        wrapped(None, memory, **{option: ann})


def test_an_async_owner_is_refused_under_wsgi_and_so_is_text_as_required(memory):
    with pytest.raises(InvalidOptionError, match="owner is async"):
        IdempotencyWsgiMiddleware(None, store=memory, owner=ann)
    with pytest.raises(InvalidOptionError, match="required is a str"):
        wrapped(None, memory, required="false")


@pytest.mark.parametrize("headers", [[(b"idempotency-key", b"k")], KEY, iter(KEY.items())])
async def test_headers_in_which_the_key_would_be_missed_are_refused(memory, headers):
    with pytest.raises(InvalidInputError, match="pairs of str"):
        await post(memory, request={"headers": headers})


@pytest.mark.parametrize("answer", [None, Answer(201, body="text"), Answer(201, {"ab": "c"})])
async def test_an_answer_that_could_not_be_replayed_is_refused(memory, answer):
    with pytest.raises(HandlerError, match="must return an Answer"):
        await post(memory, answering(answer))
    assert (await notes(memory), (await memory.read(ID)).record) == ([], None)


async def test_mistakes_are_explained(memory):
    async def blocking(request):
        request.connection()

    async def async_function(request):
        await request.run(asyncio.sleep)

    for handler, words in [(blocking, "block the event loop"), (async_function, "plain one")]:
        with pytest.raises(HandlerError, match=words):
            await post(memory, handler)
    with pytest.raises(HandlerError, match="outside a request"):
        current_request()
    for options in ({"lease": 0}, {"leese": 1}, {"max_body_bytes": "1MB"}, {"store_if": 200}):
        with pytest.raises(InvalidOptionError, match=next(iter(options))):
            await post(memory, **options)


def test_a_store_must_be_named_once_and_properly(memory):
    for options in ({}, {"url": "memory://", "store": memory}, {"url": "mysql://a:secret@b/c"}):
        with pytest.raises(InvalidOptionError) as raised:
            IdempotencyMiddleware(None, owner=str, **options)
        assert "secret" not in str(raised.value)
    with pytest.raises(TypeError, match="owner"):
        IdempotencyMiddleware(None, store=memory)
    with pytest.raises(InvalidOptionError, match="MemoryIdempotencyStore"):
        SqliteIdempotencyStore(":memory:")
