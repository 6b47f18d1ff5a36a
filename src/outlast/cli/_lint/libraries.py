"""What is known of code that is not read: Outlast's own, Python's and some common packages'.

A name is written in full. `()` stands for the result of a call, as in `pathlib.Path().open`.
"""

import ast
import re
import sys

from outlast.cli._lint.rules import Rule


def _in(owners: str, names: str) -> set[str]:
    return {f"{owner}.{name}" for owner in owners.split() for name in names.split()}


WORKFLOW = "outlast.workflow"
CONTEXT = "outlast.Context()"
CHILD_RUN = "outlast.ChildRun()"
PATH = "pathlib.Path()"
TASK = "asyncio.Task()"

ENGINES = _in("outlast", "Engine SyncEngine")
REGISTERS = _in("outlast.Engine() outlast.SyncEngine()", "register") | {
    "outlast.testing.create_test_engine"
}
LOCAL_STEPS = _in(CONTEXT, "step transaction")
STEPS = LOCAL_STEPS | _in(CONTEXT, "remote_step")
CHILDREN = _in(CONTEXT, "child start_child all all_settled")
COMMANDS = (
    STEPS
    | CHILDREN
    | _in(CONTEXT, "sleep sleep_until wait_for_signal wait_for_event signal publish")
    | _in(CHILD_RUN, "result signal")
)
COROUTINES = (
    COMMANDS
    | _in("asyncio", "sleep wait wait_for Event().wait Lock().acquire Semaphore().acquire")
    | _in("asyncio.Queue()", "get put join")
)
TASK_MAKERS = _in("asyncio", "create_task ensure_future TaskGroup().create_task")
PATH_MAKERS = _in(PATH, "joinpath with_name with_stem with_suffix expanduser resolve absolute") | {
    "pathlib.Path.home",
    "pathlib.Path.cwd",
}
NUMBERS = _in("builtins", "int() float() bool() len()")
# In every process. For tasks and futures, the body's loop sees to that.
HASHED_ALIKE = {*NUMBERS, TASK, "asyncio.Future()", "uuid.UUID()", "decimal.Decimal()"}
PURE = _in("builtins", "abs all any bool dict enumerate float int isinstance len list max min") | {
    *_in("builtins", "range round set sorted str sum tuple zip ValueError TypeError"),
    *_in("math", "ceil floor sqrt pow exp log fsum prod"),
    *_in("re", "match fullmatch search findall sub"),
    *("json.loads", "json.dumps", "decimal.Decimal", "datetime.timedelta"),
}
# No coroutine will do for them.
NEED_A_VALUE = PURE - _in("builtins", "isinstance")
GENERATORS = {"random.Random()", "numpy.random.default_rng()", "numpy.random.RandomState()"}
SET_TYPES = _in("builtins", "set frozenset") | {
    *_in("typing", "Set FrozenSet"),
    *_in("collections.abc", "Set MutableSet"),
}
SEQUENCE_TYPES = _in("builtins", "list sorted") | {
    *_in("typing", "List Sequence Iterable Collection"),
    *_in("collections.abc", "Sequence Iterable Collection"),
}
# They call their first argument before they return, or as their result is used.
CALL_THEIR_FIRST = {
    *_in("builtins", "map filter"),
    *_in("itertools", "starmap takewhile dropwhile filterfalse"),
    *("functools.reduce", "collections.defaultdict", f"{TASK}.add_done_callback"),
}
CALL_THEIR_KEY = {
    *_in("builtins", "sorted min max"),
    *_in("heapq", "nlargest nsmallest"),
    "itertools.groupby",
}
# Their decorators leave a function to run where it is called.
COMMON_DECORATORS = {
    *sys.stdlib_module_names,
    "outlast",
    "tenacity",
    "backoff",
    "pydantic",
    "opentelemetry",
}

_HTTP = "get post put patch delete head options request"
_CONNECTIONS = "sqlite3.connect() psycopg.connect() psycopg2.connect() pymysql.connect()"
_SESSIONS = (
    "sqlalchemy.orm.Session() sqlalchemy.orm.sessionmaker()() sqlmodel.Session() "
    "sqlalchemy.ext.asyncio.AsyncSession() sqlalchemy.ext.asyncio.async_sessionmaker()()"
)
_DRAWS = (
    "random randint randrange randbytes getrandbits choice choices sample shuffle uniform "
    "triangular gauss normalvariate lognormvariate expovariate betavariate gammavariate "
    "paretovariate vonmisesvariate weibullvariate binomialvariate"
)
_CALLS = {
    Rule.CLOCK: {
        *_in("time", "time monotonic perf_counter process_time thread_time clock_gettime"),
        *_in("time", "time_ns monotonic_ns perf_counter_ns process_time_ns clock_gettime_ns"),
        *_in("time", "localtime gmtime ctime asctime strftime"),
        *_in("datetime.datetime pandas.Timestamp arrow pendulum", "now utcnow today"),
        *_in("django.utils.timezone", "now localtime localdate"),
        *("datetime.date.today", "timeit.default_timer"),
    },
    Rule.SLEEP: {"time.sleep"},
    Rule.RANDOM: {
        *_in("random random.SystemRandom() secrets.SystemRandom()", _DRAWS),
        *_in("secrets", "choice randbelow randbits token_bytes token_hex token_urlsafe"),
        *_in("numpy.random", "rand randn randint random choice shuffle permutation uniform normal"),
        *("random.Random", "numpy.random.default_rng", "os.urandom", "os.getrandom"),
    },
    Rule.ID: {
        *_in("uuid", "uuid1 uuid4 uuid6 uuid7"),
        *("shortuuid.uuid", "nanoid.generate", "ulid.ULID", "ulid.new", "bson.ObjectId"),
    },
    Rule.IO: {
        *("builtins.open", "builtins.input", "urllib.request.urlopen", "aiohttp.request"),
        *_in("io os codecs gzip bz2 lzma tarfile shelve aiofiles", "open"),
        *_in("os", "listdir scandir walk stat lstat access mkdir makedirs remove unlink rmdir"),
        *_in("os", "rename replace chmod chown link symlink readlink chdir system popen kill"),
        *_in("os.path", "exists lexists isfile isdir islink getsize getmtime getctime getatime"),
        *_in(PATH, "open read_text read_bytes write_text write_bytes exists is_file is_dir stat"),
        *_in(PATH, "iterdir glob rglob walk mkdir rmdir touch unlink rename replace chmod"),
        *_in("glob", "glob iglob"),
        *_in("shutil", "copy copy2 copyfile copytree move rmtree which disk_usage make_archive"),
        *_in("tempfile", "mkstemp mkdtemp TemporaryFile NamedTemporaryFile TemporaryDirectory"),
        *_in("subprocess", "run call check_call check_output getoutput getstatusoutput Popen"),
        *_in("socket", "socket create_connection getaddrinfo gethostbyname"),
        *_in("asyncio", "open_connection start_server"),
        *_in("asyncio", "create_subprocess_exec create_subprocess_shell"),
        *_in("sys.stdin", "read readline readlines"),
        *_in("smtplib", "SMTP SMTP_SSL"),
        *_in("http.client.HTTPConnection() http.client.HTTPSConnection()", "request"),
        *_in("requests requests.Session() aiohttp.ClientSession()", _HTTP),
        *_in("httpx httpx.Client() httpx.AsyncClient()", f"{_HTTP} stream send"),
        *_in("sqlite3 psycopg psycopg2 asyncpg pymysql aiosqlite", "connect"),
        *_in(_CONNECTIONS, "execute executemany commit cursor().execute cursor().executemany"),
        *_in(_SESSIONS, "execute scalar scalars get query flush refresh commit"),
        *_in("pandas", "read_csv read_excel read_parquet read_sql"),
        *_in("sqlalchemy.create_engine()", "connect begin"),
        *_in("outlast.Engine() outlast.SyncEngine()", "start run signal publish cancel retry fork"),
        *_in("outlast.Engine() outlast.SyncEngine()", "get_run wait_for_run list_runs get_state"),
    },
    Rule.THREAD: {
        *_in("threading.Thread() threading.Timer() multiprocessing.Process()", "start"),
        *_in("concurrent.futures", "ThreadPoolExecutor ProcessPoolExecutor"),
        *_in("concurrent.futures.ThreadPoolExecutor()", "submit map"),
        *_in("asyncio", "to_thread wrap_future run_coroutine_threadsafe"),
        *_in("asyncio.get_running_loop() asyncio.get_event_loop()", "run_in_executor"),
        "multiprocessing.Pool",
    },
    Rule.ENVIRONMENT: {
        *_in("os", "getenv getenvb getcwd getpid getppid getlogin getuid uname cpu_count"),
        *_in("os.path", "expandvars expanduser"),
        *_in("pathlib.Path", "cwd home"),
        *("socket.gethostname", "socket.getfqdn", "platform.node", "getpass.getuser"),
        *("uuid.getnode", "threading.get_ident", "multiprocessing.cpu_count"),
        *_in("dotenv", "load_dotenv dotenv_values"),
    },
    Rule.HASH: {"builtins.hash"},
}
_RULE_OF = {name: rule for rule, names in _CALLS.items() for name in names}
# Each of their methods talks to a server.
_CLIENTS = {
    *_in("redis redis.asyncio", "Redis StrictRedis from_url Redis.from_url"),
    *_in("openai", "OpenAI AsyncOpenAI"),
    *_in("anthropic", "Anthropic AsyncAnthropic"),
    *("boto3.client", "pymongo.MongoClient", "stripe.StripeClient"),
}
_STRIPE_CALL = re.compile(r"stripe\.[\w.]+\.(create|retrieve|modify|list|delete|cancel)(_async)?")
# With this many arguments they are given a time or a seed, and read none.
_PURE_WITH = {
    **dict.fromkeys(_in("time", "localtime gmtime ctime asctime"), 1),
    **dict.fromkeys(_in("django.utils.timezone", "localtime localdate"), 1),
    **dict.fromkeys(("random.Random", "numpy.random.default_rng"), 1),
    **dict.fromkeys(("ulid.ULID", "bson.ObjectId"), 1),
    "time.strftime": 2,
}
ENVIRONMENT_VALUES = {"os.environ", "os.environb", "sys.argv"}

# What `from module import *` is known to bring.
STAR_NAMES = {
    ".".join(name.replace("()", "").split(".")[:2])
    for name in (*_RULE_OF, *ENVIRONMENT_VALUES, *COROUTINES, WORKFLOW)
}


def rule_for(name: str, call: ast.Call | None = None) -> Rule | None:
    """The rule that a call of this function breaks."""
    if call is not None and name in _PURE_WITH:
        given = [*call.args, *(each.value for each in call.keywords)]
        if sum(not is_none(each) for each in given) >= _PURE_WITH[name]:
            return None
    client, _, method = name.partition("().")
    if (client in _CLIENTS and method and "()" not in method) or _STRIPE_CALL.fullmatch(name):
        return Rule.IO
    return _RULE_OF.get(name)


def is_an_answer(name: str) -> bool:
    """Whether it comes of a call that breaks a rule, as `requests.get().json()` does."""
    calls = (name[: found.start()] for found in re.finditer(r"\(\)", name))
    return name.endswith("()") and any(map(rule_for, calls))


def is_none(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is None
