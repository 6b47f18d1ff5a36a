"""The real outbox against the real idempotency layer, over a network that fails.

`history.py` says what can happen, `world.py` plays one history, and `search.py` generates them.
"""

from importlib.util import find_spec

if find_spec("httpx") is None:
    raise ImportError('The simulated network needs httpx. Install it: pip install "outlast[http]"')
