"""Decides who may read the pages, and which requests may change something."""

import hmac
import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.requests import Request
from starlette.responses import Response

from outlast import InvalidOptionError
from outlast.dashboard._visit import Refusal

_LEAST_TOKEN_CHARS = 16
_HOST_NAME = r"[a-z0-9_.-]+"
_HOST_HEADER = re.compile(rf"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>{_HOST_NAME}))(?::[0-9]+)?")
_SET_BY_PROXIES = ("forwarded", "x-forwarded-for", "x-real-ip")


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class Guard:
    def __init__(self, token: str | None, hosts: Iterable[str], *, behind_login: bool) -> None:
        if token is not None and not (
            isinstance(token, str) and re.fullmatch(rf"[!-~]{{{_LEAST_TOKEN_CHARS},}}", token)
        ):
            raise InvalidOptionError(
                f"The token must be {_LEAST_TOKEN_CHARS} or more ASCII characters, with no space. "
                "Make one with: openssl rand -hex 16"
            )
        if isinstance(hosts, str):
            raise InvalidOptionError(f"hosts is {hosts!r:.60}. Give a list of names.")
        self._hosts = {str(name).lower() for name in hosts}
        for name in self._hosts:
            if not re.fullmatch(_HOST_NAME, name):
                raise InvalidOptionError(
                    f'{name!r:.60} is not a host name. Give one such as "ops.example.com", '
                    "with no scheme, port or wildcard."
                )
        self._token = token
        self._is_for_this_machine = token is None and not behind_login
        if self._hosts and self._is_for_this_machine:
            raise InvalidOptionError(
                "With hosts, other machines can reach the dashboard. Give it a token too, or "
                "behind_login=True if your own application checks who asks."
            )

    def check_address(self, request: Request) -> None:
        """Any site can point a name of its own at this machine, but no site owns an address."""
        found = _HOST_HEADER.fullmatch(request.headers.get("host", "").lower())
        host = found["v6"] or found["name"] if found else ""
        if not (host == "localhost" or host in self._hosts or _address(host)):
            raise Refusal(
                403,
                f'The dashboard does not answer to the name "{host}". Allow it with '
                "--allow-host or Dashboard(hosts=[...]).",
            )
        is_local = is_loopback(host) and (not request.client or is_loopback(request.client.host))
        is_relayed = any(name in request.headers for name in _SET_BY_PROXIES)
        if self._is_for_this_machine and (is_relayed or not is_local):
            raise Refusal(
                403,
                "Without a token, the dashboard serves only its own machine. Give it one, with "
                "$OUTLAST_UI_TOKEN or Dashboard(token=...).",
            )

    def check_origin(self, request: Request) -> None:
        """A browser sends one of these headers with every POST. Other clients act for nobody."""
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site is not None:
            is_own = site in ("same-origin", "none")
        else:
            is_own = origin is None or origin.partition("://")[2] == request.headers["host"]
        if not is_own:
            raise Refusal(403, "This request came from another site. Nothing was changed.")

    def admits(self, request: Request) -> bool:
        if self._token is None:
            return True
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        name, value = self._cookie()
        has_token = scheme.lower() == "bearer" and self.is_token(bearer)
        return has_token or _same(request.cookies.get(name, ""), value)

    def is_token(self, given: str) -> bool:
        return self._token is not None and _same(given.strip(), self._token)

    def remember(self, request: Request, response: Response) -> None:
        """With no path, the cookie is for the folder that the browser sees the dashboard in."""
        is_secure = request.scope.get("scheme") == "https"
        response.set_cookie(*self._cookie(), path=None, httponly=True, secure=is_secure)

    def _cookie(self) -> tuple[str, str]:
        """Ports share cookies, so each token has a name of its own."""
        digest = hmac.new(str(self._token).encode(), b"outlast dashboard", "sha256").hexdigest()
        return f"outlast-{digest[:8]}", digest[8:]


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
