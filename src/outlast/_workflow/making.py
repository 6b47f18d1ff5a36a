"""Makes the calls for local and remote steps and for their undos, refusing what cannot work."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from outlast._model.codec import UNTYPED, Codec, codec_for, encode_message
from outlast._model.errors import WorkflowCodeError
from outlast._model.fingerprint import fingerprint
from outlast._model.journal import CommandKind
from outlast._model.limits import check_name
from outlast._workflow.calls import StepCall
from outlast._workflow.decorator import Workflow
from outlast._workflow.sites import Site
from outlast._workflow.steps import ONE_TRY, StepPolicy, StepShape, step_policy

if TYPE_CHECKING:
    from outlast._workflow.body import Body


class _Discarding(Codec):
    """Nobody reads an undo's result, so one that cannot be stored must not fail it."""

    def _encode(self, value: Any) -> str:
        return "null"


_DISCARDING = _Discarding()


def _unwrapped(
    body: "Body", function: Callable[..., object], args: tuple[object, ...]
) -> tuple[StepShape, tuple[object, ...], dict[str, object]]:
    keywords: dict[str, object] = {}
    while isinstance(function, functools.partial):
        args, keywords = (*function.args, *args), {**function.keywords, **keywords}
        function = function.func
    return body.definition.step_shapes.of(function), args, keywords


def local_step(
    body: "Body",
    kind: CommandKind,
    site: Site | None,
    function: Callable[..., object],
    args: tuple[object, ...],
    name: str | None,
    returns: object,
    check_args: bool,
) -> StepCall:
    """A transaction's function takes a connection first."""
    if isinstance(function, Workflow):
        raise WorkflowCodeError(
            f'"{function.name}" is a workflow, and ctx.{kind} runs plain functions. Write '
            f"ctx.child({function.name}, input)."
        )
    given = (None, *args) if kind == "transaction" else args
    shape, all_args, keywords = _unwrapped(body, function, given)
    name = shape.name if name is None else check_name(name, "step name")
    if name is None:
        raise WorkflowCodeError(
            f'A lambda has no name to record. Write ctx.{kind}(lambda: ..., name="...").'
        )
    named = shape.name_arguments(name, all_args, keywords)
    if kind == "transaction":
        if shape.is_async:
            raise WorkflowCodeError(
                f'Transaction "{name}" is an async function. Write it as def {name}(connection, '
                "...): it runs on a thread, with a blocking connection."
            )
        place = len(all_args) - len(given)
        if place < len(shape.positional):
            del named[shape.positional[place]]
    return StepCall(
        kind,
        site=site,
        args=fingerprint(named) if check_args and named else None,
        name=name,
        codec=shape.codec if returns is None else codec_for(returns),
        policy=ONE_TRY,
        function=function,
        arguments=args,
        is_async=shape.is_async,
    )


def remote_step(
    site: Site | None, name: str, input: object, codec: Codec, policy: StepPolicy
) -> StepCall:
    return StepCall(
        "remote_step",
        site=site,
        args=None if input is None else fingerprint({"input": input}),
        timeout_s=policy.timeout_s,
        name=name,
        codec=codec,
        policy=policy,
        input=encode_message(input, f'The input of remote step "{name}"'),
    )


def checked_undo(body: "Body", step: StepCall, undo: object) -> Callable[..., object] | str:
    """Now, rather than when it is needed."""
    if isinstance(undo, str):
        return check_name(undo, "handler name")
    if isinstance(undo, Workflow):
        raise WorkflowCodeError(
            f'The undo of step "{step.name}" is the workflow "{undo.name}". Give a plain function '
            "that takes the step's result; to run a workflow after a failure, use on_error."
        )
    if not callable(undo):
        raise WorkflowCodeError(
            f'The undo of step "{step.name}" is a {type(undo).__name__}. Give a function that '
            "takes the step's result, as in undo=refund."
        )
    shape, args, keywords = _unwrapped(body, undo, (None,))
    try:
        shape.name_arguments(step.name, args, keywords)
    except WorkflowCodeError:
        raise WorkflowCodeError(
            f'The undo of step "{step.name}" must take one argument, the result of that step. '
            "Bind any others with functools.partial."
        ) from None
    return undo


def undo_of(body: "Body", step: StepCall, encoded_result: str) -> StepCall:
    """It is tried as often, and under the same limit, as its step."""
    undo, result = step.undo, step.codec.decode(encoded_result)
    if isinstance(undo, str):
        policy = step_policy(undo, step.policy.attempts, step.policy.timeout_s)
        call = remote_step(step.site, undo, result, UNTYPED, policy)
    else:
        assert undo is not None
        name = _unwrapped(body, undo, ())[0].name or f"undo_{step.name}"[:255]
        check_args = step.args is not None or not step.arguments
        call = local_step(body, "step", step.site, undo, (result,), name, None, check_args)
        call.codec, call.policy = _DISCARDING, step.policy
        call.limit, call.fairness_key = step.limit, step.fairness_key
    call.undoes = step.n
    return call
