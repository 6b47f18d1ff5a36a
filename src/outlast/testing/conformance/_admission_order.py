"""The admission kit's cases on who goes next."""

from outlast._model.flow import Limit
from outlast.testing.conformance._admission_cases import AdmissionCases, case
from outlast.testing.conformance._admission_scene import Scene, Worker, expect, woken


class OrderCases(AdmissionCases):
    @case
    async def test_priority_comes_first(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("holder", fairness_key="busy")
        await worker.waits("-3", priority=-3, fairness_key="new")
        await worker.waits("0", fairness_key="new")
        for priority in (9, 1_000, 10, -20):
            await worker.waits(str(priority), priority=priority, fairness_key="busy")
        await worker.serves("holder", "1000", "10", "9", "0", "-3", "-20")

    @case
    async def test_fairness_keys_take_turns(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("a0", fairness_key="a")
        await worker.waits("a1", "a2", "a3", fairness_key="a")
        await worker.waits("b1", "b2", fairness_key="b")
        await worker.waits("c1", fairness_key="c")
        await worker.serves("a0", "b1", "c1", "a1", "b2", "a2", "a3")

    @case
    async def test_keys_take_turns_within_a_call(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="4/s")
        await worker.takes("1", "2", "3", "4")
        await worker.waits("a1", "a2", "a3", "a4", fairness_key="a")
        await worker.waits("b1", "b2", "b3", fairness_key="b")
        scene.go_to(2)
        await worker.reviews(waking=["a1", "b1", "a2", "b2"])

    @case
    async def test_an_idle_key_is_remembered(self, scene: Scene, worker: Worker) -> None:
        for key in "abca":
            await worker.takes("passing", fairness_key=key)
            await worker.release("passing")
        await worker.takes("holder")
        for key in "acdb":
            await worker.waits(key, fairness_key=key)
        await worker.serves("holder", "d", "b", "c", "a")

    @case
    async def test_arrival_breaks_ties(self, scene: Scene, worker: Worker) -> None:
        scene.go_to(100)
        await worker.takes("holder")
        await worker.waits("z", "a", "m")
        await scene.worker().waits("early", since=scene.at(99.999_999))
        await worker.serves("holder", "early", "z", "a", "m")

    @case
    async def test_asking_again_keeps_the_turn(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("holder")
        await worker.waits("a", "b", "a")
        await scene.worker().waits("a")
        await worker.serves("holder", "a", "b")
        await worker.releases("b")

    @case
    async def test_a_newcomer_overtakes_nobody(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(rate="1/s")
        await worker.takes("a")
        await worker.waits("b")
        scene.go_to(2)
        decisions = [await scene.worker().waits("newcomer"), await worker.review()]
        expect(woken(*decisions), ["b"], "Woken once the slot has opened")
