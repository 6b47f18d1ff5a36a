"""The tables, and the migrations that lead to them.

Every name starts with `outlast_`, so that the schema may be one that an application uses too.
"""

import math
from collections.abc import Sequence

from outlast._model.errors import StoreError
from outlast.stores.postgres.statements import command
from outlast.stores.postgres.transaction import Transaction
from outlast.stores.sqlite.store import Setup
from outlast.stores.versions import check_version

OLDEST_SERVER = 13

# The planner takes no hints, so each index of the runs is on an expression, or under a condition,
# that only the statements meant for it mention.
NAME = "(namespace || chr(10) || id)"
LISTED = "id <> ''"
ENDED = "status IN ('completed', 'failed', 'cancelled', 'dead')"
ASLEEP = "wake_at IS NOT NULL AND NOT ready"
STIRRED = (
    "coalesce(ready OR wake_at IS NOT NULL OR mail_count > mail_consumed AND owner <> '', false)"
)
PLACE = "~priority, key"  # in a queue: the highest priority first, then the oldest
TOUCHED = "touched = pg_current_xact_id()"  # part of every update of a run
ID_INDEX = "outlast_runs_id"


def name_of(namespace: str, run_id: str) -> str:
    """The value of `NAME`, which is also the order in which runs are locked."""
    return f"{namespace}\n{run_id}"


def queue_of(namespace: str, workflow: str, version: str) -> str:
    """SQL for a hash of three names, which together would not fit into a row of an index."""
    return f"hashtextextended({namespace} || chr(10) || {workflow} || chr(10) || {version}, 0)"


QUEUE = queue_of("namespace", "workflow", "version")
_TEXT = 'text COLLATE "C"'

# Migration n leads from version n to version n + 1. A released one is never edited.
MIGRATIONS: Sequence[Sequence[str]] = (
    (
        "CREATE TABLE @outlast_schema (version integer PRIMARY KEY)",
        "INSERT INTO @outlast_schema VALUES (0)",
        "CREATE SEQUENCE @outlast_run_keys",
        # Vacuum by the number of dead rows: by their share, a long history would put it off.
        f"""CREATE TABLE @outlast_runs (
            key bigint PRIMARY KEY,
            priority bigint NOT NULL,
            epoch bigint NOT NULL,
            mail_count bigint NOT NULL,
            mail_consumed bigint NOT NULL,
            created_at float8 NOT NULL,
            updated_at float8 NOT NULL,
            wake_at float8,
            touched xid8 NOT NULL DEFAULT pg_current_xact_id(),
            crashes integer NOT NULL,
            ready boolean NOT NULL,
            namespace {_TEXT} NOT NULL,
            id {_TEXT} NOT NULL,
            workflow {_TEXT} NOT NULL,
            version {_TEXT} NOT NULL,
            status {_TEXT} NOT NULL,
            owner {_TEXT},
            parent {_TEXT},
            tags text[] NOT NULL,
            ties text,
            detail text,
            result text
        ) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000)""",
        f"CREATE UNIQUE INDEX {ID_INDEX} ON @outlast_runs ({NAME})",
        # It serves listing by workflow too, which spares each update an entry in another index.
        f"""CREATE INDEX outlast_runs_status
            ON @outlast_runs (namespace, status, workflow, key) WHERE {LISTED}""",
        f"""CREATE INDEX outlast_runs_ready
            ON @outlast_runs ({QUEUE}, (~priority), key) WHERE ready""",
        f"CREATE INDEX outlast_runs_asleep ON @outlast_runs (namespace, wake_at) WHERE {ASLEEP}",
        f"CREATE INDEX outlast_runs_touched ON @outlast_runs (touched) WHERE {STIRRED}",
        """CREATE INDEX outlast_runs_owned
            ON @outlast_runs (owner, (mail_count > mail_consumed)) WHERE owner IS NOT NULL""",
        """CREATE INDEX outlast_runs_parent
            ON @outlast_runs (namespace, parent, key) WHERE parent IS NOT NULL""",
        f"""CREATE INDEX outlast_runs_ended
            ON @outlast_runs (namespace, updated_at, id) WHERE {ENDED}""",
        "CREATE TABLE @outlast_inputs (run bigint PRIMARY KEY, input text NOT NULL)",
        """CREATE TABLE @outlast_journal (
            run bigint NOT NULL,
            page bigint NOT NULL,
            entries text NOT NULL,
            PRIMARY KEY (run, page)
        )""",
        f"""CREATE TABLE @outlast_mail (
            run bigint NOT NULL,
            number bigint NOT NULL,
            sent_at float8 NOT NULL,
            id {_TEXT} NOT NULL,
            body text,
            PRIMARY KEY (run, id)
        )""",
        "CREATE INDEX outlast_mail_unread ON @outlast_mail (run, number) WHERE body IS NOT NULL",
        f"""CREATE TABLE @outlast_tags (
            run bigint NOT NULL,
            tag {_TEXT} NOT NULL,
            PRIMARY KEY (tag, run)
        )""",
        # The shelf is a digest of namespace and topic, which leaves room in the index for the key.
        f"""CREATE TABLE @outlast_notes (
            shelf uuid NOT NULL,
            key {_TEXT} NOT NULL,
            namespace {_TEXT} NOT NULL,
            topic {_TEXT} NOT NULL,
            owner {_TEXT},
            body text NOT NULL,
            PRIMARY KEY (shelf, key)
        )""",
        """CREATE INDEX outlast_notes_owner
            ON @outlast_notes (owner, namespace) WHERE owner IS NOT NULL""",
        f"""CREATE TABLE @outlast_workers (
            id {_TEXT} PRIMARY KEY,
            namespace {_TEXT} NOT NULL,
            lease_s float8 NOT NULL,
            lease_until float8 NOT NULL,
            workflows text NOT NULL
        )""",
        # Unlogged, so that a crash or a failover empties it, just as it frees every lock.
        f"""CREATE UNLOGGED TABLE @outlast_sightings (
            worker {_TEXT} PRIMARY KEY,
            server_started timestamptz NOT NULL,
            life_lock bigint,
            first_seen timestamptz NOT NULL DEFAULT clock_timestamp()
        )""",
    ),
)

_SERVER = command("SELECT current_setting('server_encoding'), pg_is_in_recovery()")
_CONTENTS = command(
    """SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid),
        EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'outlast_schema')
    FROM pg_namespace n WHERE nspname = $1::text"""
)
_VERSION = command("SELECT version FROM @outlast_schema")
_SET_VERSION = command("UPDATE @outlast_schema SET version = $1::integer")
_TAKE_TURN = command("SELECT pg_advisory_xact_lock($1::bigint)")
_PATIENTLY = command(
    """SELECT set_config('lock_timeout', '0', true), set_config('statement_timeout', '0', true),
        set_config('idle_in_transaction_session_timeout', '30s', true)"""
)


def prepare(transaction: Transaction, setup: Setup) -> None:
    """Look before locking, so that opening a current database waits for nobody."""
    _check_server(transaction)
    link = transaction.link
    if _accepted_version(transaction, setup) == len(MIGRATIONS):
        return
    timeout_s, link.timeout_s = link.timeout_s, math.inf  # a migration takes as long as it takes
    try:
        transaction.begin()
        transaction.queue(_PATIENTLY)
        transaction.queue(_TAKE_TURN, link.address.lock_key("migration"))
        version = _accepted_version(transaction, setup)
        if version is None:
            transaction.queue(command(f'CREATE SCHEMA "{link.address.schema}"'))
        for statements in MIGRATIONS[version or 0 :]:
            for statement in statements:
                transaction.queue(command(statement))
        transaction.queue(_SET_VERSION, len(MIGRATIONS))
        transaction.commit()
    finally:
        link.timeout_s = timeout_s


def _check_server(transaction: Transaction) -> None:
    link = transaction.link
    where, major = link.address.where, link.connection.info.server_version // 10_000
    if major < OLDEST_SERVER:
        raise StoreError(f"{where} is version {major}. Outlast needs {OLDEST_SERVER} or later.")
    [(encoding, is_standby)] = transaction.ask(_SERVER)
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"{where} has the encoding {encoding}, which cannot hold all text. Use a database "
            "that was created with ENCODING 'UTF8'."
        )
    if is_standby:
        raise StoreError(f"{where} is a standby. Give the URL of the primary.")


def _accepted_version(transaction: Transaction, setup: Setup) -> int | None:
    """0 for a schema without Outlast's tables, and None if there is no such schema."""
    address = transaction.link.address
    where = f'The schema "{address.schema}" of {address.where}'
    found = transaction.ask(_CONTENTS, address.schema)
    has_tables, has_ours = found[0] if found else (False, False)
    if not has_ours:
        if setup == "never" or (setup == "if-empty" and has_tables):
            raise StoreError(
                f"{where} is not an Outlast database. Check the URL and its ?schema=, or open it "
                "once with Engine(...) to add Outlast's tables to it."
            )
        return 0 if found else None
    version = check_version(transaction.ask(_VERSION), len(MIGRATIONS), "runs", where)
    if version < len(MIGRATIONS) and setup == "never":
        raise StoreError(
            f"{where} is from an older Outlast (schema version {version}). Start a worker on it "
            "once to migrate it."
        )
    return version
