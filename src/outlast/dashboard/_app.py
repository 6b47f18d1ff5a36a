"""`Dashboard`: takes each request past the guard to its page or its action."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from outlast import (
    Engine,
    EngineClosedError,
    HistoryError,
    InvalidOptionError,
    OutlastError,
    RunConflictError,
    RunFinishedError,
    RunStateError,
    StoreError,
    StoreUnavailableError,
)
from outlast.agents import Agents
from outlast.dashboard import _actions, _agents, _overview, _run
from outlast.dashboard._guard import Guard
from outlast.dashboard._rendering import HEADERS, STATIC_TYPES, render, static_file
from outlast.dashboard._visit import Refusal, View, Visit, link

MAX_FORM_BYTES = 1024 * 1024
_MAX_FIELDS = 20

_PAGES: dict[str, Callable[[Visit], Awaitable[View | Response]]] = {
    "": _overview.overview,
    "runs": _overview.runs,
    "search": _overview.search,
    "workers": _overview.workers,
    "run": _run.run,
    "value": _run.value,
    "history": _run.history,
    "agents": _agents.agents,
    "agent": _agents.agent,
}
_FILES = ("value", "history")
_STATUS_OF: tuple[tuple[type[Exception] | tuple[type[Exception], ...], int], ...] = (
    (LookupError, 404),
    ((RunConflictError, RunFinishedError, RunStateError), 409),
    (HistoryError, 500),
    ((StoreError, EngineClosedError), 503),
)


class Dashboard:
    """An ASGI app, which can be mounted under any path. The engine must be open on its loop.

    It serves its own machine alone, unless it has a `token`, or is `behind_login` in an application
    that checks who asks. `hosts` are the names that it answers to besides `localhost`.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        read_only: bool = False,
        token: str | None = None,
        hosts: Iterable[str] = (),
        behind_login: bool = False,
    ) -> None:
        if not isinstance(engine, Engine):  # not shown: a URL may hold a password
            raise InvalidOptionError(
                f"engine is a {type(engine).__name__}. Give an Engine, such as "
                "Engine(url, work=False), and open it when your application starts."
            )
        self._engine = engine
        self._agents = Agents(engine)
        self._read_only = read_only
        self._guard = Guard(token, hosts, behind_login=behind_login)
        self._router = Router([Route("/{page:path}", self._answer, methods=["GET", "POST"])])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        try:
            response = await self._guarded(request, request.path_params["page"])
        except (Refusal, OutlastError) as error:
            # A page comes back with the database. What a form was told must stay to be read.
            is_page = request.method == "GET" and request.path_params["page"] not in _FILES
            may_pass = is_page and isinstance(error, StoreUnavailableError)
            heading = "Cannot do this" if request.method == "POST" else "Cannot show this"
            view = View("problem", {"heading": heading}, is_live=may_pass)
            response = self._render(request, view, _status_of(error), problem=str(error))
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _guarded(self, request: Request, page: str) -> Response:
        if page in STATIC_TYPES:  # for anyone, or a refusal would have no style
            return static_file(page)
        self._guard.check_address(request)
        if page not in _PAGES:
            raise Refusal(404, "There is no such page. Check the address.")
        form = None
        if request.method == "POST":
            self._guard.check_origin(request)
            form = await _form_of(request)
        if not self._guard.admits(request) or (form is not None and "token" in form):
            return self._sign_in(request, page, form or {})
        request.state.outlast_admitted = True
        now = datetime.fromtimestamp(self._engine.store.now(), UTC)
        visit = Visit(self._engine, self._agents, request.query_params, now)
        if form is not None:
            return await self._act(request, visit, page, form)
        answer = await _PAGES[page](visit)
        if isinstance(answer, Response):
            return answer
        notice = _actions.NOTICES.get(visit.text("done"))
        return self._render(request, answer, 200, now=now, notice=notice)

    async def _act(
        self, request: Request, visit: Visit, page: str, form: Mapping[str, str]
    ) -> Response:
        if self._read_only:
            raise Refusal(403, "This dashboard is read-only. Nothing was changed.")
        try:
            return RedirectResponse(await _actions.carry_out(visit, page, form), 303)
        except OutlastError as error:
            # The page again, with what was typed. Failing that, it is still the action's error
            # that says whether anything was changed.
            with contextlib.suppress(OutlastError):
                if isinstance(view := await _PAGES[page](visit), View):
                    values = {"now": visit.now, "problem": str(error), "typed": form}
                    return self._render(request, view, _status_of(error), **values)
            raise

    def _sign_in(self, request: Request, page: str, form: Mapping[str, str]) -> Response:
        if "token" in form and self._guard.is_token(form["token"]):
            query = request.scope["query_string"].decode("latin-1")
            response = RedirectResponse(f"./{page}?{query}".removesuffix("?"), 303)
            self._guard.remember(request, response)
            return response
        problem = "That is not the token." if "token" in form else None
        refusal = self._render(request, View("sign_in", is_live=False), 401, problem=problem)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _render(self, request: Request, view: View, status: int, **values: Any) -> Response:
        page, is_admitted = request.path_params["page"], hasattr(request.state, "outlast_admitted")
        query = {k: v for k, v in request.query_params.items() if k != "done"}
        frame = {
            "page": page,
            "up": "../" * page.count("/"),
            "here": link(page, **query),
            "is_live": view.is_live,
            "read_only": self._read_only,
            "namespace": self._engine.options["namespace"] if is_admitted else None,
        }
        return render(view.template, frame | view.values | values, status)


def _status_of(error: Exception) -> int:
    if isinstance(error, Refusal):
        return error.status
    return next((status for kinds, status in _STATUS_OF if isinstance(error, kinds)), 400)


async def _form_of(request: Request) -> dict[str, str]:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_FORM_BYTES:
                raise Refusal(
                    413,
                    f"The form is larger than {MAX_FORM_BYTES >> 20} MiB. Nothing was changed. "
                    "Send a large payload with `outlast signal ID NAME @FILE`.",
                )
        fields = parse_qsl(body.decode(), errors="strict", max_num_fields=_MAX_FIELDS)
    except (ValueError, ClientDisconnect):
        raise Refusal(400, "The form cannot be read. Send it URL-encoded, as UTF-8.") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}
