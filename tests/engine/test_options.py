"""What an engine tells of its options, and the engines that are made from it."""

from outlast import Engine, Run, SyncEngine, SyncRun
from tests.support.engines import doubling


def test_printing_the_options_shows_no_password():
    url = "postgresql://shop:s3cr3t@127.0.0.1/shop"
    options = Engine(url, max_runs=7).options
    assert "s3cr3t" not in f"{options} {options!r}"
    assert "'max_runs': 7" in str(options)
    assert options["url"] == url


def test_another_engine_gets_the_runs_that_an_iterator_gave():
    engine = Engine("memory://", only_runs=iter(["a", "b"]))
    assert engine.with_options().options["only_runs"] == ("a", "b")


def test_the_blocking_twins_have_every_member():
    def members(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert members(SyncEngine("memory://")) == members(Engine("memory://"))
    assert members(SyncRun) == members(Run)


def test_a_blocking_engine_makes_another_that_serves_the_same():
    with SyncEngine("memory://", workflows=[doubling]).with_options(namespace="other") as engine:
        assert engine.run("doubling", 2) == 4
        assert (engine.workflows, engine.options["namespace"]) == ([("doubling", "1")], "other")
