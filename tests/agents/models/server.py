"""A local HTTP server that sends the very bytes that a test gives it."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
LAST_CHUNK = b"0\r\n\r\n"
DONE = b"data: [DONE]\n\n"
HANG_UP = object()


@dataclass
class Request:
    line: str
    headers: dict
    body: dict


class Server:
    """A reply is a list of bytes, `HANG_UP` and async functions that take the writer."""

    def __init__(self):
        self.replies = []
        self.requests = []
        self.connections = 0
        self.client_left = asyncio.Event()
        self._handlers = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for handler, writer in self._handlers.items():
            writer.transport.abort()
            handler.cancel()  # after a failure, a reply may wait for what never comes
        await asyncio.gather(*self._handlers)
        await self._server.wait_closed()

    async def _serve(self, reader, writer):
        self.connections += 1
        self._handlers[asyncio.current_task()] = writer
        endings = (OSError, EOFError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*endings):
            while True:
                self.requests.append(await _read_request(reader))
                for part in self.replies.pop(0):
                    if part is HANG_UP:
                        return
                    if callable(part):
                        await part(writer)
                    else:
                        writer.write(part)
                        await writer.drain()
        self.client_left.set()


async def _read_request(reader):
    line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {}
    for name, value in (each.split(": ", 1) for each in lines):
        assert name.lower() not in headers, f"{name} was sent twice"
        headers[name.lower()] = value
    content = await reader.readexactly(int(headers["content-length"]))
    return Request(line, headers, json.loads(content))


def framed(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


def event(value):
    return b"data: %b\n\n" % json.dumps(value).encode()


def delta(finish_reason=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]})


def begun(*contents):
    return [STREAM_HEAD, *map(framed, contents)]


def stream(*contents):
    return [*begun(*contents), LAST_CHUNK]


def saying(*pieces):
    return stream(*(delta(content=piece) for piece in pieces), delta("stop"), DONE)


def response(status, content, headers=None):
    content = (content if isinstance(content, str) else json.dumps(content)).encode()
    headers = {"content-length": len(content), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return [f"HTTP/1.1 {status} Status\r\n{head}\r\n".encode() + content]


def endless(content):
    async def pour(writer):
        while True:
            writer.write(framed(content))
            await writer.drain()
            await asyncio.sleep(0)

    return pour
