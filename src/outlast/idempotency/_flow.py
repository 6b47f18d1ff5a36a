"""The one flow under every entrance: screen, claim, let the handler run, then commit or undo."""

import asyncio
import logging
from functools import partial
from typing import TypeAlias
from uuid import UUID

from outlast._model.errors import (
    CommitUnknownError,
    InvalidOptionError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast._model.limits import check_name
from outlast.idempotency import rules
from outlast.idempotency._current import Claim, CurrentRequest, Work
from outlast.idempotency._settings import Settings
from outlast.idempotency.contract import (
    Answer,
    HandlerError,
    Headers,
    IdempotencyStore,
    Record,
    RecordId,
    Request,
    Rule,
)
from outlast.idempotency.rules import Verdict

Owner: TypeAlias = str | int | UUID | None

_FIRST_PAUSE_S = 0.005
_LONGEST_PAUSE_S = 0.2
_RENEWALS_PER_LEASE = 4
_PASSING = (StoreUnavailableError, StoreFullError, CommitUnknownError)

logger = logging.getLogger("outlast")


def screen(method: str, headers: Headers, required: bool) -> str | Answer | None:
    """The request's key, a refusal, or None if it passes through."""
    if method in rules.SAFE_METHODS:
        return None
    if (value := rules.header(headers, "idempotency-key")) is None:
        return rules.KEY_MISSING if required else None
    return rules.parse_key(value) or rules.KEY_MALFORMED


def identify(owner: Owner, key: str) -> RecordId | Answer:
    if owner is None:
        return rules.OWNER_UNKNOWN
    # The text of any other object might differ from one copy of a request to the next.
    if isinstance(owner, bool) or not isinstance(owner, str | int | UUID):
        raise InvalidOptionError(
            f"The owner is a {type(owner).__name__}. Give a str, an int or a UUID, or None for a "
            "sender who is not known."
        )
    try:
        return RecordId(check_name(owner if isinstance(owner, str) else str(owner), "owner"), key)
    except InvalidOptionError:
        return rules.OWNER_MALFORMED


class Flow:
    def __init__(self, store: IdempotencyStore, settings: Settings) -> None:
        self.store = store
        self.settings = settings

    def without_key(self, headers: Headers, loop: asyncio.AbstractEventLoop) -> "Attempt":
        """It stores nothing, but has a transaction, so that one handler serves both kinds."""
        return Attempt(self, loop, None, headers, self.store.local_time())

    async def admit(self, request: Request, id: RecordId) -> "Attempt | Answer":
        if len(request.body) > self.settings.max_body_bytes:
            return rules.body_too_large(self.settings.max_body_bytes)
        try:
            return await self._admit(request, id)
        except StoreError as error:
            logger.error("A request with an Idempotency-Key is answered 503. %s", error)
            return rules.UNAVAILABLE

    async def _admit(self, request: Request, id: RecordId) -> "Attempt | Answer":
        fingerprint = rules.fingerprint(request)
        record, now = await self.store.read(id)
        arrived_at, left_s, pause_s = now, self.settings.wait_s, _FIRST_PAUSE_S
        while True:
            verdict = rules.decide(record, now, fingerprint)
            if verdict is Verdict.CLAIM:
                claim = Claim(id, self.settings.new_token())
                record, now = await self._claim(claim, fingerprint)
                if rules.holds(record, claim.token):
                    loop = asyncio.get_running_loop()
                    return Attempt(self, loop, claim, request.headers, arrived_at)
                verdict = rules.decide(record, now, fingerprint)
            if verdict is Verdict.MISMATCH:
                return rules.MISMATCH
            if verdict is Verdict.GONE:
                return rules.GONE
            if verdict is Verdict.REPLAY and record and record.answer:
                return rules.replayed(record.answer)
            if left_s <= 0:
                return rules.IN_PROGRESS
            await asyncio.sleep(min(pause_s, left_s))
            left_s, pause_s = left_s - pause_s, min(2 * pause_s, _LONGEST_PAUSE_S)
            record, now = await self.store.read(id)

    async def _claim(self, claim: Claim, fingerprint: str) -> tuple[Record | None, float]:
        rule = partial(
            rules.claim,
            fingerprint=fingerprint,
            token=claim.token,
            lease_s=self.settings.lease_s,
            retention_s=self.settings.retention_s,
        )
        try:
            return await self.store.update(claim.id, rule)
        except (CommitUnknownError, asyncio.CancelledError):
            await asyncio.shield(self.release(claim))
            raise

    async def release(self, claim: Claim) -> Record | None:
        """Gives the record that is left. After this, no commit under the token can succeed."""
        try:
            seen = await self.store.update(claim.id, partial(rules.release, token=claim.token))
        except StoreError as error:
            logger.warning("An Idempotency-Key stays claimed until its lease ends. %s", error)
            return None
        return seen.record


class Attempt:
    """One run of a handler. It ends with `finish` or `abandon`, which outlive a cancellation."""

    def __init__(
        self,
        flow: Flow,
        loop: asyncio.AbstractEventLoop,
        claim: Claim | None,
        headers: Headers,
        arrived_at: float,
    ) -> None:
        self.work = Work(flow.store, loop, claim)
        written_at = rules.written_at(rules.header(headers, "written-at"), arrived_at)
        self.request = CurrentRequest(self.work, written_at)
        self.is_overruled = False  # whether another answer took the place of the handler's
        self._flow = flow
        self._claim = claim
        self._is_ending = False
        self._renewing = loop.create_task(self._renew(claim)) if claim else None

    def end_if_idle(self) -> bool:
        """True if there is nothing to commit or undo. Any thread may call it."""
        if self._claim is None and not self.work.is_used:
            self._is_ending = self.work.is_over = True
            return True
        return False

    async def finish(self, answer: Answer) -> Answer:
        """Commit or roll back, as `answer` demands, and give what the client is to be told."""
        if self.end_if_idle():
            return answer
        self._is_ending = True
        return await asyncio.shield(self._finish(answer))

    async def abandon(self, error: BaseException | None = None) -> Answer | None:
        """Roll back and free the key. Gives an answer if `error` is the store's own failure."""
        if self._is_ending or self.end_if_idle():
            return None
        self._is_ending = True
        await asyncio.shield(self._undo())
        is_the_stores = error is not None and error is self.work.failure
        return self._unavailable(error) if is_the_stores else None

    async def _finish(self, answer: Answer) -> Answer:
        settings = self._flow.settings
        try:
            await self.work.end()
            has_work = self.work.is_used or self.work.subject is not None
            if self.work.failure is not None:
                instead = self._unavailable(self.work.failure)
            elif self._claim and len(answer.body) > settings.max_answer_bytes:
                logger.error(
                    "An answer has over %s bytes, so its request was rolled back. Raise "
                    "max_answer_bytes, or answer with a link.",
                    f"{settings.max_answer_bytes:,}",
                )
                instead = self._overrule(rules.ANSWER_TOO_LARGE)
            elif not rules.is_kept(answer.status, has_work=has_work, store_if=settings.store_if):
                instead = rules.unmarked(answer) if self._claim else answer
            else:
                await self._commit(answer)
                return await self._committed(answer)
        except rules.ClaimLost:
            instead = self._overrule(rules.IN_PROGRESS)
        except _PASSING as error:
            return await self._after_failed_commit(answer, error)
        except (StoreError, HandlerError) as error:
            logger.error("A request was rolled back and is answered 500. %s", error)
            instead = self._overrule(rules.NOT_COMMITTED)
        except BaseException:
            await self._undo()
            raise
        await self._undo()
        return instead

    async def _after_failed_commit(self, answer: Answer, error: StoreError) -> Answer:
        left = await self._undo()
        if left and self._claim:
            if left.token == self._claim.token:  # so it did commit
                return await self._committed(answer)
            return self._overrule(rules.IN_PROGRESS)
        if self._claim is None and isinstance(error, CommitUnknownError):
            logger.error("A request without an Idempotency-Key is answered 500. %s", error)
            return self._overrule(rules.OUTCOME_UNKNOWN)
        return self._unavailable(error)

    async def _commit(self, answer: Answer) -> None:
        work, store = self.work, self._flow.store
        if work.open_blocks:
            raise HandlerError(
                "The answer was ready while an ORM's `with` block was still open. End the block "
                "inside the handler."
            )
        change: tuple[RecordId, Rule] | None = None
        if self._claim is not None:
            rule = partial(
                rules.complete,
                token=self._claim.token,
                answer=rules.to_store(answer),
                subject=work.subject,
                retention_s=self._flow.settings.retention_s,
            )
            change = self._claim.id, rule
        if work.transaction is None and work.deleted:
            work.transaction = await store.begin()
        if work.transaction is not None:
            await work.transaction.commit(change, work.deleted)
        elif change is not None:
            await store.update(*change)

    async def _committed(self, answer: Answer) -> Answer:
        self._stop_renewing()
        for callback in self.work.after_commit:
            try:
                await asyncio.to_thread(callback)
            except Exception:
                logger.exception("A callback failed after its request had committed.")
        return rules.stored(answer) if self._claim else answer

    async def _undo(self) -> Record | None:
        try:
            await self.work.end()
            if self.work.transaction is not None:
                await self.work.transaction.rollback()
        finally:
            self._stop_renewing()
        return await self._flow.release(self._claim) if self._claim else None

    def _unavailable(self, error: BaseException | None) -> Answer:
        logger.error("A request is answered 503. %s", error)
        return self._overrule(rules.UNAVAILABLE)

    def _overrule(self, answer: Answer) -> Answer:
        self.is_overruled = True
        return answer

    async def _renew(self, claim: Claim) -> None:
        lease_s = self._flow.settings.lease_s
        while True:
            await asyncio.sleep(lease_s / _RENEWALS_PER_LEASE)
            try:
                await self._flow.store.renew(claim.token, lease_s)
            except StoreError as error:
                logger.warning("The claim on an Idempotency-Key was not renewed. %s", error)

    def _stop_renewing(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()
