"""The rules of idempotent requests, as pure functions: no I/O, no clock and no chance."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from enum import Enum, auto
from http import HTTPStatus

from outlast._model.errors import OutlastError
from outlast.idempotency.contract import Answer, Headers, Record, Request

MAX_KEY_CHARS = 255
SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})

# A String of RFC 8941, whose parameters mean nothing here.
_QUOTED = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])*)"(?:;[ !#-+\--~]*)?')
# Without commas, since two headers are joined with one.
_BARE = re.compile(r"[!#-+\--~]+")
_RFC_3339 = re.compile(r"(?ai)(\d{4}-\d\d-\d\d[T ]\d\d:\d\d):(\d\d)(\.\d{1,30})?(Z|[+-]\d\d:\d\d)")

_MOVED = frozenset({301, 307, 308})
_MARKS = frozenset({"idempotent-replayed", "idempotent-stored", "idempotent-in-progress"})
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)
# A stored cookie would be a credential at rest, and its replay could undo a later login or logout.
_ONLY_ONCE = frozenset({"set-cookie", "set-cookie2", "date"})


class ClaimLost(OutlastError):
    """The key's record no longer bears this token."""


class Verdict(Enum):
    CLAIM = auto()
    MISMATCH = auto()
    REPLAY = auto()
    IN_PROGRESS = auto()
    GONE = auto()


# Reading a request


def header(headers: Headers, name: str) -> str | None:
    values = [value.strip(" \t") for each, value in headers if each.lower() == name]
    return ",".join(values) if values else None


def parse_key(value: str) -> str | None:
    """None if it is malformed. A key is the same key quoted and bare."""
    if len(value) > 4 * MAX_KEY_CHARS:
        return None
    if quoted := _QUOTED.fullmatch(value):
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    elif not _BARE.fullmatch(value):
        return None
    return value if 0 < len(value) <= MAX_KEY_CHARS else None


def declared_length(headers: Headers) -> int | None:
    text = header(headers, "content-length") or ""
    return int(text[:100]) if text.isascii() and text.isdigit() else None


def fingerprint(request: Request) -> str:
    digest = hashlib.sha256(json.dumps([request.method, request.path, request.query]).encode())
    digest.update(request.body)
    return digest.hexdigest()


def written_at(value: str | None, arrived_at: float) -> datetime:
    """In UTC. A time that is missing, unreadable or ahead counts as the time of arrival."""
    arrival = datetime.fromtimestamp(arrived_at, UTC)
    if not (parts := _RFC_3339.fullmatch(value or "")):
        return arrival
    minute, second, fraction, offset = parts.groups("")
    text = f"{minute}:{'59' if second == '60' else second}{fraction}{offset}"
    try:
        return min(datetime.fromisoformat(text.upper()).astimezone(UTC), arrival)
    except (ValueError, OverflowError):
        return arrival


# The life of a record


def decide(record: Record | None, now: float, fingerprint: str) -> Verdict:
    if record is None:
        return Verdict.CLAIM
    # Either way, so that a clock set backwards does not strand a dead holder's key.
    is_held = record.state == "claimed" and abs(now - record.renewed_at) < record.lease_s
    if record.expires_at <= now and not is_held:
        return Verdict.CLAIM
    if record.fingerprint != fingerprint:
        return Verdict.MISMATCH
    if record.state == "claimed":
        return Verdict.IN_PROGRESS if is_held else Verdict.CLAIM
    return Verdict.REPLAY if record.state == "completed" else Verdict.GONE


def claim(
    record: Record | None,
    now: float,
    *,
    fingerprint: str,
    token: str,
    lease_s: float,
    retention_s: float,
) -> Record | None:
    if decide(record, now, fingerprint) is not Verdict.CLAIM:
        return record
    return Record("claimed", fingerprint, token, now, lease_s, now + lease_s + retention_s)


def holds(record: Record | None, token: str) -> bool:
    """A stale claim is still its holder's, until someone takes it over."""
    return record is not None and record.state == "claimed" and record.token == token


def complete(
    record: Record | None,
    now: float,
    *,
    token: str,
    answer: Answer,
    subject: str | None,
    retention_s: float,
) -> Record:
    if record is None or not holds(record, token):
        raise ClaimLost("Another copy of the request has taken over its key.")
    return replace(
        record, state="completed", answer=answer, subject=subject, expires_at=now + retention_s
    )


def release(record: Record | None, now: float, *, token: str) -> Record | None:
    return None if holds(record, token) else record


# Answers


def succeeded(status: int) -> bool:
    return status < 400


def is_kept(status: int, *, has_work: bool, store_if: Callable[[int], bool]) -> bool:
    """Whether the answer is stored, and the handler's work committed."""
    if has_work and succeeded(status):
        return True  # the client will take that work for done
    # A router's redirect, as for a slash or HTTPS, asks for the same request at another place.
    return status not in _MOVED and store_if(status)


def unmarked(answer: Answer) -> Answer:
    """Marks that a handler passes on from another server would mislead the client."""
    return _without(answer, _MARKS)


def to_store(answer: Answer) -> Answer:
    named = (header(answer.headers, "connection") or "").lower().split(",")
    return _without(answer, _MARKS | _HOP_BY_HOP | _ONLY_ONCE | {each.strip() for each in named})


def stored(answer: Answer) -> Answer:
    return replace(answer, headers=(*unmarked(answer).headers, ("idempotent-stored", "true")))


def replayed(answer: Answer) -> Answer:
    return replace(answer, headers=(*answer.headers, ("idempotent-replayed", "true")))


def _without(answer: Answer, names: frozenset[str]) -> Answer:
    kept = tuple((name, value) for name, value in answer.headers if name.lower() not in names)
    return replace(answer, headers=kept)


def problem(status: int, detail: str, *headers: tuple[str, str]) -> Answer:
    """As in RFC 9457."""
    title = HTTPStatus(status).phrase
    fields = {"type": "about:blank", "title": title, "status": status, "detail": detail}
    body = json.dumps(fields).encode()
    kind = ("content-type", "application/problem+json")
    return Answer(status, (kind, ("content-length", str(len(body))), *headers), body)


def body_too_large(limit: int) -> Answer:
    return problem(413, f"A request with an Idempotency-Key may have up to {limit:,} bytes.")


_SOON = ("retry-after", "1")

KEY_MISSING = problem(400, "This request needs an Idempotency-Key header. Send a new UUID in it.")
KEY_MALFORMED = problem(
    400,
    f"The Idempotency-Key is malformed. Send one key of 1 to {MAX_KEY_CHARS} printable ASCII "
    "characters, such as a UUID, in double quotes if it has spaces or commas.",
)
OWNER_MALFORMED = problem(
    400, "The sender's name cannot own an Idempotency-Key. It needs 1 to 255 printable characters."
)
BODY_INCOMPLETE = problem(400, "The body does not match its Content-Length. Send it again.")
OWNER_UNKNOWN = problem(401, "An Idempotency-Key belongs to its sender. Send your credentials.")
IN_PROGRESS = problem(
    409,
    "A request with this Idempotency-Key is in progress. Send it again shortly for the answer.",
    _SOON,
    ("idempotent-in-progress", "true"),
)
GONE = problem(410, "This request was carried out, and what it made has since been deleted.")
MISMATCH = problem(
    422, "This Idempotency-Key was used with another method, path, query or body. Use a new key."
)
NOT_COMMITTED = problem(500, "The request's work could not be committed, and was rolled back.")
ANSWER_TOO_LARGE = problem(500, "The answer is too large to store, so the work was rolled back.")
OUTCOME_UNKNOWN = problem(
    500,
    "The request may or may not have been carried out. It had no Idempotency-Key, so check before "
    "you send it again.",
)
UNAVAILABLE = problem(
    503,
    "The database is unavailable, and the request may or may not have been carried out. It is "
    "safe to send again under the same Idempotency-Key.",
    _SOON,
)
