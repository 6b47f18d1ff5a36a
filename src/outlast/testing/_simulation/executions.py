"""Wraps steps and handlers, so that faults strike on both sides of them and the checks see them."""

import asyncio
import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from outlast._workflow.steps import current_step, is_async
from outlast.testing._simulation.faults import LOSSES, Kind
from outlast.testing._simulation.node import Node
from outlast.testing._simulation.trace import Execution
from outlast.testing._simulation.visits import visiting
from outlast.testing._virtual_loop import as_on_a_thread
from outlast.transports.contract import Handler

__tracebackhide__ = True

_KINDS = (Kind.SLOW, *LOSSES)


def watched_step(execution: Execution, function: Callable[..., Any]) -> Callable[..., Any]:
    assert execution.call is not None
    is_transaction = execution.call.kind == "transaction"

    async def on_loop(*arguments: Any) -> Any:
        await _let_pass(approach(execution), execution.node)
        return await _await(execution, lambda: function(*arguments))

    def on_thread(*arguments: Any) -> Any:
        begin(execution)
        try:
            result = function(*arguments)
        except Exception as error:
            execution.error = error
            if not is_transaction:
                execution.node.delay_s += _depart(execution)
            raise
        if is_transaction:
            return result  # its commit has the sites
        if not inspect.isawaitable(result):
            execution.node.delay_s += _depart(execution)
            return result
        rest = _await(execution, lambda: result)
        if inspect.iscoroutine(result):
            weakref.finalize(rest, result.close)  # the engine may close `rest` before it begins
        return rest

    if is_async(function) and not is_transaction:
        return on_loop
    execution.node.next_execution = execution  # for the job that the engine submits next
    return on_thread


def watched_handler(node: Node, handler: Handler) -> Handler:
    async def call(*arguments: Any) -> Any:
        with as_on_a_thread():
            result = handler(*arguments)
        return await result if inspect.isawaitable(result) else result

    async def serve(*arguments: Any) -> Any:
        step = current_step()
        execution = Execution(node, step.run_id, step.name, step.attempt)
        await _let_pass(approach(execution), node)
        return await _await(execution, lambda: call(*arguments))

    # The engine reads the handler's parameter and its annotation.
    return functools.update_wrapper(serve, handler, assigned=(), updated=())


def approach(execution: Execution) -> float:
    """Meet the site before it, and give the delay."""
    node = execution.node
    execution.place = node.cluster.next_place(execution.run_id, "step")
    fault = node.meet("before-step", execution.place, _KINDS, execution)
    return 0.0 if fault is None else fault.delay_s


def end(execution: Execution) -> None:
    node = execution.node
    if execution in node.executions:
        del node.executions[execution]
        node.note("ended", execution)
        node.cluster.progressed()


def begin(execution: Execution) -> None:
    node, is_first = execution.node, execution.key is None
    node.executions[execution] = None
    if is_first:
        execution.key = current_step().idempotency_key
        if (row := node.cluster.database.rows.get(execution.run_id)) is not None:
            execution.generation = row.ties.generation
        node.note("began", execution)
        node.cluster.auditor.step_begins(execution)


def _depart(execution: Execution) -> float:
    fault = execution.node.meet("after-step", execution.place, _KINDS, execution)
    return 0.0 if fault is None else fault.delay_s


async def _await(execution: Execution, call: Callable[[], Awaitable[Any]]) -> Any:
    noun = "The handler of remote step" if execution.call is None else "Step"
    begin(execution)
    try:
        try:
            with visiting(execution.node, f'{noun} "{execution.name}" of run "{execution.run_id}"'):
                result = await call()
        except Exception as error:
            execution.error = error
            await _let_pass(_depart(execution), execution.node)
            raise
        await _let_pass(_depart(execution), execution.node)
        return result
    finally:
        end(execution)


async def _let_pass(delay_s: float, node: Node) -> None:
    """A process that is paused or dead gets no further than this."""
    if delay_s or not node.is_running:
        await asyncio.sleep(delay_s)
