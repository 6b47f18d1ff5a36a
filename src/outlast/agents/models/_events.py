"""Cuts the bytes of a response into JSON values. No I/O."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator

from outlast._model.limits import MAX_PAYLOAD_BYTES
from outlast.agents.models._failures import CHECK_THE_ADDRESS, MAX_ERROR_BYTES, Failure

# Each token comes in some 300 bytes of envelope, and reasoning is streamed too.
MAX_STREAM_BYTES = 256 * 1024 * 1024


class EventReader:
    """Reads server-sent events, or the one JSON document of a server that does not stream."""

    def __init__(self) -> None:
        self.is_done = False
        self._first_byte = b""
        self._line = bytearray()
        self._data = bytearray()
        self._is_error = False
        self._after_return = False
        self._size_bytes = 0

    def feed(self, chunk: bytes) -> Iterator[object]:
        self._size_bytes += len(chunk)
        if not self._first_byte:
            chunk = chunk.lstrip(BOM_UTF8 + b" \t\r\n")
            self._first_byte = chunk[:1]
        if self._first_byte == b"<":
            raise Failure("refused", "answered with a web page", remedy=CHECK_THE_ADDRESS)
        if self._first_byte == b"{":
            self._data += chunk
        elif chunk:
            yield from self._feed_lines(chunk)
        if len(self._line) + len(self._data) > MAX_PAYLOAD_BYTES:
            raise too_large(f"{MAX_PAYLOAD_BYTES >> 20} MiB in one event")
        if self._size_bytes > MAX_STREAM_BYTES:
            raise too_large(f"{MAX_STREAM_BYTES >> 20} MiB")

    def end(self) -> Iterator[object]:
        """The last event may lack its blank line."""
        yield from self._feed_lines(b"\n\n\n")

    def _feed_lines(self, chunk: bytes) -> Iterator[object]:
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        for part in chunk.splitlines(keepends=True):
            self._line += part
            if part.endswith((b"\n", b"\r")) and not self.is_done:
                line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
                field, _, value = line.partition(b":")
                if field in (b"data", b"error"):  # the latter from older llama.cpp
                    self._data += value + b"\n"
                if field == b"error" or (field == b"event" and value.strip() == b"error"):
                    self._is_error = True
                if not line:
                    yield from self._end_event()

    def _end_event(self) -> Iterator[object]:
        text, is_error = self._data.decode(errors="replace").strip(), self._is_error
        self._data, self._is_error = bytearray(), False
        if text == "[DONE]":
            self.is_done = True
        elif text:
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                value = text[:MAX_ERROR_BYTES]
                if not is_error:
                    raise Failure("broken_stream", "sent what is not JSON", value) from None
            is_bare = is_error and not (isinstance(value, dict) and value.get("error"))
            yield {"error": value} if is_bare else value


def too_large(limit: str) -> Failure:
    remedy = 'Limit its answers, as with options={"max_completion_tokens": 4096}.'
    return Failure("refused", f"answered with more than {limit}", remedy=remedy)
