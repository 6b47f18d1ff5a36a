"""A model behind any server that speaks OpenAI's Chat Completions."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urlsplit

from outlast._model.durations import Duration, format_seconds, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.extras import missing_extra
from outlast._model.limits import check_name, printable
from outlast.agents.models import _settings
from outlast.agents.models._answers import AnswerBuilder
from outlast.agents.models._events import EventReader
from outlast.agents.models._failures import MAX_ERROR_BYTES, Failure, from_response
from outlast.agents.models._keys import Keys
from outlast.agents.models._requests import body_of
from outlast.agents.models.contract import Model, ModelAnswer, ModelError, ModelRequest

_DEFAULT_BASE_URL = "https://api.openai.com/v1"
_CONNECT_TIMEOUT_S = 10.0
_WAIT_FOR_THE_END_S = 1.0
_WAIT_FOR_AN_ERROR_S = 10.0
_QUOTED_CHARS = 500


class OpenAIModel(Model):
    """Streams each answer, in one attempt: retrying is up to the caller.

    `base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY. `options` are further
    fields of each request. `timeout` is the longest wait for the next piece of an answer.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: Duration = "5m",
    ) -> None:
        if base_url is None:
            base_url = os.environ.get("OPENAI_BASE_URL") or _DEFAULT_BASE_URL
        if api_key is None:
            api_key = os.environ.get("OPENAI_API_KEY", "")
        self.name = check_name(name, "model name")
        self._base_url = _settings.check_base_url(base_url)
        self._api_key = _settings.check_header_value(api_key, "api_key")
        self._options = _settings.check_options({} if options is None else options)
        self._headers = _settings.check_headers({} if headers is None else headers)
        self._timeout_s = to_seconds(timeout, "timeout")
        if not self._timeout_s:
            raise InvalidOptionError('Invalid timeout: it is zero. Give one such as "2m".')
        self._keys = Keys([self._api_key, *_settings.keys_in(self._headers)])
        self._openai = _import_openai()
        # A connection belongs to the event loop that opened it.
        self._clients: dict[asyncio.AbstractEventLoop, Any] = {}

    def __repr__(self) -> str:
        return f"<OpenAIModel {self._title()}>"

    def is_key_in(self, text: str) -> bool:
        return self._keys.are_in(text)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelAnswer:
        try:
            return await self._attempt(body_of(self.name, request, self._options), on_text)
        except Failure as failure:
            error = self._error_for(failure)
        raise error  # out here it has no __context__, which would lead to the key

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.close()

    async def _attempt(self, body: dict[str, Any], on_text: Callable[[str], None]) -> ModelAnswer:
        reader, builder = EventReader(), AnswerBuilder()
        now = asyncio.get_running_loop().time
        deadline = now() + self._timeout_s

        def take(events: Iterable[object]) -> None:
            nonlocal deadline
            for event in events:
                # A comment is no event, so a proxy's keep-alives do not hide a stall.
                deadline = now() + self._timeout_s
                if piece := builder.add(event):
                    on_text(piece)

        async with aclosing(self._chunks(body)) as chunks:
            has_begun = False
            try:
                while (chunk := await self._next(chunks, deadline, has_begun)) is not None:
                    has_begun = True
                    take(reader.feed(chunk))
                    if reader.is_done:
                        # Only a response that is read to its end leaves a connection to use again.
                        deadline = min(deadline, now() + _WAIT_FOR_THE_END_S)
                take(reader.end())
            except Failure:
                # Past its end, all that an answer can lack is the count of its tokens.
                if not (builder.is_finished or reader.is_done):
                    raise
        return builder.answer(reader.is_done)

    async def _chunks(self, body: dict[str, Any]) -> AsyncGenerator[bytes, None]:
        """Empty when the headers have come, then the content."""
        create = self._client().chat.completions.with_streaming_response.create
        has_key = self._api_key or "Authorization" in self._headers
        # As extra_body, the history is spared the package's slow walk through its annotations.
        async with create(
            model=self.name,
            messages=[],
            stream=True,
            extra_body=body,
            extra_headers=None if has_key else {"Authorization": self._openai.Omit()},
        ) as response:
            yield b""
            async for chunk in response.iter_bytes():
                yield chunk

    async def _next(
        self, chunks: AsyncGenerator[bytes, None], deadline: float, has_begun: bool
    ) -> bytes | None:
        limit = asyncio.timeout_at(deadline)
        try:
            async with limit:
                return await anext(chunks, None)
        except Exception as error:  # of httpx or httpx2, wrapped or not, by the package's version
            causes = _causes_of(error)
            if refusal := next((each for each in causes if isinstance(each, Failure)), None):
                raise refusal from None
            if limit.expired():
                raise Failure(
                    "broken_stream" if has_begun else "unreachable",
                    f"sent nothing for {format_seconds(self._timeout_s)}",
                    remedy="If it is merely slow, raise timeout.",
                ) from None
            cause = next((each for each in reversed(causes) if str(each)), error)
            quote = f"{type(cause).__name__}: {cause}"
            if has_begun:
                raise Failure("broken_stream", "broke off its answer", quote) from None
            if isinstance(error, self._openai.APIConnectionError):
                remedy = "Check base_url, and that the server runs."
                raise Failure("unreachable", "cannot be reached", quote, remedy) from None
            raise Failure("refused", "cannot be sent this request", quote) from None

    def _client(self) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for other in list(self._clients):
                if other.is_closed():
                    self._clients.pop(other, None)
            self._clients[loop] = self._openai.AsyncOpenAI(
                base_url=self._base_url,
                api_key=self._api_key or "none",  # it insists on one
                default_headers={"Accept-Encoding": "identity", **self._headers},
                max_retries=0,
                timeout=self._openai.Timeout(None, connect=_CONNECT_TIMEOUT_S),
                # A redirect would take the conversation, and keys in `headers`, to another host.
                http_client=self._openai.DefaultAsyncHttpxClient(
                    follow_redirects=False, event_hooks={"response": [self._raise_for_status]}
                ),
            )
        return self._clients[loop]

    async def _raise_for_status(self, response: Any) -> None:
        """Ahead of the openai package, which would read an error of any size."""
        if response.is_success:
            return
        content = bytearray()
        with suppress(Exception):  # the status says enough
            async with asyncio.timeout(min(_WAIT_FOR_AN_ERROR_S, self._timeout_s / 2)):
                async with aclosing(response.aiter_bytes()) as chunks:
                    async for chunk in chunks:
                        content += chunk
                        if len(content) >= MAX_ERROR_BYTES:
                            break
        headers = dict(response.headers.items())
        raise from_response(response.status_code, headers, bytes(content[:MAX_ERROR_BYTES]))

    def _error_for(self, failure: Failure) -> ModelError:
        quote = " ".join(self._keys.hide(failure.quote[:MAX_ERROR_BYTES]).split())
        if len(quote) > _QUOTED_CHARS:
            quote = f"{quote[:_QUOTED_CHARS]}[...]"
        remedy = failure.remedy
        if failure.reason == "bad_key" and not self._keys:
            remedy = "No key was sent. Give api_key, or set OPENAI_API_KEY."
        cause = f": {printable(quote).rstrip('.')}" if quote else ""
        message = f"The model {self._title()} {failure.what}{cause}. {remedy}".rstrip()
        return ModelError(failure.reason, message, failure.retry_after_s)

    def _title(self) -> str:
        """Without the path, where some gateways keep a token."""
        return f'"{self.name}" at {urlsplit(self._base_url).netloc}'


def _import_openai() -> Any:
    try:
        import openai
    except ImportError as error:
        raise missing_extra("OpenAIModel", "openai", error) from None
    return openai


def _causes_of(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (cause := causes[-1].__cause__) and not any(cause is each for each in causes):
        causes.append(cause)
    return causes
