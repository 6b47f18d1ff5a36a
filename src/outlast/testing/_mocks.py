"""Lets a mock from `unittest.mock` pass for the function that it replaces.

A step's name, its arguments' names and its result's type come from its function. A mock has none
of these, so they are read from the attribute that holds it and from its spec.
"""

import copy
import dataclasses
import inspect
from collections.abc import Awaitable, Callable
from types import MethodType
from typing import Any

from outlast._model.codec import codec_for
from outlast._model.records import fields_of
from outlast._workflow.definition import Definition
from outlast._workflow.steps import StepShape, StepShapes


def seeing_through_mocks(definition: Definition) -> Definition:
    """A copy, since engines that are not under test share the definition."""
    own = copy.copy(definition)
    vars(own)["step_shapes"] = _Shapes(definition.step_shapes)
    return own


def with_plain_result(function: Callable[..., Any]) -> Callable[..., Any]:
    """A mock that was given no result makes one up, which cannot be stored. Give None instead."""
    if (mock := _mock_in(function)) is None:
        return function

    async def awaited(result: Awaitable[object]) -> object:
        return _unless_made_up(await result)

    def call(*args: Any, **keywords: Any) -> Any:
        result = function(*args, **keywords)
        return awaited(result) if inspect.iscoroutine(result) else _unless_made_up(result)

    async def call_async(*args: Any, **keywords: Any) -> Any:
        return await awaited(function(*args, **keywords))

    # Not by inspection, to which the mock of a plain method looks like a coroutine function.
    return call_async if hasattr(type(mock), "assert_awaited") else call


class _Shapes(StepShapes):
    def __init__(self, shared: StepShapes) -> None:
        self._shared = shared

    def of(self, function: Callable[..., object]) -> StepShape:
        if (mock := _mock_in(function)) is None:
            return self._shared.of(function)
        if (method := _method_in_spec(mock)) is not None:
            return self._shared.of(method)
        shape = self._shared.of(function)
        name = mock._mock_name or type(mock).__name__
        return dataclasses.replace(shape, name=name, codec=codec_for(_result_type(mock)))


def _mock_in(value: object) -> Any:
    """The mock that `value` is, or that autospec wrapped it around. No import of unittest."""
    if inspect.isfunction(value):
        value = vars(value).get("mock", value)
    return value if hasattr(type(value), "mock_add_spec") else None


def _method_in_spec(mock: Any) -> Any:
    if (spec := getattr(mock._mock_parent, "_spec_class", None)) is None:
        return None
    name = mock._mock_name
    if inspect.isfunction(found := inspect.getattr_static(spec, name, None)):
        return MethodType(found, spec)
    return getattr(spec, name) if isinstance(found, staticmethod | classmethod) else None


def _result_type(mock: Any) -> Any:
    signature = mock._spec_signature or inspect.Signature()
    if (
        not isinstance(written := signature.return_annotation, str)
        and written is not signature.empty
    ):
        return type(None) if written is None else written
    result = mock.return_value
    return Any if _mock_in(result) is not None or fields_of(result) is None else type(result)


def _unless_made_up(result: Any) -> object:
    if _mock_in(result) is None or result._mock_new_name != "()":
        return result
    was_given = (not name.startswith("_") and name != "method_calls" for name in vars(result))
    return result if any(was_given) else None
