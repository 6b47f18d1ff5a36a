"""Checks a model's arguments for a tool, which are as hostile as whatever the model has read."""

import json
import math
from collections import Counter, deque
from typing import Any

from pydantic import BaseModel, ValidationError

from outlast._model.errors import InvalidInputError
from outlast._model.refusals import one_line

_PROBLEMS_SHOWN = 10


def parse(tool_name: str, shape: type[BaseModel], arguments: str) -> dict[str, Any]:
    """By the fields' aliases. Raises `InvalidInputError`, in words for the model."""
    try:
        parsed = shape.model_validate_json(text := arguments.strip() or "{}")
        json.loads(text, object_pairs_hook=_refuse_repeats)
        _refuse_non_finite(parsed.model_dump(exclude_unset=True, warnings=False))
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}"
            for each in error.errors()[:_PROBLEMS_SHOWN]
        )
    except Exception as error:  # also of a validator's own
        problems = one_line(error)
    else:
        return {each.alias or key: getattr(parsed, key) for key, each in shape.model_fields.items()}
    raise InvalidInputError(f'Invalid arguments for "{tool_name}": {problems}')


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    """An approver would read the first, and the tool get the last."""
    for name, count in Counter(name for name, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f'"{name[:100]}" is given twice')


def _refuse_non_finite(value: object) -> None:
    """NaN passes every check of the form `if amount > limit`."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        for each in value.values() if isinstance(value, dict) else value:
            _refuse_non_finite(each)
