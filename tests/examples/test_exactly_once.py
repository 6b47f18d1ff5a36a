"""A workflow and a server, joined by the step's idempotency key."""

from contextlib import closing

import httpx
import pytest

from examples.exactly_once import Order, Shop, charges_of, open_bank, pay
from outlast.testing import SimulatedNetwork, SimulationFailure, crash_everywhere
from tests.support.examples import run_example


@pytest.fixture(autouse=True)
def _own_network(monkeypatch):
    monkeypatch.setattr(Shop, "network", None)


def paying_over(network_to):
    async def scenario(t):
        with closing(await open_bank("memory://")) as bank:
            Shop.network = network_to(bank)
            result = await t.run(pay, Order(id="o1", total=900))
            assert await charges_of(bank, "o1") == [900]
            assert result.output == 1

    return scenario


def test_wherever_the_worker_dies_there_is_one_charge():
    report = crash_everywhere(paying_over(httpx.ASGITransport), pay)
    assert "after step charge(order) ran and before it was recorded" in report.moments


def test_so_too_if_the_network_loses_an_answer_and_doubles_a_request():
    def bad_network(bank):
        network = SimulatedNetwork(bank)
        network.plan("answer_lost", "doubled")
        return network

    report = crash_everywhere(paying_over(bad_network), pay)
    assert any("attempt 2" in moment for moment in report.moments)


def test_without_the_key_there_are_two():
    class DropsTheKey(httpx.ASGITransport):
        async def handle_async_request(self, request):
            del request.headers["Idempotency-Key"]
            return await super().handle_async_request(request)

    with pytest.raises(SimulationFailure, match=r"ran again[\s\S]*\[900, 900\]"):
        crash_everywhere(paying_over(DropsTheKey), pay)


def test_the_program_sends_twice_and_pays_once(tmp_path):
    books = "paid with charge 1; the bank's books show [900]\n"
    first, second = (run_example("exactly_once.py", "o1", "900", cwd=tmp_path) for _ in "12")
    assert first == f"requests: answer_lost, delivered\n{books}"
    assert second == f"requests: none, since the order was paid before\n{books}"
