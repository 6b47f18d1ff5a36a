"""A loopback relay in front of PostgreSQL that counts statements and round trips."""

import contextlib
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urlsplit

_COMMAND_COMPLETE, _READY_FOR_QUERY = b"CZ"
_HEADER_BYTES = 5  # a message's kind, then its length


class Relay(socketserver.ThreadingTCPServer):
    """It counts the server's answers. BEGIN and COMMIT are statements too."""

    def __init__(self, url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        parts = urlsplit(url)
        self.target = (parts.hostname, parts.port)
        here = f"{parts.username}@127.0.0.1:{self.server_address[1]}"
        self.url = parts._replace(netloc=here, query="sslmode=disable&gssencmode=disable").geturl()
        self.answers: list[Counter[int]] = []  # by kind, for each connection

    def counts(self) -> dict[str, int]:
        return {
            "statements": sum(each[_COMMAND_COMPLETE] for each in self.answers),
            "round trips": sum(each[_READY_FOR_QUERY] for each in self.answers),
        }


@contextlib.contextmanager
def relay_to(url: str) -> Iterator[Relay]:
    with Relay(url) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.05]).start()
        try:
            yield relay
        finally:
            relay.shutdown()


class _Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        self.server.answers.append(answers := Counter[int]())
        with socket.create_connection(self.server.target) as database:
            for end in (self.request, database):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            asking = threading.Thread(target=_pass_on, args=(self.request, database, None))
            asking.start()
            _pass_on(database, self.request, answers)
            asking.join()


def _pass_on(source: socket.socket, sink: socket.socket, kinds: Counter[int] | None) -> None:
    unread = bytearray()
    with contextlib.suppress(OSError):  # either end may hang up at any time
        while data := source.recv(1 << 16):
            if kinds is not None:
                unread += data
                _count_whole_messages(unread, kinds)
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _count_whole_messages(unread: bytearray, kinds: Counter[int]) -> None:
    while len(unread) >= _HEADER_BYTES:
        length = 1 + int.from_bytes(unread[1:_HEADER_BYTES])
        if len(unread) < length:
            return
        kinds[unread[0]] += 1
        del unread[:length]
