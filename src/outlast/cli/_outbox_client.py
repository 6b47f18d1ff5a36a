"""The httpx client with which `outlast outbox flush` sends: the user's own, or a plain one."""

import inspect
from typing import Any

from outlast._showing.tracebacks import brief_exception
from outlast.cli._exits import Mistake
from outlast.cli._modules import named_by
from outlast.outbox._requests import import_httpx


def client_from(target: str | None) -> Any:
    """Async or blocking. `target` is the `MODULE:NAME` of one, or of a function that gives one."""
    httpx = import_httpx()
    if target is None:
        try:
            return httpx.AsyncClient()
        except Exception as error:  # whose message may quote a proxy's password
            raise Mistake(
                f"Cannot make an httpx client ({type(error).__name__}). Check the variables for "
                "proxies and certificates, or give --client."
            ) from None
    found = named_by(target, "client")
    if callable(found) and not inspect.iscoroutinefunction(found):
        try:
            found = found()
        except (Exception, SystemExit) as error:
            raise Mistake(f"Calling {target} failed.\n{brief_exception(error)}") from None
    if not isinstance(found, httpx.Client | httpx.AsyncClient):
        raise Mistake(
            f"{target} gives a {type(found).__name__}. Name an httpx client, or a plain function "
            "that returns one."
        )
    return found
