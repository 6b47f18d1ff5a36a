"""`IdempotencyStoreConformance` and its cases."""

import asyncio
import time
from dataclasses import replace

from outlast.idempotency import Answer, rules
from outlast.idempotency.contract import PURGED_PER_CLAIM, IdempotencyStore, Record, RecordId
from outlast.testing.conformance._expecting import expect
from outlast.testing.conformance._idempotency.scene import (
    ID,
    LEASE_S,
    RETENTION_S,
    Hooks,
    Scene,
    case,
    completing,
    expect_error,
    putting,
    together,
)

_DONE = Record("completed", "f", "t", 1.5, LEASE_S, 4_000_000_000.0, None, Answer(204))
_ODD_NAMES = (
    "a",
    "A",
    "a ",
    "a:b",
    "b:a",
    "%",
    "_",
    "'\"\\",
    "$1",
    "@",
    "k" * 254 + "1",
    "k" * 255,
)
_ODD_OWNERS = ("\u00e9", "e\u0301", "\U0001f40d" * 255)


class IdempotencyStoreConformance(Hooks):
    """What every idempotency store must do. Subclass it as `Test...`, with `new_store`."""

    @case
    async def test_the_time_comes_from_the_clock(self, scene: Scene) -> None:
        scene.clock.advance(0.25)
        expect(await scene.store.read(ID), (None, scene.clock.now()), "A read of a new key")
        seen = await scene.store.update(ID, lambda _, now: replace(_DONE, renewed_at=now))
        expect(seen, (replace(_DONE, renewed_at=scene.clock.now()), scene.clock.now()), "An update")

    @case
    async def test_a_record_comes_back_unchanged(self, scene: Scene) -> None:
        headers = (("link", "a"), ("X-Odd", "\xff'\"\\ $1 @"), ("link", "b"), ("empty", ""))
        for answer in (Answer(201, headers, bytes(range(256)) * 300), Answer(204), None):
            record = replace(_DONE, renewed_at=0.1 + 0.2, subject="'\U0001f40d", answer=answer)
            await scene.store.update(ID, putting(record))
            expect(await scene.record(), record, "The record")

    @case
    async def test_owners_and_keys_are_apart(self, scene: Scene) -> None:
        ids = [RecordId(owner, "a") for owner in (*_ODD_NAMES, *_ODD_OWNERS)]
        ids += [RecordId("a", key) for key in (*_ODD_NAMES[1:], "b:a:a")]
        for number, id in enumerate(ids):
            await scene.store.update(id, putting(replace(_DONE, token=str(number))))
        for number, id in enumerate(ids):
            expect(await scene.record(id), replace(_DONE, token=str(number)), f"The record of {id}")

    @case
    async def test_a_rule_can_remove_a_record(self, scene: Scene) -> None:
        await scene.claim("first")
        await scene.store.update(ID, putting(None))
        expect(await scene.record(), None, "The record")

    @case
    async def test_a_completed_key_is_replayed(self, scene: Scene) -> None:
        await scene.post(scene.store)
        scene.store.close()
        scene.clock.advance(RETENTION_S - 1)
        for store in (scene.other, scene.store):
            expect(await scene.post(store), rules.replayed(Answer(201, body=b"made")), "A copy")
        expect(await scene.effects(), [1], "The effects")

    @case
    async def test_racing_updates_lose_nothing(self, scene: Scene) -> None:
        await _count_to_twenty(scene, scene.store, scene.store)

    @case
    async def test_two_handles_exclude_each_other(self, scene: Scene) -> None:
        await _count_to_twenty(scene, scene.store, scene.other)

    @case
    async def test_thirty_copies_make_one_effect(self, scene: Scene) -> None:
        answers = await together(scene.post(store) for store in [scene.store, scene.other] * 15)
        firsts = [each for each in answers if ("idempotent-stored", "true") in each.headers]
        expect(len(firsts), 1, "First answers")
        expect({each.status for each in answers} - {201, 409}, set(), "Other statuses")
        expect(await scene.effects(), [1], "The effects")

    @case
    async def test_a_holder_that_was_taken_over_cannot_commit(self, scene: Scene) -> None:
        await scene.claim("old")
        scene.clock.advance(LEASE_S + 1)
        expect(await scene.claim("new"), True, "Whether a stale claim was taken over")
        late = (await scene.begin(effect=1)).commit((ID, completing("old")))
        await expect_error(late, rules.ClaimLost, "The old holder's commit")
        await (await scene.begin(effect=2)).commit((ID, completing("new")))
        expect(await scene.effects(), [2], "The effects")

    @case
    async def test_a_rollback_keeps_nothing(self, scene: Scene) -> None:
        await (await scene.begin(effect=1)).rollback()
        expect(await scene.effects(), [], "The effects")

    @case
    async def test_a_handler_cannot_end_its_transaction(self, scene: Scene) -> None:
        transaction = await scene.begin(effect=1)
        for number, way in enumerate(self.ways_to_end(), 1):
            await expect_error(transaction.run(way), Exception, f"Way {number} to end it")
        await transaction.commit()
        expect(await scene.effects(), [1], "The effects")

    @case
    async def test_a_connection_is_of_no_use_after_its_transaction(self, scene: Scene) -> None:
        first = await scene.begin(effect=1)
        kept = first.connection
        await first.commit()
        second = await scene.begin()
        late = second.run(lambda _: self.add_effect(kept, 2))
        await expect_error(late, Exception, "A write on the old connection")
        await second.commit()
        expect(await scene.effects(), [1], "The effects")

    @case
    async def test_a_cancelled_begin_leaves_nothing_open(self, scene: Scene) -> None:
        for turns in range(4):
            first = await scene.begin()
            waiting = asyncio.create_task(scene.store.begin())
            await asyncio.sleep(0)
            await first.rollback()
            for _ in range(turns):
                await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
            if not waiting.cancelled():
                await waiting.result().rollback()
        expect((await scene.post(scene.store)).status, 201, "The status of the next request")

    @case
    async def test_a_renewal_keeps_its_own_claim_fresh(self, scene: Scene) -> None:
        neighbour = RecordId("bob", "k")
        await scene.claim("held")
        await scene.claim("dropped", neighbour)
        for _ in range(3):
            scene.clock.advance(LEASE_S - 1)
            await scene.other.renew("held", LEASE_S)
        expect(await scene.claim("rival"), False, "Whether a renewed claim was taken over")
        expect(await scene.claim("heir", neighbour), True, "Whether a stale claim was taken over")
        scene.clock.advance(LEASE_S + 1)
        expect(await scene.claim("rival"), True, "Whether it was taken over once renewals ended")

    @case
    async def test_reads_and_renewals_pass_an_open_transaction(self, scene: Scene) -> None:
        await scene.claim("held")
        transaction = await scene.begin(effect=1)
        scene.clock.advance(5)
        await scene.store.renew("held", LEASE_S)
        for store in (scene.store, scene.other):
            record, now = await store.read(ID)
            expect(record and record.renewed_at, now, "The time of the renewal")
        await transaction.commit((ID, completing("held")))

    @case
    async def test_a_tombstone_shares_the_commit_and_erases_the_answer(self, scene: Scene) -> None:
        ids = [RecordId("ann", key) for key in "abc"]
        for id, subject in zip(ids, ("notes/1", "notes/1", "notes/10"), strict=True):
            await scene.store.update(id, putting(replace(_DONE, subject=subject)))
        failing = (await scene.begin()).commit((ID, completing("unclaimed")), ["notes/1"])
        await expect_error(failing, rules.ClaimLost, "A commit without a claim")
        expect(await scene.state(ids[0]), "completed", "The state after a failed commit")
        await scene.claim("again")
        await (await scene.begin()).commit((ID, completing("again", "notes/1")), ["notes/1", "x"])
        states = [await scene.state(id) for id in (*ids, ID)]
        expect(states, ["deleted", "deleted", "completed", "completed"], "The states")
        expect(await scene.record(ids[0]), replace(_DONE, state="deleted", answer=None), "A tomb")

    @case
    async def test_a_purge_is_bounded_and_spares_the_living(self, scene: Scene) -> None:
        await _expire(scene, 5)
        await scene.store.update(ID, putting(_DONE))
        expect([await scene.store.purge(3) for _ in range(3)], [3, 2, 0], "Records purged")
        expect(await scene.record(), _DONE, "The record that has not expired")

    @case
    async def test_a_claim_purges_a_few_expired_records(self, scene: Scene) -> None:
        ids = await _expire(scene, PURGED_PER_CLAIM + 2)
        await scene.claim("new")
        expect(sum([await scene.record(id) is not None for id in ids]), 2, "Expired records left")

    @case
    async def test_a_connection_closed_from_outside_is_reopened(self, scene: Scene) -> None:
        for key in "ab":
            expect((await scene.post(scene.store, key)).status, 201, f"The status of {key!r}")
            await scene.store.renew(key, LEASE_S)
            self.cut_connections(scene.store)
        expect(await scene.effects(), [1, 1], "The effects")


async def _count_to_twenty(scene: Scene, *stores: IdempotencyStore) -> None:
    def count(record: Record | None, _now: float) -> Record:
        if record is None:
            time.sleep(0.02)  # so that rivals do meet while there is no row to lock
        return replace(_DONE, token=str(int(record.token) + 1 if record else 1))

    await together(store.update(ID, count) for store in stores * 10)
    expect(await scene.record(), replace(_DONE, token="20"), "The record after 20 increments")


async def _expire(scene: Scene, count: int) -> list[RecordId]:
    ids = [RecordId("old", str(number)) for number in range(count)]
    for id in ids:
        await scene.store.update(id, putting(replace(_DONE, expires_at=scene.clock.now() + 1)))
    scene.clock.advance(2)
    return ids
