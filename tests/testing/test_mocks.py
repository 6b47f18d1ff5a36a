"""Fakes from unittest.mock, which have no name or annotations of their own."""

from unittest.mock import AsyncMock, MagicMock, Mock, create_autospec, patch

import pytest
from pydantic import BaseModel

from outlast import NonDeterminismError, workflow
from outlast.testing import assert_replayable, assert_steps_ran, capture_history


class Receipt(BaseModel):
    id: str


class Gateway:
    def charge(self, cents: int) -> "Receipt":
        return Receipt(id="real")

    async def notify(self, text: str) -> None:
        pass


@workflow
class Pay:
    def __init__(self, gateway):
        self.gateway = gateway

    async def run(self, ctx, cents: int) -> str:
        receipt = await ctx.step(self.gateway.charge, cents, attempts=2)
        await ctx.step(self.gateway.notify, receipt.id)
        return receipt.id


def reserve(cents: int) -> None:
    raise NotImplementedError


def charge(cents: int) -> Receipt:
    raise NotImplementedError


@workflow
async def checkout(ctx, cents: int) -> str:
    await ctx.step(reserve, cents)
    receipt = await ctx.step(charge, cents, attempts=2)
    await ctx.remote_step("label", receipt.id)
    return receipt.id


WITH_SPEC = [
    pytest.param(lambda: Mock(spec=Gateway), id="spec"),
    pytest.param(lambda: AsyncMock(spec=Gateway), id="async spec"),
    pytest.param(lambda: create_autospec(Gateway, instance=True), id="autospec"),
]


@pytest.fixture
def t(outlast_engine):
    return outlast_engine


@pytest.mark.parametrize("make", [Mock, MagicMock, AsyncMock, *WITH_SPEC])
async def test_mocks_methods_are_steps_under_their_own_names(t, make):
    gateway = make()
    gateway.charge.return_value = Receipt(id="r1")
    t.engine.register(Pay, factory=lambda cls: cls(gateway))

    assert (await t.run(Pay, 10, id="p1")).output == "r1"
    await assert_steps_ran(t.store, "p1", ["charge", "notify"])
    gateway.charge.assert_called_once_with(10)
    gateway.notify.assert_called_once_with("r1")


@pytest.mark.parametrize("make", WITH_SPEC)
async def test_spec_gives_the_type_of_a_side_effect(t, make):
    gateway = make()
    gateway.charge.side_effect = [ConnectionError(), Receipt(id="r2")]
    t.engine.register(Pay, factory=lambda cls: cls(gateway))
    assert (await t.run(Pay, 10)).output == "r2"


@pytest.mark.parametrize("make", WITH_SPEC)
async def test_history_of_the_real_thing_replays_with_a_mock(t, make):
    t.engine.register(Pay, factory=lambda cls: cls(Gateway()))
    await t.run(Pay, 10, id="p1")
    history, gateway = await capture_history(t.engine, "p1"), make()

    await assert_replayable(Pay, history, factory=lambda cls: cls(gateway))
    assert gateway.mock_calls == []

    class Dearer(Pay):
        async def run(self, ctx, cents: int) -> str:
            return await super().run(ctx, cents + 1)

    with pytest.raises(NonDeterminismError, match=r"charge\(cents=11\)"):
        await assert_replayable(Dearer, history, name="Pay", factory=lambda cls: cls(gateway))


@pytest.mark.parametrize("make", [Mock, MagicMock, AsyncMock])
async def test_mock_with_no_result_stands_in_for_a_step_or_a_handler(t, make):
    t.stub(reserve, make())
    t.stub(charge, make(return_value=Receipt(id="r1")))
    t.transport.handle("label", label := make())

    assert (await t.run(checkout, 10)).output == "r1"
    label.assert_called_once_with("r1")


async def test_mock_that_was_dressed_up_as_a_result_is_refused_and_not_lost(t):
    gateway = Mock()
    gateway.charge.return_value.id = "r1"
    t.engine.register(Pay, factory=lambda cls: cls(gateway))
    assert (
        'step "charge" cannot be stored: it is of type Mock' in (await t.run(Pay, 1)).error.message
    )


@pytest.mark.parametrize(
    "options",
    [
        {"return_value": Receipt(id="r1")},
        {"autospec": True, "side_effect": [ConnectionError(), Receipt(id="r1")]},
    ],
)
async def test_patched_function_is_the_step_that_it_replaces(t, options):
    t.transport.handle("label", lambda text: None)
    with patch(f"{__name__}.reserve"), patch(f"{__name__}.charge", **options):
        assert (await t.run(checkout, 10, id="o1")).output == "r1"
    await assert_steps_ran(t.store, "o1", ["reserve", "charge", "label"])
