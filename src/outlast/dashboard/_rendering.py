"""Turns templates and the package's files into responses."""

import hashlib
import secrets
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from outlast._model.limits import printable
from outlast.dashboard._visit import link
from outlast.dashboard._wording import FILTERS

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with less, a form's Origin would be "null"
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
STATIC_TYPES = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}


@cache
def _content(name: str) -> bytes:
    return (files("outlast.dashboard") / "static" / name).read_bytes()


@cache
def _static_link(name: str) -> str:
    return f"{name}?{hashlib.sha256(_content(name)).hexdigest()[:12]}"


def static_file(name: str) -> Response:
    for_good = {"Cache-Control": "max-age=31536000, immutable"}  # its link changes when it does
    return Response(_content(name), headers=for_good, media_type=STATIC_TYPES[name])


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("outlast.dashboard"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(FILTERS)
    environment.globals.update(link=link, static=_static_link, new_id=secrets.token_hex)
    return environment


def render(template: str, values: Mapping[str, Any], status: int) -> Response:
    defaults: dict[str, Any] = {"notice": None, "problem": None, "typed": {}}
    text = _environment().get_template(f"{template}.html").render({**defaults, **values})
    return HTMLResponse(text.encode(errors="backslashreplace"), status)
