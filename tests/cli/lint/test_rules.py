"""What each rule finds, and what it leaves alone."""


def test_clock_chance_and_ids(expect):
    expect("""
        @workflow
        async def job(ctx, when):
            a = datetime.now(UTC).isoformat()  #! clock
            b = date.today(), time.monotonic_ns()  #! clock clock
            c = time.strftime("%H"), time.localtime(None)  #! clock clock
            time.sleep(1)  #! sleep
            d = random.choice("ab"), secrets.token_hex()  #! random random
            e = random.Random()  #! random
            f = random.SystemRandom().random()  #! random
            g = f"order-{uuid.uuid4()}"  #! id
            h = hash(when) % 4  #! hash

            await asyncio.sleep(1)
            ctx.now(), ctx.uuid(), ctx.random.choice("ab"), asyncio.get_running_loop().time()
            datetime.fromisoformat(when), time.strftime("%H", when), time.gmtime(0), hash(7)
            random.Random(7).random(), uuid.uuid5(uuid.NAMESPACE_DNS, when), when.now()
    """)


def test_io_threads_and_the_environment(expect):
    expect("""
        import redis
        CACHE, BASE, URL = redis.Redis(), Path("/srv"), os.environ["URL"]

        @workflow
        async def job(ctx, report: Path):
            with open("a") as file:  #! io
                file.read()
            (BASE / "a").with_suffix(".b").read_text()  #! io
            report.parent.mkdir()  #! io
            requests.get(URL).json()  #! io
            async with httpx.AsyncClient() as client:
                await client.post(URL)  #! io
            CACHE.get("key").decode()  #! io
            subprocess.run(["ls"])  #! io
            await asyncio.to_thread(print)  #! thread
            threading.Thread(target=print).start()  #! thread
            if os.environ.get("A") or os.getenv("B"):  #! environment environment
                return sys.argv[1]  #! environment

            os.path.join("a", report.name), str(report).replace("a", "b"), report.name.replace("a")
    """)


def test_common_clients_and_generators(expect, write):
    write("luck.py", "import random\nDICE = random.Random()")
    expect("""
        import luck, pandas, redis, sqlite3, stripe, ulid
        from sqlalchemy.orm import Session
        DB, CACHE, SEEDED = sqlite3.connect("a"), redis.Redis.from_url("a"), random.Random(7)

        @workflow
        async def job(ctx, text):
            DB.cursor().execute("SELECT 1"), CACHE.get("a")  #! io io
            with Session(DB) as session:
                session.commit()  #! io
            pandas.read_csv("a"), stripe.checkout.Session.create()  #! io io
            SEEDED.random(), luck.DICE.choice("ab"), ulid.ULID()  #! random random id

            own = random.Random(7)
            own.random(), ulid.ULID(text), stripe.StripeError("a"), pandas.DataFrame()
    """)


def test_steps_may_do_anything(expect):
    expect("""
        def stamp(*args, **options):
            return time.time(), open("a"), os.environ["A"], random.random()

        def handing_on(ctx, function):
            return ctx.step(function)

        @workflow
        async def job(ctx):
            def inner():
                return uuid.uuid4()

            bound = partial(stamp, 1)
            await ctx.step(stamp, undo=stamp, retry_on=lambda error: True)
            await ctx.transaction(stamp)
            await ctx.remote_step("label", undo=partial(stamp, 1))
            await ctx.step(bound), await ctx.step(inner), await handing_on(ctx, stamp)
            await ctx.step(lambda: stamp(time.time()), name="stamp")
            await ctx.step(time.time), await ctx.step(Path("a").read_text)
            await ctx.step(os.environ.get, "A"), await ctx.step(partial(os.environ.get, "A"))

            await ctx.step(stamp, time.time())  #! clock
            await ctx.step(partial(stamp, key=uuid.uuid4()))  #! id
    """)


def test_reading_that_is_only_logged_is_accepted(expect):
    expect("""
        logger = logging.getLogger(__name__)

        def elapsed(since):
            open("timings")  #! io
            return time.monotonic() - since

        @workflow
        async def job(ctx):
            began = time.monotonic()
            print(datetime.now(), os.getpid())
            took = round(time.monotonic() - began)
            logger.info(f"took {took}", extra={"trace": uuid.uuid4()})
            logging.warning("took %s", elapsed(began))
            ctx.log.info(", ".join({"a", "b"}))

            also_returned = time.time()  #! clock
            print(also_returned, await ctx.step(str, time.time()))  #! clock
            return also_returned
    """)


def test_environment_is_accepted_in_what_replay_does_not_compare(expect):
    expect("""
        class Mailer:
            def __init__(self):
                self.key = os.environ["KEY"]

        @workflow
        async def job(ctx):
            mailer = Mailer()
            await ctx.step(mailer.send, attempts=int(os.getenv("TRIES")))
            await ctx.step(print, os.environ["KEY"], check_args=False)
            await ctx.sleep(os.environ["PAUSE"])

            await ctx.step(print, os.environ["KEY"])  #! environment
            await ctx.step(print, name=os.environ["NAME"])  #! environment
    """)


def test_fallback_counts_only_where_the_argument_is_left_out(expect):
    expect("""
        def by_or(now=None):
            return now or datetime.now()

        def by_if(order, *, now=None):
            if now is None:
                now = datetime.now()
            else:
                return now, time.time()  #! clock

        def by_else(key=None):
            return key if key is not None else uuid.uuid4()  #! id

        @workflow
        async def job(ctx):
            by_or(ctx.now()), by_if(1, now=ctx.now()), by_else(ctx.uuid()), by_else(None)
    """)


def test_field_that_fills_itself_in(expect):
    found = expect("""
        @dataclass
        class Event:
            name: str
            id: uuid.UUID = field(default_factory=uuid.uuid4)
            tags: list = field(default_factory=list)

        @dataclass
        class Stamped(Event):
            at: datetime = field(default_factory=lambda: datetime.now(UTC))  #! clock

        @workflow
        async def job(ctx, fields):
            Event("a", ctx.uuid()), Event("a", id=ctx.uuid()), Event(**fields)
            Event("a")  #! id
            Stamped("a", ctx.uuid())
    """)
    assert (
        found[1]["message"] == "uuid.uuid4(), the default of Event.id, gives another id on replay."
    )


def test_forgotten_await(expect):
    expect("""
        async def helper(ctx):
            ctx.sleep(1)  #! missing-await

        def shorthand(ctx):
            return ctx.step(print)

        @workflow
        async def job(ctx):
            ctx.step(print)  #! missing-await
            asyncio.sleep(1)  #! missing-await
            helper(ctx)  #! missing-await
            shorthand(ctx)  #! missing-await
            asyncio.gather(ctx.step(print))  #! missing-await
            [ctx.step(print, n) for n in range(3)]  #! missing-await
            unused = ctx.child("other")  #! missing-await
            receipt = ctx.step(print)  #! missing-await
            await ctx.step(print, receipt, receipt.id)
            child = await ctx.start_child("other")
            child.signal("go")  #! missing-await
            if ctx.wait_for_signal("approved"):  #! missing-await
                return {"id": ctx.step(print)}  #! missing-await
            return ctx.step(print)  #! missing-await
    """)


def test_forgotten_await_inside_a_collection_or_an_expression(expect):
    expect("""
        @workflow
        async def job(ctx, orders, given):
            listed = [ctx.step(print, each) for each in orders]  #! missing-await
            results = []
            for each in orders:
                results.append(ctx.step(print, each))  #! missing-await
                given.append(ctx.step(print, each))
            receipt = ctx.step(print)  #! missing-await
            await ctx.step(print, {"a": [receipt]}, listed)
            a, b = asyncio.gather(ctx.sleep(1), ctx.sleep(2))  #! missing-await
            size = len(ctx.step(print))  #! missing-await
            total = sum(ctx.step(print, each) for each in orders)  #! missing-await
            orders and ctx.publish("some")  #! missing-await

            held = asyncio.gather(ctx.step(print))
            stopped = asyncio.gather(ctx.step(print))
            stopped.cancel()
            by_name = {each: ctx.step(print, each) for each in orders}
            calls = []
            calls.append(ctx.step(print))
            await asyncio.gather(*by_name.values(), *calls)
            return results
    """)


def test_coroutine_that_is_awaited_some_other_way(expect):
    expect("""
        def in_background(function):
            return lambda *args: asyncio.create_task(function(*args))

        @in_background
        async def notify(ctx): ...

        async def several(ctx):
            return [ctx.step(print, n) for n in range(3)]

        @workflow
        async def job(ctx):
            later = ctx.step(print)
            calls = [ctx.step(print) for _ in range(3)]
            calls.append(ctx.sleep(1))
            task = asyncio.create_task(ctx.step(print))
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.step(print))
            if later:
                await later
            await asyncio.gather(*calls, *await several(ctx), task)
            await (ctx.sleep(1) if calls else ctx.sleep(2))
            ctx.set_state("a", 1), ctx.emit(1), notify(ctx)
            ctx.continue_as_new()
    """)


def test_step_called_directly(expect):
    expect("""
        def charge(order):
            return gateway.charge(order, time.time())

        async def ship(order): ...

        def refund(receipt): ...

        def price(order):
            import json, math
            return math.ceil(json.loads(order.cents) * len(order.name.strip()))

        @workflow
        async def wrong(ctx, order):
            charge(order)  #! direct-step
            await ship(order)  #! direct-step
            refund(order)  #! direct-step
            return price(order)

        @workflow
        async def right(ctx, order):
            await ctx.step(partial(charge, order), undo=refund)
            await ctx.step(ship, order), await ctx.step(price, order)
    """)


def test_step_called_where_it_should_be_passed(expect):
    expect("""
        async def ship(order): ...

        def charge(order) -> str:
            return gateway.charge(time.time())

        def refund(receipt):
            gateway.refund(receipt)

        def fetch(url):
            return requests.get(url).json()

        def step_for(kind):
            return {"ship": ship}[kind]

        def name_for(kind) -> str:
            return kind

        @workflow
        async def child(ctx, order): ...

        @workflow
        async def job(ctx, order):
            await ctx.step(ship(order))  #! called-not-passed
            await ctx.transaction(charge(order))  #! called-not-passed
            await ctx.step(ship, order, undo=refund(order))  #! called-not-passed
            await ctx.step(requests.get("/"))  #! called-not-passed
            await ctx.step(fetch("/"))  #! called-not-passed
            await ctx.child(child(ctx, order))  #! called-not-passed

            await ctx.step(step_for("ship"), order), await ctx.step(getattr(order, "send"))
            await ctx.child(name_for("child")), await child(ctx, order)
    """)


def test_order_of_a_set(expect):
    expect("""
        REGIONS = {"eu", "us"}

        @dataclass
        class Order:
            skus: set[str]

        def tags() -> frozenset[str]: ...

        @workflow
        async def job(ctx, order: Order):
            for region in REGIONS - {"eu"}:  #! set-order
                await ctx.step(print, region)
            for tag in await ctx.step(tags):  #! set-order
                ctx.emit(tag)
            listed = []
            for sku in order.skus:  #! set-order
                listed.append(sku)
            await ctx.step(print, listed, list(set(listed)))  #! set-order
            await ctx.step(print, ",".join(order.skus))  #! set-order
            await ctx.all("child", REGIONS)  #! set-order
            first = order.skus.pop()  #! set-order
            return await asyncio.gather(*(ctx.step(print, r) for r in REGIONS))  #! set-order
    """)


def test_order_of_a_set_in_text_and_in_lists(expect):
    expect("""
        class Group:
            names: set[str]

        @workflow
        async def job(ctx, names: set[str] | None, groups: list[Group]):
            await ctx.step(print, f"missing: {names}")  #! set-order
            await ctx.step(print, str(groups[0].names))  #! set-order
            first, *rest = names  #! set-order
            listed = []
            listed.extend(names)  #! set-order
            lines = ""
            for name in names or ():  #! set-order
                lines += name
            await ctx.step(print, listed, lines)

            (only,) = names
            size = 0
            for name in names:
                size += len(name)
            ctx.log.info(f"with {names}")
            problem = f"none of {names}"
            raise ValueError(problem, size)
    """)


def test_set_whose_order_is_steady_or_does_not_show(expect):
    expect("""
        @workflow
        async def job(ctx, ids: list[int]):
            names = {"a", "b"}
            for name in sorted(names):
                await ctx.step(print, name, names, "a" in names, len(names))
            for number in set(ids) | {3}:
                await ctx.step(print, number)
            counts, long = {}, []
            for name in list(names):
                counts[name] = len(name)
                long.append(name)
            await ctx.step(print, sorted(long), sum(len(n) for n in names), {n: 1 for n in names})
            ordered = list(names)
            ordered.sort()
            await ctx.step(print, ordered)
            await asyncio.gather(*(ctx.step(print, name) for name in names))
            tasks = set()
            tasks.add(asyncio.create_task(ctx.step(print)))
            results = await asyncio.gather(*tasks)
            for task in set(ids.tasks):
                await task
            if len(names) == 1:
                return names.pop(), next(iter(names))
            raise ValueError(", ".join(names))
    """)


def test_comment_silences_its_line(expect):
    expect("""
        def legacy():
            return time.time(), uuid.uuid4()  #! id

        @workflow
        async def job(ctx):
            a = time.time(), open("a")  # outlast: ignore
            b = time.time(), uuid.uuid4()  # noqa # outlast: ignore[clock, id] since nobody reads it
            c = time.time(), uuid.uuid4()  # outlast: ignore[id] #! clock
            d = time.time()  # outlast: ignore[clok] #! clock
            e = time.time(), "# outlast: ignore"  #! clock
            f = datetime.now(
                UTC
            )  # outlast: ignore[clock]
            legacy()  # outlast: ignore[clock]
    """)
