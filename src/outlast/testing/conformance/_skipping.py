"""Skips a kit whose backend is not there, with one warning for all of its cases."""

import contextlib
import warnings
from collections.abc import Iterator
from unittest import SkipTest
from weakref import WeakKeyDictionary

from outlast.testing.conformance._unavailable import StateStoreUnavailableError

# Remembered, or each case would wait out the same timeout.
_reasons: WeakKeyDictionary[type, str] = WeakKeyDictionary()


@contextlib.contextmanager
def skipping_if_unavailable(kit: type) -> Iterator[None]:
    if kit in _reasons:
        raise SkipTest(_reasons[kit])
    try:
        yield
    except StateStoreUnavailableError as error:
        reason = f"{kit.__name__} is skipped, because its backend is unavailable: {error}"
        _reasons[kit] = reason
        with warnings.catch_warnings():
            warnings.simplefilter("always")  # a suite that makes warnings errors still skips
            warnings.warn(reason, stacklevel=1)
        raise SkipTest(reason) from None
