"""The admission kit's cases on places: the cap, offers, and workers that come and go."""

from outlast._model.flow import Limit
from outlast.admission.contract import OFFER_S
from outlast.testing.conformance._admission_cases import TICK, AdmissionCases, case
from outlast.testing.conformance._admission_scene import Scene, Worker, expect, woken


class PlaceCases(AdmissionCases):
    @case
    async def test_the_cap_holds_over_all_workers(self, scene: Scene, worker: Worker) -> None:
        scene.limit, other = Limit(concurrency=3), scene.worker()
        await worker.takes("a", "b")
        await other.takes("c")
        await other.waits("d")
        await worker.waits("e")

    @case
    async def test_a_release_frees_one_place(self, scene: Scene, worker: Worker) -> None:
        other = scene.worker()
        await worker.takes("a")
        await other.waits("b", "c")
        await worker.releases("a", waking=["b"])
        await worker.releases("a")
        await worker.releases("unheard of")
        await other.takes("b")
        await other.waits("c")

    @case
    async def test_a_place_set_aside_is_kept(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("a")
        await worker.waits("b")
        await worker.releases("a", waking=["b"])
        await worker.waits("urgent", priority=9)
        await scene.worker().takes("b")

    @case
    async def test_a_lost_run_moves_no_ticket(self, scene: Scene, worker: Worker) -> None:
        former = scene.worker()
        await worker.takes("a", epoch=2)
        await former.waits("b", epoch=1)
        await worker.waits("b", epoch=2)
        await former.waits("a", epoch=1)
        await former.release("b", epoch=1)
        await worker.releases("a", waking=["b"])
        await former.waits("b", epoch=1)
        await former.release("b", epoch=1)
        await worker.waits("c")
        expect(woken(await worker.release("b", epoch=2)), ["c"], "Woken by the release of 'b'")

    @case
    async def test_a_withdrawn_waiter_is_skipped(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("a")
        await worker.waits("b", "c", "d", "e")
        await worker.releases("b")
        await scene.worker().releases("d")
        await worker.serves("a", "c", "e")

    @case
    async def test_a_withdrawn_offer_passes_on(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("a")
        await worker.waits("b", "c")
        await worker.releases("a", waking=["b"])
        await scene.worker().releases("b", waking=["c"])

    @case
    async def test_an_offer_lapses_on_time(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("a")
        await worker.waits("b", "c")
        await worker.releases("a", waking=["b"])
        scene.go_to(OFFER_S - TICK)
        await worker.reviews()
        scene.go_to(OFFER_S)
        await worker.reviews(waking=["b", "c"])
        await worker.takes("c")
        await worker.releases("c")  # it would wake a ticket that had not been forgotten

    @case
    async def test_decisions_tell_the_next_lapse(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(concurrency=2)
        await worker.takes("a", "b")
        expect((await worker.waits("c", "d")).lapses_at, None, "lapses_at without offers")
        decisions = [await worker.release("a")]
        scene.go_to(1)
        decisions += [await worker.release("b"), await worker.acquire("e"), await worker.review()]
        expect({each.lapses_at for each in decisions}, {scene.at(OFFER_S)}, "lapses_at")
        expect((await worker.acquire("c")).lapses_at, scene.at(1 + OFFER_S), "The next lapses_at")
        expect((await worker.acquire("d")).lapses_at, None, "lapses_at once all are taken")

    @case
    async def test_a_gone_worker_loses_its_places(self, scene: Scene, worker: Worker) -> None:
        scene.limit, doomed = Limit(concurrency=3), scene.worker()
        await worker.takes("a")
        await doomed.takes("b", "c")
        await doomed.waits("d", "e", "f")  # their runs go on elsewhere
        await worker.reviews(doomed, waking=["d", "e"])
        await worker.reviews(doomed)
        await worker.releases("a", waking=["f"])

    @case
    async def test_a_worker_that_is_back_keeps_its_places(
        self, scene: Scene, worker: Worker
    ) -> None:
        away = scene.worker()
        await away.takes("a", epoch=1)
        await worker.waits("b")
        before = await worker.review()
        await away.takes("a", epoch=2)
        since = await worker.reviews(away, as_of=before.serial)
        await worker.reviews(away, as_of=since.serial, waking=["b"])

    @case
    async def test_a_living_worker_keeps_its_places(self, scene: Scene, worker: Worker) -> None:
        await scene.worker().takes("a")
        await worker.waits("b")
        scene.clock.advance("30 days")
        await worker.reviews()
        await worker.waits("b")

    @case
    async def test_a_review_names_the_holders(self, scene: Scene, worker: Worker) -> None:
        scene.limit, other = Limit(concurrency=2), scene.worker()
        await worker.takes("a")
        await other.takes("b")
        await scene.worker().waits("c")
        expect(set((await worker.review()).holders), {worker.id, other.id}, "The holders")
        await other.release("b")
        expect(set((await other.review()).holders), {worker.id}, "The holders after a release")

    @case
    async def test_a_place_moves_with_its_run(self, scene: Scene, worker: Worker) -> None:
        former = scene.worker()
        await former.takes("a")
        await worker.waits("b")
        await worker.takes("a")
        await former.releases("a")
        await worker.reviews(former)
        await worker.releases("a", waking=["b"])

    @case
    async def test_a_changed_cap_takes_effect(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("a")
        await worker.waits("b", "c", "d")
        scene.limit = Limit(concurrency=3)
        await worker.reviews(waking=["b", "c"])
        await worker.takes("b")
        scene.limit = Limit(concurrency=1)
        await worker.waits("c")
        await worker.releases("a")
        await worker.serves("b", "c", "d")

    @case
    async def test_a_lost_wake_is_healed(self, scene: Scene, worker: Worker) -> None:
        worker.repeats_edits = True
        await worker.takes("a")
        await worker.waits("b")
        await worker.release("a")
        await worker.release("a")  # the first answer never came
        worker.repeats_edits = False
        scene.go_to(OFFER_S)
        expect(woken(await worker.review()), ["b"], "Woken by the lapse")
        await worker.takes("b")
