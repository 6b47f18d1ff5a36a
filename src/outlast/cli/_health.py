"""`outlast worker --health`: answers probes from threads, so that a blocked loop is reported."""

import contextlib
import json
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from outlast import Health
from outlast.cli._exits import Mistake

MAX_PROBES_AT_ONCE = 32

_PATIENCE_S = 5.0
_LOOK_FOR_THE_END_S = 0.1
_ADDRESS = re.compile(r"(?:(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:\[\]]+)):)?(?P<port>[0-9]{1,5})")


def health_address(given: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(given.strip())
    if found is None or int(found["port"]) > 65_535:
        raise Mistake(f"--health is {given!r:.60}. Give a port, or an address as in 0.0.0.0:8081.")
    return found["six"] or found["host"] or "127.0.0.1", int(found["port"])


@contextlib.contextmanager
def serving_health(address: tuple[str, int], check: Callable[[], Health]) -> Iterator[str]:
    """Gives the URL."""
    host, port = address
    try:
        server = _Server(address, check)
    except (OSError, TypeError) as error:
        raise Mistake(
            f"--health cannot listen on port {port} of {host}: {error}. Choose another."
        ) from None
    with server:
        serve = threading.Thread(
            target=server.serve_forever, args=[_LOOK_FOR_THE_END_S], name="outlast-health"
        )
        serve.start()
        try:
            shown = f"[{host}]" if ":" in host else host
            yield f"http://{shown}:{server.server_address[1]}/health"
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address: tuple[str, int], check: Callable[[], Health]) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.check = check
        self._room = threading.Semaphore(MAX_PROBES_AT_ONCE)
        super().__init__(address, _Probe)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # a prober that hangs up is no news
                super().finish_request(request, client_address)
        finally:
            self._room.release()


class _Probe(BaseHTTPRequestHandler):
    server: _Server
    server_version, sys_version = "outlast", ""
    timeout = _PATIENCE_S

    def do_GET(self) -> None:
        health = self.server.check()
        passes = {"/health": health.ok, "/live": health.alive}.get(self.path.partition("?")[0])
        if passes is None:
            self.send_error(HTTPStatus.NOT_FOUND, explain="Ask for /health or /live")
            return
        # Anyone may ask, so the reason, which can name the database, is left to the log.
        body = json.dumps({"state": health.state, "ok": health.ok, "alive": health.alive}) + "\n"
        self.send_response(HTTPStatus.OK if passes else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A probe every few seconds would drown the log."""
