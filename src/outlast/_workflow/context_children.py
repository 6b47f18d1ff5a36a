"""The part of `Context` that starts other runs."""

from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from outlast._model.codec import UNTYPED
from outlast._model.runs import RunResult
from outlast._workflow import children
from outlast._workflow.calls import ChildCall
from outlast._workflow.children import ChildRun
from outlast._workflow.decorator import Startable, StartableAlone
from outlast._workflow.sites import calling_site

if TYPE_CHECKING:
    from outlast._workflow.body import Body

In = TypeVar("In")
Out = TypeVar("Out")


class ChildContext:
    _body: "Body"

    @overload
    def child(
        self, workflow: Startable[In, Out], input: In, *, id: str | None = None
    ) -> Coroutine[Any, Any, Out]: ...
    @overload
    def child(
        self, workflow: StartableAlone[Out], input: None = None, *, id: str | None = None
    ) -> Coroutine[Any, Any, Out]: ...
    @overload
    def child(
        self, workflow: str, input: object = None, *, id: str | None = None, returns: type[Out]
    ) -> Coroutine[Any, Any, Out]: ...
    @overload
    def child(
        self, workflow: str, input: object = None, *, id: str | None = None, returns: object = None
    ) -> Coroutine[Any, Any, Any]: ...
    def child(
        self,
        workflow: object,
        input: object = None,
        *,
        id: str | None = None,
        returns: object = None,
    ) -> Coroutine[Any, Any, Any]:
        """Start a run, and wait for its output or its exception. Cancelling the wait cancels it.

        As with `Engine.start`, an `id` that exists gives that run. `returns` is the output's type,
        for a workflow that is given by name.
        """
        [call] = children.calls_for(workflow, [input], calling_site(), returns, id)
        return self._body.track(call, children.run(self._body, call))

    @overload
    def start_child(
        self, workflow: Startable[In, Out], input: In, *, id: str | None = None
    ) -> Coroutine[Any, Any, ChildRun[Out]]: ...
    @overload
    def start_child(
        self, workflow: StartableAlone[Out], input: None = None, *, id: str | None = None
    ) -> Coroutine[Any, Any, ChildRun[Out]]: ...
    @overload
    def start_child(
        self, workflow: str, input: object = None, *, id: str | None = None, returns: type[Out]
    ) -> Coroutine[Any, Any, ChildRun[Out]]: ...
    @overload
    def start_child(
        self, workflow: str, input: object = None, *, id: str | None = None, returns: object = None
    ) -> Coroutine[Any, Any, ChildRun[Any]]: ...
    def start_child(
        self,
        workflow: object,
        input: object = None,
        *,
        id: str | None = None,
        returns: object = None,
    ) -> Coroutine[Any, Any, ChildRun[Any]]:
        """Start a run, and give a handle on it once it exists."""
        [call] = children.calls_for(workflow, [input], calling_site(), returns, id)
        call.kind = "start_child"
        return self._body.track(call, children.start(self._body, call))

    @overload
    def all(
        self, workflow: Startable[In, Out], inputs: Iterable[In], *, concurrency: int | None = None
    ) -> Coroutine[Any, Any, list[Out]]: ...
    @overload
    def all(
        self,
        workflow: str,
        inputs: Iterable[object],
        *,
        concurrency: int | None = None,
        returns: type[Out],
    ) -> Coroutine[Any, Any, list[Out]]: ...
    @overload
    def all(
        self,
        workflow: str,
        inputs: Iterable[object],
        *,
        concurrency: int | None = None,
        returns: object = None,
    ) -> Coroutine[Any, Any, list[Any]]: ...
    def all(
        self,
        workflow: object,
        inputs: Iterable[object],
        *,
        concurrency: int | None = None,
        returns: object = None,
    ) -> Coroutine[Any, Any, list[Any]]:
        """A child for each input, at most `concurrency` at a time. The outputs, in input order.

        The first failure cancels the rest, and is raised once they have ended.
        """
        return self._fan("all", workflow, inputs, concurrency, returns)

    @overload
    def all_settled(
        self, workflow: Startable[In, Out], inputs: Iterable[In], *, concurrency: int | None = None
    ) -> Coroutine[Any, Any, list[RunResult[Out]]]: ...
    @overload
    def all_settled(
        self,
        workflow: str,
        inputs: Iterable[object],
        *,
        concurrency: int | None = None,
        returns: type[Out],
    ) -> Coroutine[Any, Any, list[RunResult[Out]]]: ...
    @overload
    def all_settled(
        self,
        workflow: str,
        inputs: Iterable[object],
        *,
        concurrency: int | None = None,
        returns: object = None,
    ) -> Coroutine[Any, Any, list[RunResult[Any]]]: ...
    def all_settled(
        self,
        workflow: object,
        inputs: Iterable[object],
        *,
        concurrency: int | None = None,
        returns: object = None,
    ) -> Coroutine[Any, Any, list[RunResult[Any]]]:
        """As `all`, but every child runs to its end, and each gives a `RunResult`."""
        return self._fan("all_settled", workflow, inputs, concurrency, returns)

    def _fan(
        self,
        method: str,
        workflow: object,
        inputs: Iterable[object],
        concurrency: int | None,
        returns: object,
    ) -> Coroutine[Any, Any, list[Any]]:
        site = calling_site()
        calls = children.calls_for(
            workflow, children.fan_inputs(inputs, concurrency), site, returns
        )
        label = ChildCall.of(calls[0].name if calls else "...", "null", site, UNTYPED)
        label.method, label.settles = method, method == "all_settled"
        return self._body.track(label, children.fan(self._body, label, calls, concurrency))
