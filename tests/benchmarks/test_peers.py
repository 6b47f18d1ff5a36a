"""The peer comparison's checks, ratios and chart, on made-up engines and figures."""

from contextlib import asynccontextmanager
from xml.etree import ElementTree

import pytest

from benchmarks import workloads
from benchmarks.chart import chart
from benchmarks.comparing import compare
from benchmarks.lineup import BARE, ENGINES, STORES, WORKLOADS
from benchmarks.processes import CannotRunError, Installed
from benchmarks.report import report
from benchmarks.results import Figure, Results
from benchmarks.workloads import Opened, Trial, WrongResultError, add_one

SVG = "{http://www.w3.org/2000/svg}"


def in_order(name, steps):
    return [add_one(name, count) for count in range(steps)][-1]


def with_a_wrong_output(name, steps):
    return in_order(name, steps) + 1


def with_a_repeated_step(name, steps):
    add_one(name, 0)
    return in_order(name, steps)


def with_no_step(name, steps):
    return steps


def with_a_step_of_another_run(name, steps):
    add_one("another", 0)
    return in_order(name, steps)


def trial_of(run_chain):
    async def run_chains(names, steps=1):
        return [run_chain(name, steps) for name in names]

    async def output_of(name):
        return run_chain(name, 3)

    @asynccontextmanager
    async def adapter(url, workload):
        yield Opened(run_chains, run_fan=run_chains, output_of=output_of)

    return Trial(adapter, url="")


@pytest.mark.parametrize("workload", ["many", "chain", "fan", "latency", "testcase"])
@pytest.mark.parametrize(
    "faulty", [with_a_wrong_output, with_a_repeated_step, with_no_step, with_a_step_of_another_run]
)
async def test_a_faulty_engine_gets_no_figure(workload, faulty):
    measure = getattr(workloads, workload)
    assert await measure(trial_of(in_order)) > 0
    with pytest.raises(WrongResultError):
        await measure(trial_of(faulty))


async def test_recovery_must_go_on_from_the_cut_off_step_to_the_right_output():
    def from_the_cut(name, steps):
        return add_one(name, add_one(name, 1))

    await workloads.take_over(trial_of(from_the_cut))
    with pytest.raises(WrongResultError, match="did not each run once"):
        await workloads.take_over(trial_of(in_order))
    with pytest.raises(WrongResultError, match="outputs"):
        await workloads.take_over(trial_of(lambda *given: from_the_cut(*given) + 1))


def results_of(rounds):
    results = Results([*STORES], [*WORKLOADS], [*ENGINES], rounds=3)
    for (store, workload, engine), values in rounds.items():
        results.figures += [Figure(store, workload, engine, *each) for each in enumerate(values, 1)]
    return results


RESULTS = results_of(
    {
        ("sqlite", "many", "outlast"): [1_400, 1_500, 9_000],
        ("sqlite", "many", "outlast-sync"): [1_200, 1_200, 1_200],
        ("sqlite", "many", "dbos"): [50, 50, 500],
        ("sqlite", "many", "langgraph"): [90, 100, 110],
        ("postgres", "many", "outlast"): [1_599, 1_599, 1_599],
        ("postgres", "many", "dbos"): [200, 200, 200],
        ("own", "many", "temporal"): [30, 30, 30],
        ("sqlite", "latency", "outlast"): [1, 1, 1],
        ("sqlite", "latency", "dbos"): [4, 4, 4],
        ("sqlite", "latency", "langgraph"): [8, 8, 8],
        ("postgres", "latency", "outlast"): [3, 3, 3],
        ("postgres", "latency", "dbos"): [9, 9, 9],
        ("postgres", "latency", "absurd"): [7, 7, 7],
        ("own", "latency", "temporal"): [6],
        ("sqlite", "chain", "outlast"): [600, 900, 2_400],
        ("sqlite", "chain", BARE): [1_000, 3_000, 4_000],
    }
)


@pytest.mark.parametrize(
    "row",
    [
        "| `many` | runs/s | 1,500 (1,400 to 9,000), **15.0x** |",
        "| SQLite | `many` | 15 times | 15.0x | LangGraph | met |",
        "| SQLite | `latency` | a third of the time | 4.0x | DBOS | met |",
        "| SQLite | `chain` | half the bare commit rate | 0.60x | bare commits | met |",
        "| PostgreSQL | `many` | 8 times | 7.9x | DBOS | **missed**, without Absurd |",
        "| PostgreSQL | `latency` | half the time | 2.0x | Temporal (own store) | met |",
        "| PostgreSQL | `fan` | 8 times |  |  | not measured |",
        "| 6, 1 round | Temporal (own store) |",
        "| `fan` | children/s | missing | missing | missing | missing | none | missing |",
    ],
)
def test_ratios_are_to_the_fastest_peer_on_the_store(row):
    assert row in report(RESULTS)


def test_saved_rounds_give_the_same_report(tmp_path):
    RESULTS.save(tmp_path / "rounds.json")
    assert report(Results.load(tmp_path / "rounds.json")) == report(RESULTS)


def test_a_peer_that_cannot_be_installed_or_run_is_named_and_the_others_go_on(tmp_path):
    def install(entrant):
        if entrant.title == "DBOS":
            raise CannotRunError("no wheel for this machine")
        python = tmp_path / entrant.title
        outcome = "echo 0.25" if entrant.title == "Temporal" else "echo 'it broke' >&2; exit 1"
        python.write_text(f'#!/bin/sh\ncase "$2" in *metadata*) echo {{}};; *) {outcome};; esac\n')
        python.chmod(0o700)
        return Installed(str(python))

    results = Results(["sqlite"], ["import"], ["dbos", "langgraph", "temporal"], rounds=2)
    list(compare(results, tmp_path, install))

    text = report(results)
    assert "| `import` | ms | missing | missing | 250 (250 to 250) |" in text
    assert "- DBOS: no wheel for this machine" in text
    assert text.count("- LangGraph, `import`: it broke") == 1


def test_the_charts_bars_are_in_proportion():
    drawing = ElementTree.fromstring(chart(RESULTS))

    def lengths(panel):
        bars = drawing.findall(f"{SVG}g[@id='{panel}']/{SVG}rect")
        ours = float(bars[0].get("width"))
        return {bar.get("class"): float(bar.get("width")) / ours for bar in bars}

    assert lengths("sqlite-many") == pytest.approx(
        {"outlast": 1, "dbos": 1 / 30, "langgraph": 1 / 15, "temporal": 1 / 50}, rel=0.01
    )
    assert lengths("postgres-latency") == pytest.approx(
        {"outlast": 1, "dbos": 3, "absurd": 7 / 3, "temporal": 2}, rel=0.01
    )
    assert "1,500 (15.0x)" in [text.text for text in drawing.iter(f"{SVG}text")]
