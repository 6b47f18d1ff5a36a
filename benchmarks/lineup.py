"""What is compared: the stores, the workloads, the engines and the targets. Plain data."""

from dataclasses import dataclass

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
OWN_STORE = "own"  # Temporal's
NO_STORE = "none"  # for `import`
BARE = "bare"  # stands for an engine in the rounds of the bare commit rate


@dataclass(frozen=True)
class Workload:
    work: str
    unit: str
    more_is_better: bool = False


WORKLOADS = {
    "many": Workload("500 runs of 3 steps, started together", "runs/s", more_is_better=True),
    "chain": Workload("one run of 1,000 steps in a row", "steps/s", more_is_better=True),
    "fan": Workload("one run with 200 one-step children", "children/s", more_is_better=True),
    "latency": Workload("start to result of a one-step run", "ms"),
    "recovery": Workload("after SIGKILL, from a new process's launch to the cut-off step", "s"),
    "sleepers": Workload("memory for each of 2,000 runs in a day's sleep", "KiB"),
    "testcase": Workload("a new engine, one run of 3 steps, and tear-down", "ms"),
    "import": Workload("importing what a first workflow needs", "ms"),
}
SPEEDS = ("many", "fan", "chain", "latency")


@dataclass(frozen=True)
class Entrant:
    title: str
    adapter: str  # as module:name
    stores: tuple[str, ...]
    workloads: tuple[str, ...] = tuple(WORKLOADS)
    imports: str = ""  # the statement that `import` times
    requirements: tuple[str, ...] = ()  # a peer's; peers.txt pins them
    libraries: tuple[str, ...] = ()  # others whose versions the report gives
    waits_out_a_claim: bool = False

    @property
    def is_peer(self) -> bool:
        return bool(self.requirements)

    def store_for(self, store: str, workload: str) -> str | None:
        """Where its figure in that store's table is measured, if it has a place in that table."""
        if store not in self.stores and OWN_STORE not in self.stores:
            return None
        if workload == "import":
            return NO_STORE
        return store if store in self.stores else OWN_STORE

    def most_rounds(self, workload: str) -> int | None:
        """A limit for the measurements that take long."""
        if workload == "sleepers" or (workload == "recovery" and self.waits_out_a_claim):
            return 1
        return 3 if OWN_STORE in self.stores and workload in ("many", "fan", "testcase") else None


OUTLAST = "outlast"
ENGINES = {
    OUTLAST: Entrant(
        "Outlast",
        "benchmarks.engines.on_outlast:async_steps",
        tuple(STORES),
        imports="from outlast import Context, Engine, workflow",
        libraries=("pydantic", "psycopg"),
    ),
    "outlast-sync": Entrant(
        "Outlast, sync steps", "benchmarks.engines.on_outlast:sync_steps", tuple(STORES), SPEEDS
    ),
    "outlast-model": Entrant(
        "Outlast, 10 KB models",
        "benchmarks.engines.on_outlast_with_models:model_steps",
        tuple(STORES),
        SPEEDS,
    ),
    "dbos": Entrant(
        "DBOS",
        "benchmarks.engines.on_dbos:opened",
        tuple(STORES),
        imports="from dbos import DBOS",
        requirements=("dbos",),
        libraries=("sqlalchemy", "psycopg"),
    ),
    "langgraph": Entrant(
        "LangGraph",
        "benchmarks.engines.on_langgraph:opened",
        ("sqlite",),
        ("many", "chain", "latency", "testcase", "import"),
        imports="import langgraph.func, langgraph.checkpoint.sqlite",
        requirements=("langgraph", "langgraph-checkpoint-sqlite"),
        libraries=("langgraph-checkpoint", "langchain-core"),
    ),
    "absurd": Entrant(
        "Absurd",
        "benchmarks.engines.on_absurd:opened",
        ("postgres",),
        imports="from absurd_sdk import Absurd",
        requirements=("absurd-sdk", "absurdctl", "psycopg[binary]"),
        waits_out_a_claim=True,
    ),
    "temporal": Entrant(
        "Temporal",
        "benchmarks.engines.on_temporal:opened",
        (OWN_STORE,),
        imports="import temporalio.client, temporalio.worker, temporalio.workflow",
        requirements=("temporalio",),
        waits_out_a_claim=True,
    ),
}


@dataclass(frozen=True)
class Target:
    store: str
    workload: str
    wording: str
    least_ratio: float  # how many times better Outlast must be
    against: str | None = None  # by default, the fastest peer


TARGETS = (
    Target("sqlite", "many", "15 times", 15),
    Target("sqlite", "fan", "15 times", 15),
    Target("sqlite", "chain", "half the bare commit rate", 0.5, against=BARE),
    Target("sqlite", "latency", "a third of the time", 3),
    Target("sqlite", "recovery", "no slower", 1),
    Target("sqlite", "import", "half of DBOS's time", 2, against="dbos"),
    Target("postgres", "many", "8 times", 8),
    Target("postgres", "fan", "8 times", 8),
    Target("postgres", "chain", "2 times", 2),
    Target("postgres", "latency", "half the time", 2),
    Target("postgres", "recovery", "no slower", 1),
)
