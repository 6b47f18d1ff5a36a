"""Every decision about an item, as pure functions. Each is applied in one atomic update.

A rule takes the item as stored, or None, and gives the item as it is to be, and a result.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from outlast._model.backoff import Backoff, pause_after_s
from outlast._model.durations import format_seconds
from outlast._model.retry_after import retry_after_s
from outlast.outbox._errors import KeyConflictError
from outlast.outbox._items import (
    DAMAGED,
    UNREADABLE,
    Cause,
    Item,
    KeptAnswer,
    Outcome,
    Report,
    State,
)
from outlast.outbox.contract import Census

_QUOTED_CHARS = 200
_LONGEST_GAP = 1 / 24  # of the longest silence


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    attempts: int
    backoff: Backoff
    longest_silence_s: float
    lease_s: float
    approve_after_s: float
    keep_sent_s: float


def write(item: Item | None, new: Item) -> tuple[Item, None]:
    if item is None:
        return new, None
    if item.digest != new.digest:
        raise KeyConflictError(
            f'The key "{new.key}" belongs to another request, which is {item.state}. The method, '
            "URL, headers, content and order_key must be the same. Give a new request a new key."
        )
    return replace(item, touched=item.touched or new.touched), None


def is_due(item: Item, now: float) -> bool:
    # A change that lies in the future shows that the clock was set back. Going early is safe.
    return item.due_at is not None and (item.due_at <= now or now < item.changed_at)


def claim(
    item: Item | None, position: int, token: str, now: float, policy: Policy, force: bool = False
) -> tuple[Item | None, bool]:
    """The result is whether it may be sent. `force` cuts a pause short."""
    # At another position, its key has been written anew, perhaps at the back of a line.
    if item is None or item.position != position or item.state in (State.SENT, State.STUCK):
        return item, False
    if not (is_due(item, now) or (force and item.state is State.WAITING)):
        return item, False
    if item.digest == UNREADABLE:
        return _stuck(item, DAMAGED, now), False
    item = _as_of(item, now, policy)
    approve_after_s = min(item.approve_after_s, policy.approve_after_s)
    if (age_s := now - item.aged_from) >= approve_after_s:
        risk = (
            "The server may have acted on it and forgotten its key, and would then act twice."
            if item.touched
            else "It was never tried."
        )
        reason = f"It is {format_seconds(round(age_s))} old, and needs approval. {risk}"
        return _stuck(replace(item, cause="age", cause_since=now), reason, now), False
    claimed = replace(
        item,
        state=State.SENDING,
        touched=True,
        token=token,
        tries=item.tries + 1,
        changed_at=now,
        due_at=now + policy.lease_s,
        approve_after_s=approve_after_s,
    )
    return claimed, True


def renew(item: Item | None, token: str, now: float, policy: Policy) -> tuple[Item | None, bool]:
    if item is None or item.token != token:
        return item, False
    return replace(_as_of(item, now, policy), changed_at=now, due_at=now + policy.lease_s), True


def give_back(item: Item | None, token: str, now: float) -> tuple[Item | None, bool]:
    """End a claim whose attempt was cut off. The item stays touched, and is due at once."""
    if item is None or item.token != token:
        return item, False
    freed = replace(_keeping_age(item, now), state=State.WAITING, token=None)
    return replace(freed, changed_at=now, due_at=min(item.due_at or now, now)), False


def halt(item: Item | None, token: str, reason: str, now: float) -> tuple[Item | None, bool]:
    """End a claim on an item that it would be wrong to try again."""
    if item is None or item.token != token:
        return item, False
    halted = replace(_keeping_age(item, now), cause="refusal", cause_since=now)
    return _stuck(halted, reason, now), False


def _keeping_age(item: Item, now: float) -> Item:
    """A clock that is set back does not make the server remember a key for longer."""
    set_back_s = max(item.changed_at - now, 0.0) if item.touched else 0.0
    return replace(item, aged_from=min(item.aged_from - set_back_s, now))


def _as_of(item: Item, now: float, policy: Policy) -> Item:
    """A long time with no try is not silence: the program was down, or the clock has leapt."""
    if item.cause_since is not None and item.due_at is not None:
        untried_s = now - item.due_at - policy.longest_silence_s * _LONGEST_GAP
        item = replace(item, cause_since=item.cause_since + max(untried_s, 0.0))
    return _keeping_age(item, now)


def wire_headers(item: Item) -> dict[str, str]:
    """The same on every attempt."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", item.key)
    return {
        "Idempotency-Key": f'"{escaped}"',
        "Written-At": datetime.fromtimestamp(item.written_at, UTC).isoformat(),
    }


def judge(answer: KeptAnswer) -> Literal["sent", "in_progress", "failure", "refusal"]:
    """The table of answers."""
    status = answer.status
    recorded = _says(answer, "idempotent-stored") or _says(answer, "idempotent-replayed")
    if 200 <= status < 300 or status == 410 or (300 <= status < 400 and recorded):
        return "sent"
    asks_to_wait = _says(answer, "idempotent-in-progress") or "retry-after" in answer.headers
    if status == 409 and asks_to_wait and not recorded:
        return "in_progress"
    if 400 <= status < 500 and status not in (401, 403, 408, 425, 429):
        return "refusal"
    return "failure"


def settle(
    item: Item | None,
    claimed: Item,
    heard: KeptAnswer | str,
    now: float,
    chance: float,
    policy: Policy,
) -> tuple[Item | None, bool]:
    """Record the answer, or why there was none. The result is whether this made the item sent.

    `chance`, from 0 to 1, spreads the pauses.
    """
    if item is None or item.digest != claimed.digest or item.state is State.SENT:
        return item, False
    if isinstance(heard, str):
        cause: Cause = "silence"
    elif (verdict := judge(heard)) == "sent":
        # Whoever holds the claim by now: the server has it.
        sent = replace(_cleared(item, now), state=State.SENT, touched=True, answer=heard)
        return replace(sent, due_at=now + policy.keep_sent_s), True
    else:
        cause = verdict
    if item.token != claimed.token:
        return item, False
    return _set_back(_as_of(item, now, policy), cause, heard, now, chance, policy), False


def _set_back(
    item: Item, cause: Cause, heard: KeptAnswer | str, now: float, chance: float, policy: Policy
) -> Item:
    answer = None if isinstance(heard, str) else heard
    reason = f"No answer: {heard}." if isinstance(heard, str) else _in_words(heard)
    lasting = item.cause == cause and item.cause_since is not None
    since = min(item.cause_since or 0.0, now) if lasting else now
    costs_attempt = cause in ("failure", "refusal")
    item = replace(
        item,
        cause=cause,
        cause_since=since,
        answer=answer or item.answer,
        attempts=item.attempts + costs_attempt,
    )
    if cause == "refusal":
        return _stuck(item, reason, now)
    if costs_attempt and item.attempts >= policy.attempts:
        return _stuck(item, f"Attempt {item.attempts} was the last. {reason}", now)
    if not costs_attempt and now - since >= policy.longest_silence_s:
        lasted = format_seconds(round(now - since))
        return _stuck(item, f"Nothing has changed for {lasted}. {reason}", now)

    # A server that says so in as many words knows best how soon to ask again.
    sure = answer and cause == "in_progress" and _says(answer, "idempotent-in-progress")
    asked_s = retry_after_s(answer.headers, now) if answer else 0
    pause_s = max(pause_after_s(policy.backoff, 1 if sure else item.tries, chance), asked_s)
    return replace(
        item, state=State.WAITING, token=None, reason=reason, changed_at=now, due_at=now + pause_s
    )


def cancel(item: Item | None) -> tuple[Item | None, Outcome]:
    if item is None or item.state is State.SENT:
        return item, _gone(item)
    return (item, Outcome.IN_FLIGHT) if item.touched else (None, Outcome.CANCELLED)


def discard(item: Item | None, now: float) -> tuple[Item | None, Outcome]:
    if item is None or item.state is State.SENT:
        return item, _gone(item)
    if item.state is State.SENDING and not is_due(item, now):
        return item, Outcome.IN_FLIGHT
    return None, Outcome.DISCARDED_MAY_EXIST if item.touched else Outcome.DISCARDED


def retry(item: Item | None, now: float) -> tuple[Item | None, Outcome]:
    if item is None or item.state is not State.STUCK:
        return item, _not_stuck(item)
    if item.needs_approval:
        return item, Outcome.NEEDS_APPROVAL
    return _released(_keeping_age(item, now), now), Outcome.RELEASED


def approve(item: Item | None, now: float) -> tuple[Item | None, Outcome]:
    if item is None or item.state is not State.STUCK:
        return item, _not_stuck(item)
    if not item.needs_approval:
        return item, Outcome.NEEDS_RETRY
    return replace(_released(item, now), aged_from=now), Outcome.RELEASED


def report(census: Census, sent: int) -> Report:
    """From the store's own count, so it covers what other senders hold and what is not yet due."""
    return Report(
        sent=sent,
        waiting=census.counts[State.WAITING],
        sending=census.counts[State.SENDING],
        stuck=census.counts[State.STUCK],
        next_due_at=census.next_due_at,
    )


def _gone(item: Item | None) -> Outcome:
    return Outcome.NOT_FOUND if item is None else Outcome.ALREADY_SENT


def _not_stuck(item: Item | None) -> Outcome:
    return _gone(item) if item is None or item.state is State.SENT else Outcome.NOT_STUCK


def _cleared(item: Item, now: float) -> Item:
    return replace(item, token=None, cause=None, cause_since=None, reason=None, changed_at=now)


def _released(item: Item, now: float) -> Item:
    return replace(_cleared(item, now), state=State.WAITING, due_at=now, tries=0, attempts=0)


def _stuck(item: Item, reason: str, now: float) -> Item:
    return replace(item, state=State.STUCK, token=None, reason=reason, changed_at=now, due_at=None)


def _says(answer: KeptAnswer, header: str) -> bool:
    return answer.headers.get(header, "").strip().lower() == "true"


def _in_words(answer: KeptAnswer) -> str:
    said = " ".join(answer.text.split())
    if 300 <= answer.status < 400:
        said = "a redirect, which is not followed. Check the URL and the client's login."
    elif len(said) > _QUOTED_CHARS:
        said = f"{said[:_QUOTED_CHARS]}..."
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in said)
    return f"The server answered {answer.status}" + (f": {shown}" if shown else ".")
