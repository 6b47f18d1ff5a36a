"""What tests of the PostgreSQL store share: short ways to call it, and ways to get in its way."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from outlast import Status
from outlast.stores import PostgresStore
from outlast.stores.contract import Advance, Batch, Claim, Join, Start, Summary
from tests.support.engines import sql
from tests.support.services import connect, split_schema, with_schema
from tests.support.waiting import PATIENCE_S

JOB = (("job", "1"),)


class Store(PostgresStore):
    """Open inside `with`. All is in one namespace, and every run is of one workflow."""

    def __enter__(self):
        self.open()
        return self

    def __exit__(self, *exception):
        self.close()

    def write(self, *writes, sender="client"):
        return self.commit(Batch("here", sender, writes)).outcomes

    def join(self, worker, lease_s=3600):
        self.write(Join(JOB, JOB, lease_s), sender=worker)

    def claim(self, worker, limit=100, **options):
        claim = Claim(workflows=JOB, limit=limit, **options)
        return self.commit(Batch("here", worker, [], claim)).claimed

    def own(self, run_id, worker="a", lease_s=3600):
        self.join(worker, lease_s)
        self.write(start(run_id))
        (run,) = self.claim(worker, only=[run_id]).runs
        return run

    def run(self, run_id):
        return self.get_runs("here", [run_id])[0]

    def mail(self, run_id):
        return [mail.body for mail in self.load("here", run_id).mail]

    def workers(self):
        return sorted(worker.id for worker in self.live_workers("here"))


def start(run_id, **options):
    return Start(run_id=run_id, workflow="job", version="1", **{"input": "null", **options})


def finish(run):
    return Advance(run_id=run.id, epoch=run.epoch, summary=Summary(Status.COMPLETED, "1"))


def eventually(condition, what="the condition"):
    give_up_at = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(0.005)
    return found


def meanwhile(function, *args, **options):
    """A future of a call on another thread."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *args, **options)
    pool.shutdown(wait=False)
    return future


def wait_until_blocked(url, by, future=None):
    """Until the server reports that someone waits for the connection `by`. Gives that one's id."""
    blocker = by if isinstance(by, int) else by.info.backend_pid
    statement = f"SELECT pid FROM pg_stat_activity WHERE {blocker} = ANY(pg_blocking_pids(pid))"

    def blocked():
        assert future is None or not future.done(), f"it did not wait: {future.result()}"
        return sql(url, statement)

    return eventually(blocked, "a wait for a lock")[0][0]


@contextlib.contextmanager
def held_at(url, event, table):
    """Stop each transaction after that event on a table, until the block ends. Gives the holder."""
    with connect(url, autocommit=True) as gate:
        key = gate.info.backend_pid
        gate.execute(
            f"""CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock_shared({key}); RETURN NULL; END';
            CREATE TRIGGER hold AFTER {event} ON {table} FOR EACH ROW EXECUTE FUNCTION hold();
            SELECT pg_advisory_lock({key})"""
        )
        yield gate


class Relay:
    """Carries connections to a database, and can cut them or go silent. `url` leads through it."""

    def __init__(self, url):
        server_url, schema = split_schema(url)
        with psycopg.connect(server_url) as connection:
            info = connection.info
            self._host, self._port = info.host, info.port
            login = f"{info.user}:{info.password}" if info.password else info.user
            database = info.dbname
        self._listener = socket.create_server(("127.0.0.1", 0))
        place = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = with_schema(f"postgresql://{login}@{place}/{database}?sslmode=disable", schema)
        self.admits = True
        self.sent = []  # by clients, in whole messages
        self.on_request = lambda data: None  # may give "cut before", "cut after" or "stop reading"
        self._sockets = []
        self._ended = threading.Event()
        self._flowing = threading.Event()
        self._flowing.set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._ended.set()
        self._flowing.set()
        self._sockets.append(self._listener)
        self.cut()

    def once(self, words, action):
        def on_request(data):
            if words.encode() in data.replace(b"\\", b""):  # an array escapes its quotes
                self.on_request = lambda data: None
                return action
            return None

        self.on_request = on_request

    def freeze(self):
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    def cut(self):
        while self._sockets:
            _hang_up(self._sockets.pop())

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if not self.admits:
                    client.close()
                    continue
                server, deaf = self._dial(), threading.Event()
                self._sockets += [client, server]
                for carry in (self._carry_requests, self._carry_answers):
                    threading.Thread(target=carry, args=(client, server, deaf), daemon=True).start()

    def _dial(self):
        if not self._host.startswith("/"):
            return socket.create_connection((self._host, self._port))
        server = socket.socket(socket.AF_UNIX)
        server.connect(f"{self._host}/.s.PGSQL.{self._port}")
        return server

    def _carry_requests(self, client, server, deaf):
        begun = bytearray()
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 20):
                self._flowing.wait()
                begun += data
                if _is_whole(begun):
                    self.sent.append(bytes(begun))
                    begun.clear()
                action = self.on_request(data)
                if action == "cut before":
                    break
                if action is not None:
                    deaf.set()
                if action == "cut after":
                    _hang_up(client)
                server.sendall(data)
        if not deaf.is_set():
            _hang_up(client, server)

    def _carry_answers(self, client, server, deaf):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 16):
                if deaf.is_set():
                    self._ended.wait()
                client.sendall(data)
        _hang_up(client, server)


def _is_whole(messages):
    """Each has a letter for its kind, except a connection's first, and then its length."""
    end = 0
    while end + 5 <= len(messages):
        end += messages[end] != 0
        end += int.from_bytes(messages[end : end + 4])
    return end == len(messages)


def _hang_up(*sockets):
    for each in sockets:
        with each, contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
