"""The real outbox against the real idempotency layer, over a network that fails.

`history.py` says what can happen, `world.py` plays one history, and `search.py` looks for one that
fails.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from outlast._model.extras import missing_extra

__all__ = ["DeliveryReport", "SimulatedNetwork", "assert_never_lost_never_twice"]

if TYPE_CHECKING or find_spec("httpx"):
    from outlast.testing._delivery.network import SimulatedNetwork
    from outlast.testing._delivery.search import DeliveryReport, assert_never_lost_never_twice
else:  # so that `from outlast.testing import *` works all the same

    def _refuse(*_args: object, **_options: object) -> None:
        raise missing_extra("The simulated network", "http", "httpx")

    DeliveryReport = SimulatedNetwork = assert_never_lost_never_twice = _refuse
