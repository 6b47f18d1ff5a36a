"""Why a request failed, from the many ways in which servers say it. No I/O."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from outlast._model.retry_after import model_retry_after_s
from outlast.agents.models.contract import ModelErrorReason

MAX_ERROR_BYTES = 64 * 1024

CHECK_THE_ADDRESS = "Check the model's name, and base_url, which usually ends in /v1."

_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance)|billing_hard_limit|credit balance is too low", re.I
)
_WRONG_KEY = re.compile(
    r"(invalid|incorrect)[_ ]api[_ ]key|api[_ ]key[_ ](not valid|invalid)", re.I
)
_TOO_LONG = re.compile(
    "|".join(
        (
            r"context[_ ](length|window|size)[_ ](has been )?exceed",  # OpenAI, llama.cpp
            r"exceed.{0,40}context[_ ](length|window|size|limit)",  # llama.cpp, Ollama
            r"maximum (context|model|prompt) length",  # OpenAI, vLLM, Mistral, OpenRouter, xAI
            r"(longer|greater) than the.{0,20} context length",  # SGLang, Together, LM Studio
            r"(prompt|input) (is )?too long",  # Anthropic, Bedrock
            r"input token count.{0,40}exceeds",  # Gemini
            r"reduce the length of the",  # Groq
            r"`inputs` (tokens \+|must have less than)",  # Text Generation Inference
            r"exceeded model token limit",  # Moonshot
        )
    ),
    re.I,
)
_THROTTLED = re.compile(r"rate[_ ]limit|too many requests", re.I)


@dataclass(eq=False, repr=False)
class Failure(Exception):
    """Becomes a `ModelError` once the keys are out of `quote`, which holds foreign words."""

    reason: ModelErrorReason
    what: str  # follows "The model ..."
    quote: str = ""
    remedy: str = ""
    retry_after_s: float | None = None

    def __post_init__(self) -> None:
        self.args = (self.reason,)  # the openai package logs what passes through it


def from_response(status: int, headers: Mapping[str, str], content: bytes) -> Failure:
    """The names of `headers` are in lower case."""
    text = content.decode(errors="replace")
    try:
        quote = _message_in(json.loads(text)) or text
    except (ValueError, RecursionError):
        quote = text
    failure = _judge(status, text, quote)
    failure.what += f" (HTTP {status})"
    failure.retry_after_s = model_retry_after_s(headers, time.time()) or None
    return failure


def from_event(error: object) -> Failure:
    """For an error that comes after the status 200."""
    code = error.get("code") if isinstance(error, dict) else None
    text = json.dumps(error)[:MAX_ERROR_BYTES]
    if re.fullmatch(r"[45][0-9][0-9]", str(code)):
        status = int(str(code))
    else:
        status = 429 if _THROTTLED.search(text) else 500
    return _judge(status, text, _message_in(error) or text)


def _judge(status: int, text: str, quote: str) -> Failure:
    # Not "exceeded your current quota": Gemini says that of a limit per minute too.
    if status == 402 or _NO_CREDIT.search(text):
        return Failure("refused", "has no quota left", quote, "Add credit, or raise the quota.")
    if status == 401 or (status < 500 and status != 429 and _WRONG_KEY.search(text)):
        return Failure("bad_key", "refused the key", quote, "Check api_key, or OPENAI_API_KEY.")
    if status == 403:
        return Failure("bad_key", "denied access", quote, "Check what the key may use.")
    # OpenAI answers 429 to a request that is larger than a whole minute's allowance.
    never_fits = status == 413 or (status == 429 and quote.startswith("Request too large"))
    if never_fits or (status != 429 and _TOO_LONG.search(text)):
        remedy = "Start a new conversation, or use a model that takes more."
        return Failure("context_too_long", "cannot take so long a conversation", quote, remedy)
    if status == 429:
        return Failure("rate_limit", "is over its rate limit", quote)
    if status in (408, 409, 425) or (status >= 500 and status != 501):
        return Failure("server_error", "failed", quote)
    if status < 400:
        return Failure("refused", "has moved", quote, "Give its new address as base_url.")
    remedy = CHECK_THE_ADDRESS if status in (404, 405, 501) else ""
    return Failure("refused", "refused the request", quote, remedy)


def _message_in(error: object) -> str:
    if isinstance(error, list) and error:  # Gemini
        error = error[0]
    for name in ("error", "message", "detail"):
        if isinstance(error, dict):
            error = error.get(name) or error
    return error if isinstance(error, str) else ""
