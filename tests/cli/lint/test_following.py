"""Which code counts as a body, and what its names stand for."""

import pytest

BODY = "async def job(c):\n    return time.time()  #! clock\n"


@pytest.mark.parametrize(
    "source",
    [
        f"@workflow(name='a', version='2')\n{BODY}",
        f"import outlast as o\n@o.workflow\n{BODY}",
        f"from outlast import workflow as flow\n@flow()\n{BODY}",
        f"{BODY}job = workflow(job)",
        f"{BODY}other = workflow(version='2')(job)",
        f"tagged = workflow(tags=['a'])\n@tagged\n{BODY}",
        f"tagged = partial(workflow, tags=['a'])\n@tagged(name='a')\n{BODY}",
        f"def durable(fn):\n    return workflow(tags=['a'])(fn)\n@durable\n{BODY}",
        f"def named(name):\n    return workflow(name=name)\n@named('a')\n{BODY}",
        f"{BODY}ALL = [job]\nEngine(workflows=ALL)",
        f"{BODY}async def main():\n    async with Engine() as e:\n        e.register(job)",
        BODY.replace("(c)", "(c: 'Context')"),
    ],
)
def test_workflow_however_it_is_declared(expect, source):
    expect(source)


def test_other_code_is_no_workflow(expect):
    expect("""
        from temporalio import workflow as theirs
        import click

        @theirs.defn
        async def foreign(ctx):
            return time.time()

        async def main(ctx: click.Context):
            return time.time()

        @workflow
        async def job(ctx): ...
    """)


def test_imports_and_aliases_are_resolved(expect, write):
    write(
        "stars.py",
        """
        from outlast import *
        from random import *

        @workflow
        async def job(ctx):
            return randint(1, 6), unknown()  #! random
        """,
    )
    expect("""
        import datetime as dt, os.path
        from time import time as clock
        from os import environ
        today = dt.date.today

        @workflow
        async def job(context):
            from uuid import uuid4 as new_id
            step = context.step
            step(print)  #! missing-await
            clock(), dt.datetime.utcnow(), today()  #! clock clock clock
            return new_id(), environ["A"], os.path.exists("a")  #! id environment io
    """)


def test_shadowed_names_are_respected(expect):
    expect("""
        def open(door): ...

        def pick(random, *, time):
            return random.random(), time.time()

        class Holder:
            uuid = None

            def fresh(self):
                return uuid.uuid4()  #! id

        @workflow
        async def job(ctx, clocks):
            random = ctx.random
            random.choice("ab"), open("door"), pick(random, time=clocks), Holder().fresh()
            [time.time() for time in clocks]
            time.time()  #! clock
            for date in clocks:
                date.today()
            if secrets := clocks:
                secrets.token_hex()
            try: ...
            except OSError as requests:
                requests.get("a")
    """)


def test_helpers_are_followed_with_the_shortest_chain(expect):
    found = expect("""
        def stamp():
            return time.time()  #! clock

        def label(n):
            return stamp() if n else label(n - 1)

        def roundabout():
            return label(1)

        def luck(item):
            return random.random()  #! random

        def never_called():
            return time.time()

        @workflow
        async def job(ctx, items):
            async def visit(item):
                return uuid.uuid4()  #! id

            roundabout(), label(1), never_called
            await asyncio.gather(*map(visit, sorted(items, key=luck)))
    """)
    assert found[0]["workflow"] == "job"
    assert found[0]["chain"] == [
        {"calls": "label", "file": "app.py", "line": 29},
        {"calls": "stamp", "file": "app.py", "line": 13},
    ]


def test_context_is_known_wherever_it_is_passed(expect):
    expect("""
        class Saga:
            def __init__(self, engine):
                self.engine = engine

            async def go(self):
                self.engine.step(print)  #! missing-await

        async def inner(label, *, c):
            await Saga(c).go()
            return await c.step(print)

        async def outer(x, other):
            other.step(print)
            await inner("a", c=x)
            return await x.step(print)

        @workflow
        async def job(ctx, other):
            await outer(ctx, other)
    """)


def test_function_under_a_decorator_that_may_make_it_a_step_is_left_alone(expect):
    expect("""
        from elsewhere import activity

        def as_step(function):
            return lambda ctx: ctx.step(function)

        def traced(function):
            return lambda: function()

        @as_step
        def own(): return time.time()

        @activity
        def unknown(): return time.time()

        @traced
        @functools.cache
        def plain(): return time.time()  #! clock

        @workflow
        async def job(ctx):
            await own(ctx), await unknown(ctx), plain()
    """)


def test_class_workflow(expect):
    expect("""
        class Base:
            async def run(self, ctx):
                self.ctx = ctx
                self.prepare(), self.stamp, self.pick()
                await ctx.step(self.send)
                self.send()  #! direct-step

            def prepare(self):
                return time.time()

            def pick(self):
                return random.random()  #! random

            @property
            def stamp(self):
                return datetime.now()  #! clock

            def send(self):
                return requests.post(self.url)

        @workflow
        class Job(Base):
            def __init__(self):
                self.url, self.log = os.environ["URL"], open("log")
                self.id = uuid.uuid4()  #! id

            def prepare(self):
                self.ctx.sleep(1)  #! missing-await

            def pick(self):
                return super().pick()
    """)


def test_helpers_in_other_files(expect, write):
    write("src/shop/__init__.py", "from outlast import workflow as durable\nfrom . import ids")
    write("src/shop/ids.py", "import uuid\ndef new(): return uuid.uuid4()  #! id")
    write("src/shop/time.py", "import time\ndef stamp(): return time.time()  #! clock")
    write("src/shop/tools/__init__.py", "from .dice import *")
    write("src/shop/tools/dice.py", "import random\ndef roll(): return random.random()  #! random")
    write("src/shop/files.py", "def read(): return open('a')  #! io\ndef step(): open('b')")
    write("elsewhere/files.py", "def read(): return open('a')")
    write("scripts/sibling.py", "import os\ndef where(): return os.getcwd()  #! environment")
    write(
        "src/shop/flows/checkout.py",
        """
        from .. import durable, files
        from ..time import stamp

        @durable
        async def checkout(ctx):
            return stamp(), files.read(), await ctx.step(files.step)
        """,
    )
    write(
        "scripts/job.py",
        """
        import shop.tools, sibling
        from shop import durable, ids

        @durable
        async def job(ctx):
            return ids.new(), shop.tools.roll(), sibling.where()
        """,
    )
    assert len(expect()) == 5


def test_definitions_that_go_in_circles(expect, write):
    write("a.py", "from b import *\nfrom b import thing")
    write("b.py", "from a import *\nfrom a import thing")
    expect("""
        from a import thing, missing
        x = y; y = x
        class A(B): ...
        class B(A): ...

        @workflow
        async def job(ctx):
            return thing(), missing(), x(), A().method(), time.time()  #! clock
    """)
