"""`AdmissionConformance`, and its cases on separation, text, crowds and cost."""

import asyncio
from itertools import cycle

from outlast._model.flow import Limit
from outlast.testing.conformance._admission_cases import case
from outlast.testing.conformance._admission_order import OrderCases
from outlast.testing.conformance._admission_places import PlaceCases
from outlast.testing.conformance._admission_rates import RateCases
from outlast.testing.conformance._admission_scene import Scene, Worker, expect, together, woken

_ODD_KEYS = (
    *("a", "A", "a ", "a/", "a/b", "a:b", "%", "_", "*", "{a}", "'\"\\", "\0\n", "\ud800"),
    *("\u00e9", "e\u0301", "\U0010ffff" * 255, "k" * 254 + "1", "k" * 254 + "2"),
)


class AdmissionConformance(PlaceCases, RateCases, OrderCases):
    """What every admission backend must do. Subclass it as `Test...`, with `new_admission`."""

    @case
    async def test_names_and_namespaces_are_apart(self, scene: Scene, worker: Worker) -> None:
        for name in ("x", "X", "x/y", "x:y", "%", "\U0001f40d" * 299 + "1", "\U0001f40d" * 300):
            scene.name = name
            await worker.takes(f"first of {len(name)} {name[-3:]}")
        scene.name = "y"
        for suffix in ("", "/x", ":x"):
            await scene.worker(scene.namespace + suffix).takes(f"first of {suffix}")

    @case
    async def test_any_text_comes_back_unchanged(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("holder")
        tickets = [
            scene.ticket(f"{number} {key}"[:100], run_id=key, fairness_key=key, priority=-7)
            for number, key in enumerate(_ODD_KEYS)
        ]
        for ticket in tickets:
            await worker.acquire(ticket)
        previous = "holder"
        for ticket in tickets:
            expect(list((await worker.release(previous)).wake), [ticket], "The woken ticket")
            await worker.acquire(ticket)
            previous = ticket.id

    @case
    async def test_similar_keys_are_apart(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("holder")
        await worker.waits("first", "second", fairness_key=_ODD_KEYS[0])
        others = [f"key {number}" for number in range(1, len(_ODD_KEYS))]
        for ticket_id, key in zip(others, _ODD_KEYS[1:], strict=True):
            await worker.waits(ticket_id, fairness_key=key)
        await worker.waits("last", fairness_key="another")
        await worker.serves("holder", "first", *others, "last", "second")

    @case
    async def test_a_race_has_exact_winners(self, scene: Scene, worker: Worker) -> None:
        workers = [worker, *(scene.worker() for _ in range(4))]
        for limit in (Limit(concurrency=3), Limit(rate="3/s")):
            scene.name, scene.limit = repr(limit), limit
            calls = [each.acquire(str(n)) for n, each in zip(range(25), cycle(workers))]
            decisions = await together(calls)
            expect(sum(each.granted for each in decisions), 3, f"Grants to 25 under {limit}")

    @case
    async def test_a_crowd_gets_through(self, scene: Scene, worker: Worker) -> None:
        scene.limit = Limit(concurrency=3)
        workers = [worker, *(scene.worker() for _ in range(3))]
        passed: set[str] = set()
        inside: set[str] = set()

        async def pass_through(worker: Worker, ticket_id: str) -> list[str]:
            """Returns the tickets that must ask again."""
            decision = await worker.acquire(ticket_id, fairness_key=ticket_id[-1])
            if not decision.granted:
                return woken(decision)
            inside.add(ticket_id)
            await asyncio.sleep(0)
            expect(len(inside) <= 3, True, f"Whether {sorted(inside)} fit in 3 places")
            inside.remove(ticket_id)
            expect(ticket_id in passed, False, f"Whether {ticket_id!r} went twice")
            passed.add(ticket_id)
            return woken(decision, await worker.release(ticket_id))

        asking = everyone = [str(number) for number in range(40)]
        for _ in everyone:
            calls = [pass_through(*pair) for pair in zip(cycle(workers), asking)]
            asking = [ticket_id for some in await together(calls) for ticket_id in some]
        expect(set(everyone) - passed, set(), "Tickets that were never woken")

    @case
    async def test_a_long_line_is_woken_in_full(self, scene: Scene, worker: Worker) -> None:
        await worker.takes("holder")
        line = [f"{number:03}" for number in range(130)]
        await together([worker.waits(each, fairness_key=each[-1]) for each in line])
        scene.limit = Limit(concurrency=1_000)
        decisions = [await worker.review()]
        while decisions[-1].wake and decisions[-1].next_at == scene.clock.now():
            decisions.append(await worker.review())
        expect(woken(*decisions), line, "Woken by reviews, for as long as next_at is now")

    @case
    async def test_an_idle_review_commits_nothing(self, scene: Scene, worker: Worker) -> None:
        scene.limit, reviewer = Limit(concurrency=3, rate="2/minute"), scene.worker()
        await reviewer.review()
        await worker.takes("a", "b")
        await worker.waits("c")
        for second in range(5):
            scene.go_to(second)
            await reviewer.review()
        expect(reviewer.edits, 0, "Edits of the store")

    @case
    async def test_it_works_again_after_closing(self, scene: Scene, worker: Worker) -> None:
        other = scene.worker()
        await other.takes("a")
        await worker.review()
        await worker.admission.close()
        await worker.admission.close()
        await worker.waits("b")
        await other.releases("a", waking=["b"])
