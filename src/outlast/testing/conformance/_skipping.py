"""Skips a kit whose backend is not there, with one warning for all of its cases."""

import contextlib
import warnings
from collections.abc import Iterator
from unittest import SkipTest
from weakref import WeakSet

from outlast.testing.conformance._unavailable import StateStoreUnavailableError

_warned: WeakSet[type] = WeakSet()


@contextlib.contextmanager
def skipping_if_unavailable(kit: type) -> Iterator[None]:
    try:
        yield
    except StateStoreUnavailableError as error:
        reason = f"{kit.__name__} is skipped, because its backend is unavailable: {error}"
        if kit not in _warned:
            _warned.add(kit)
            with warnings.catch_warnings():
                warnings.simplefilter("always")  # a suite that makes warnings errors still skips
                warnings.warn(reason, stacklevel=1)
        raise SkipTest(reason) from None
