"""Steps that note what they did, for tests of undo, cancel, retry and fork."""

from collections import Counter, defaultdict

from outlast import current_step
from tests.support.waiting import until


class Shop:
    """`shop.charge` is a step named "charge" that returns its name. Any name will do."""

    def __init__(self):
        self.log = []
        self.keys = defaultdict(list)
        self.arguments = {}
        self.failures = Counter()  # how many more times each step fails
        self.held = set()  # the steps that do not return yet

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)

        async def step(argument=None):
            self.log.append(name)
            self.keys[name].append(current_step().idempotency_key)
            self.arguments[name] = argument
            await until(lambda: name not in self.held, f"{name} to be let go")
            if self.failures[name] > 0:
                self.failures[name] -= 1
                raise ValueError(f"{name} failed")
            return name

        step.__name__ = step.__qualname__ = name
        setattr(self, name, step)
        return step

    def take_log(self):
        log, self.log = self.log, []
        return " ".join(log)

    async def begins(self, name, times=1):
        await until(lambda: len(self.keys[name]) >= times, f"{name} to begin")


async def statuses(engine, workflow):
    """Of that workflow's runs, oldest first."""
    runs = await engine.list_runs(workflow=workflow.name)
    return [str(run.status) for run in reversed(runs)]
