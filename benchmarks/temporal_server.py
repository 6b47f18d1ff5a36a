"""A private Temporal dev server: on loopback, with no UI, on a file whose commits are synced."""

from pathlib import Path

from benchmarks.processes import Installed
from tests.support.servers import Server, free_port


class TemporalServer(Server):
    def __init__(self, installed: Installed, parent: Path) -> None:
        self._installed = installed
        self.parent = parent

    @property
    def pid(self) -> int:
        return self._process.pid

    def _prepare(self) -> None:
        self.url = f"127.0.0.1:{self.port}"
        self._how_to_run["env"] = self._installed.environment()

    def _command(self) -> list[str]:
        return [
            str(self._installed.server_program),
            *("server", "start-dev", "--headless", "--log-level=error", "--ip=127.0.0.1"),
            f"--port={self.port}",
            f"--http-port={free_port()}",
            f"--metrics-port={free_port()}",
            "--db-filename=temporal.db",
            "--sqlite-pragma=journal_mode=WAL",
            "--sqlite-pragma=synchronous=FULL",
        ]

    def _answers(self) -> bool:
        # It listens before it is ready, and prints its address once it is.
        return any(
            line.startswith(("Server:", "Temporal Server:"))
            for line in (self.folder / "log").read_text().splitlines()
        )
