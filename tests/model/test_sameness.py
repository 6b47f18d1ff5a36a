"""Values that are equal and yet not the same are told apart at any depth."""

from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from outlast._model.sameness import is_same


class Box(BaseModel):
    content: Any


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"a": x}, lambda x: Box(content=[x])])
@pytest.mark.parametrize(
    ("one", "other"),
    [(Decimal("1.0"), Decimal("1.00")), (0.0, -0.0), (1, True), (1.0, Decimal("1.0")), ((1,), [1])],
)
def test_equal_is_not_enough(wrap, one, other):
    assert is_same(wrap(one), wrap(one))
    assert not is_same(wrap(one), wrap(other))
