"""Servers of a test's own, run from installed binaries on a free loopback port."""

import atexit
import functools
import getpass
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import redis

from tests.support.waiting import PATIENCE_S


class NotInstalledError(Exception):
    pass


def _program(name):
    # Debian keeps these servers off an ordinary user's PATH.
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    places = [os.environ.get("PATH", ""), *map(str, versions), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(places))
    if found is None:
        raise NotInstalledError(f"{name} is not installed")
    return found


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


def _other_than_root(folder):
    """Options for `subprocess`. The folder goes to the user that they name, if any."""
    if os.geteuid() != 0:
        return {}
    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        raise NotInstalledError("there is no user postgres to run the server as") from None
    os.chown(folder, user.pw_uid, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


@functools.cache
def _new_cluster():
    """PostgreSQL's files before its first start. To copy them is ten times quicker than initdb."""
    folder = Path(tempfile.mkdtemp(prefix="outlast-cluster-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
    _run([_program("initdb"), *options, "data"], cwd=folder, **_other_than_root(folder))
    return folder / "data"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """It runs inside `with`, and keeps its `url` and its files from one `start` to the next."""

    url: str
    parent = None  # of its folder; by default the system's temporary folder
    _refuses_root = False
    _stop_signal = signal.SIGINT
    _kill_signal = signal.SIGKILL

    def __enter__(self):
        # Not under pytest's tmp_path, which another user cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="outlast-server-", dir=self.parent))
        self.port = free_port()
        self._process = None
        try:
            user = _other_than_root(self.folder) if self._refuses_root else {}
            self._how_to_run = {"cwd": self.folder, **user}
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        """Returns when the server answers."""
        assert self._process is None, "the server is running already"
        log = self.folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **self._how_to_run,
            )
        give_up_at = time.monotonic() + PATIENCE_S
        while not self._answers():
            assert self._process.poll() is None, log.read_text()
            assert time.monotonic() < give_up_at, log.read_text()
            time.sleep(0.02)

    def stop(self):
        """Shut down in good order, cutting off the clients."""
        self._end(self._stop_signal)

    def kill(self):
        """End at once, as in a crash."""
        self._end(self._kill_signal)

    def _end(self, how):
        if self._process is not None:
            self._process.send_signal(how)
            self._process.wait(PATIENCE_S)
            self._process = None

    def _prepare(self):
        pass

    def _command(self):
        raise NotImplementedError

    def _answers(self):
        raise NotImplementedError


class _SpeaksPostgres(Server):
    _refuses_root = True

    def _answers(self):
        try:
            with psycopg.connect(self.url, connect_timeout=5) as connection:
                connection.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


class PostgresServer(_SpeaksPostgres):
    """The user postgres is trusted, and any other needs a password. `settings` go to the server."""

    # Ends every backend with no checkpoint, so that the next start is a crash recovery. After
    # SIGKILL the backends would live on.
    _kill_signal = signal.SIGQUIT

    def __init__(self, **settings):
        self.settings = {"shared_buffers": "32MB", **settings}

    def _prepare(self):
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        _run(["cp", "-Rp", _new_cluster(), "data"], **self._how_to_run)
        (self.folder / "data" / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def _command(self):
        place = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings = [f"--{name}={value}" for name, value in {**place, **self.settings}.items()]
        return [_program("postgres"), "-D", "data", *settings]


class PgBouncer(_SpeaksPostgres):
    """A pooler in transaction mode, in front of the database at `server_url`."""

    _stop_signal = signal.SIGTERM

    def __init__(self, server_url, pool_size=4):
        self._server = psycopg.conninfo.conninfo_to_dict(server_url)
        self._server.setdefault("user", getpass.getuser())
        self._database = urlsplit(server_url).path.lstrip("/")
        self._pool_size = pool_size

    def _prepare(self):
        user = self._server["user"]
        self.url = f"postgresql://{user}@127.0.0.1:{self.port}/{self._database}"
        wanted = ("host", "port", "dbname", "user", "password")
        target = " ".join(f"{key}='{self._server[key]}'" for key in wanted if key in self._server)
        lines = [
            "[databases]",
            f"{self._database} = {target}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"default_pool_size = {self._pool_size}",
            # So that one client's transactions do land on different sessions.
            f"min_pool_size = {self._pool_size}",
            "server_round_robin = 1",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def _command(self):
        return [_program("pgbouncer"), "pgbouncer.ini"]


class RedisServer(Server):
    """It keeps nothing on disk, so it starts empty every time."""

    def _prepare(self):
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def _command(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [_program("redis-server"), *place, "--save", "", "--appendonly", "no"]

    def _answers(self):
        try:
            socket.create_connection(("127.0.0.1", self.port), timeout=5).close()
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except (OSError, redis.RedisError):
            return False
