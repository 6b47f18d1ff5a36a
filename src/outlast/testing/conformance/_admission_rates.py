"""The admission kit's cases on rates."""

from outlast._model.flow import Limit
from outlast.testing.conformance._admission_cases import TICK, AdmissionCases, case
from outlast.testing.conformance._admission_scene import Scene, Worker, expect


class RateCases(AdmissionCases):
    @case
    async def test_a_slot_opens_to_the_microsecond(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="1/100ms")
        scene.go_to(0.000_7)
        await worker.takes("0")
        for number in range(1, 11):
            await worker.waits(str(number))
            scene.go_to(0.000_7 + number / 10 - TICK)
            await worker.reviews()
            scene.go_to(0.000_7 + number / 10)
            await worker.reviews(waking=[str(number)])
            await worker.takes(str(number))

    @case
    async def test_the_window_slides(self, scene: Scene, worker: Worker) -> None:
        scene.limit, other = Limit(rate="3/10s"), scene.worker()
        await worker.takes("a")
        scene.go_to(9)
        await other.takes("b", "c")
        await worker.waits("d", "e", "f", "g")
        scene.go_to(11)
        await other.reviews(waking=["d"])
        await worker.takes("d")
        scene.go_to(18)
        await other.reviews()
        scene.go_to(19)
        await other.reviews(waking=["e", "f"])

    @case
    async def test_a_used_slot_stays_used(self, scene: Scene, worker: Worker) -> None:
        scene.limit, doomed = Limit(rate="2/10s"), scene.worker()
        await worker.takes("a")
        await doomed.takes("b")
        await worker.release("a")
        await worker.review(doomed)
        await worker.waits("c")

    @case
    async def test_a_grant_counts_when_it_is_taken(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="1/10s")
        await worker.takes("a")
        await worker.waits("b", "c")
        scene.go_to(10)
        await worker.reviews(waking=["b"])
        scene.go_to(21)
        await worker.reviews()
        await worker.takes("b")
        scene.go_to(30)
        await worker.reviews()
        scene.go_to(32)
        await worker.reviews(waking=["c"])

    @case
    async def test_an_untaken_offer_uses_no_slot(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="1/hour")
        await worker.takes("a")
        await worker.waits("b", "c", "d")
        scene.go_to(3_601)
        await worker.reviews(waking=["b"])
        await worker.releases("b", waking=["c"])
        scene.go_to(3_700)
        await worker.reviews(waking=["c", "d"])
        await worker.takes("d")

    @case
    async def test_a_repeated_acquire_counts_once(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(concurrency=2, rate="2/10s")
        await worker.takes("a", "a", "b", "b", "a")
        await worker.waits("c")

    @case
    async def test_a_place_that_moves_counts_again(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="2/10s")
        await scene.worker().takes("a")
        await scene.worker().takes("a")
        await worker.waits("a")
        scene.go_to(11)
        await worker.reviews(waking=["a"])

    @case
    async def test_cap_and_rate_hold_together(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(concurrency=1, rate="2/10s")
        await worker.takes("a")
        await worker.waits("b", "c")
        await worker.serves("a", "b")
        await worker.releases("b")
        scene.go_to(11)
        await worker.reviews(waking=["c"])

    @case
    async def test_decisions_tell_the_next_slot(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="2/10s")
        await worker.takes("a")
        scene.go_to(3)
        expect((await worker.acquire("b")).next_at, None, "next_at without waiters")
        decisions = [await worker.waits("c", "d"), await worker.release("a"), await worker.review()]
        expect({each.next_at for each in decisions}, {scene.at(10)}, "next_at")
        scene.go_to(11)
        decisions = [await worker.review(), await worker.acquire("c")]
        expect({each.next_at for each in decisions}, {scene.at(13)}, "The following next_at")
        expect((await worker.release("d")).next_at, None, "next_at once nobody waits")

    @case
    async def test_a_changed_rate_takes_effect(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="2/hour")
        await worker.takes("a")
        await worker.takes("b")
        await worker.waits("c", "d", "e")
        scene.go_to(5)
        scene.limit = Limit(rate="3/hour")
        await worker.reviews(waking=["c"])
        await worker.takes("c")
        scene.limit = Limit(rate="1/10s")
        scene.go_to(14)
        await worker.reviews()
        scene.go_to(16)
        await worker.reviews(waking=["d"])
        scene.limit = Limit(concurrency=10)
        await worker.reviews(waking=["e"])
