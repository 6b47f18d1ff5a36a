"""Why a value cannot be stored, and where in it the trouble lies."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar

from outlast._model.limits import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES_WITH_BLOBS, printable
from outlast._model.records import is_secret

_MAX_PLACE_CHARS = 160

# Set by whoever encodes for an engine, and asked only about a payload past the plain limit.
# None where a blob store would make no difference.
ALLOWS_LARGE: ContextVar[Callable[[], bool] | None] = ContextVar(
    "outlast_allows_large", default=None
)


class Refusal(Exception):
    """Raised inside the codec, which turns it into a public error that names the value."""

    def __init__(self, cause: str, remedy: str = "", place: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.place = place

    def inside(self, part: str) -> None:
        """Note, while unwinding, the part of its container that was refused."""
        self.place = part + self.place

    def __str__(self) -> str:
        place = self.place
        if len(place) > _MAX_PLACE_CHARS:
            place = f"{place[: _MAX_PLACE_CHARS // 2]}...{place[-_MAX_PLACE_CHARS // 2 :]}"
        return printable(f"{f'the value at {place}' if place else 'it'} {self.cause}")


class TooLarge(Refusal):
    """The encoding would pass the payload limit."""

    def __init__(self, limit_bytes: int, *, blobs_would_help: bool = False) -> None:
        remedy = "Keep large data elsewhere and pass a reference to it, such as a path or a key."
        if blobs_would_help:
            most = MAX_PAYLOAD_BYTES_WITH_BLOBS >> 20
            remedy += f" Or use a blob store, for up to {most} MiB: Engine(blobs=...) or --blobs."
        super().__init__(f"takes more than {limit_bytes >> 20} MiB", remedy)


def require_room(size_bytes: int) -> None:
    """For a payload that is known to pass the plain limit."""
    allows_large = ALLOWS_LARGE.get()
    if allows_large is None or not allows_large():
        raise TooLarge(MAX_PAYLOAD_BYTES, blobs_would_help=allows_large is not None)
    if size_bytes > MAX_PAYLOAD_BYTES_WITH_BLOBS:
        raise TooLarge(MAX_PAYLOAD_BYTES_WITH_BLOBS)


def allowing_large(is_allowed: bool) -> contextlib.AbstractContextManager[None]:
    return _asking(lambda: is_allowed)


def ignoring_blobs() -> contextlib.AbstractContextManager[None]:
    """For what never goes to a blob store."""
    return _asking(None)


@contextlib.contextmanager
def _asking(allows_large: Callable[[], bool] | None) -> Iterator[None]:
    token = ALLOWS_LARGE.set(allows_large)
    try:
        yield
    finally:
        ALLOWS_LARGE.reset(token)


def unstorable(value: object) -> Refusal:
    """The refusal for a value whose type the encoding at hand does not know."""
    if is_secret(type(value)):
        return Refusal(
            f"is a secret ({type(value).__name__}), which would come back masked",
            "Pass the name of the secret instead, and look it up in the step that needs it.",
        )
    return Refusal(f"is of type {type(value).__name__}, which would not come back as it is")


def key_place(key: object) -> str:
    """How a place names the entry of a mapping. Only plain keys are shown."""
    if type(key) is str:
        return f".{key}" if key.isidentifier() and len(key) <= 60 else f"[{key[:60]!r}]"
    if type(key) is int and key.bit_length() <= 64:
        return f"[{key}]"
    return f"[<{type(key).__name__}>]"


def place_of(keys: Iterable[object]) -> str:
    """A place such as `.items[2].price`."""
    return "".join(map(key_place, keys))


def one_line(error: BaseException) -> str:
    """The type and the first line of somebody else's exception."""
    try:
        line = str(error).strip().partition("\n")[0]
    except Exception:
        line = ""
    name = type(error).__name__
    return printable(f"{name}: {line[:300].rstrip('.')}" if line else name)
