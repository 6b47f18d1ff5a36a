"""Lets a kit's case be a coroutine, in a suite that has no plugin for those."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

P = ParamSpec("P")


def on_own_loop(case: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Make a plain function of an async one. The thread's current loop is left as it was."""

    @functools.wraps(case)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(case(*args, **kwargs))

    return run
