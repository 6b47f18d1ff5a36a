"""The state store's kit: `kit.py` gathers the cases, which have a module for each topic."""

import pytest

_TOPICS = ("bench", "claims", "mail", "notes", "outside", "runs", "ties", "transactions")

# So that a failure shows the values, and `python -O` does not pass every store.
pytest.register_assert_rewrite(*(f"{__name__}.{topic}" for topic in _TOPICS))
