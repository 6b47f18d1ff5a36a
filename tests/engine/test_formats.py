"""What a newer Outlast wrote is refused or kept, and never misread."""

import json

import pytest

from outlast import Engine, StoreError
from outlast.stores.contract import Batch, Edit
from tests.support.engines import listening, reaches, sql


@pytest.mark.parametrize("work", [True, False])
async def test_a_namespace_of_a_newer_format_is_refused_and_others_open(store, work):
    def raise_the_format(desk):
        desk.notes.put("outlast", "format", "2", None)

    store.open()
    store.commit(Batch("shop", "newer", [Edit(raise_the_format, ["outlast"])]))
    with pytest.raises(StoreError, match=r'"shop" have format 2.*Upgrade Outlast'):
        await Engine(store, namespace="shop", work=work).open()
    assert len(store.batches) == 1
    async with Engine(store, work=work):
        pass


async def test_a_worker_that_outlives_an_upgrade_keeps_the_ties_that_it_does_not_know(url):
    async with Engine(url, workflows=[listening]) as engine:
        run = await engine.start(listening, id="r")
        await reaches(engine, "r", "suspended")
        sql(url, "UPDATE outlast_runs SET ties = ?", '{"generation":3,"later":[1]}')
        await run.signal("go")
        await run.result()
    [(ties,)] = sql(url, "SELECT ties FROM outlast_runs")
    assert json.loads(ties) == {"generation": 3, "later": [1]}
