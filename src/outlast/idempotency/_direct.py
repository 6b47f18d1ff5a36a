"""`handle_idempotent`: the flow, for a handler that stands under no middleware."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Unpack

from outlast._model.errors import InvalidInputError
from outlast.idempotency._current import CurrentRequest, handling
from outlast.idempotency._flow import Flow, Owner, identify, screen
from outlast.idempotency._settings import Options, Settings
from outlast.idempotency.contract import Answer, HandlerError, IdempotencyStore, Request


async def handle_idempotent(
    request: Request,
    handler: Callable[[CurrentRequest], Awaitable[Answer]],
    *,
    store: IdempotencyStore,
    owner: Owner,
    required: bool = False,
    **options: Unpack[Options],
) -> Answer:
    """Answer `request`, committing the work of `handler` at most once for its owner and key."""
    flow = Flow(store, Settings(options))
    if not _is_plain(request):
        raise InvalidInputError(
            "A Request's headers must be a list of pairs of str, and its body bytes. Decode "
            "headers that are bytes as Latin-1, and give a mapping as list(headers.items())."
        )
    key = screen(request.method, request.headers, required)
    if isinstance(key, Answer):
        return key
    if key is None:
        attempt = flow.without_key(request.headers, asyncio.get_running_loop())
    else:
        id = identify(owner, key)
        admitted = id if isinstance(id, Answer) else await flow.admit(request, id)
        if isinstance(admitted, Answer):
            return admitted
        attempt = admitted
    try:
        with handling(attempt.request):
            answer = await handler(attempt.request)
        if not (isinstance(answer, Answer) and _is_plain(answer)):
            raise HandlerError(
                "The handler must return an Answer whose headers are a list of pairs of str, and "
                "whose body is bytes. Its work was rolled back."
            )
    except BaseException as error:
        if instead := await attempt.abandon(error):
            return instead
        raise
    return await attempt.finish(answer)


def _is_plain(message: Request | Answer) -> bool:
    """Otherwise a key could be overlooked, or an answer be stored that cannot be replayed."""
    return (
        isinstance(message.body, bytes | bytearray)
        and isinstance(message.headers, Sequence)
        and all(map(_is_pair_of_str, message.headers))
    )


def _is_pair_of_str(header: object) -> bool:
    match header:
        case (str(), str()):
            return True
    return False
