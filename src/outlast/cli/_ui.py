"""`outlast ui`: serves the dashboard."""

import asyncio
import socket
import sys

import click

from outlast._model.extras import missing_extra
from outlast.cli._database import reader, require_lasting
from outlast.cli._exits import Mistake
from outlast.cli._kinds import Number
from outlast.cli._options import common_options
from outlast.cli._streams import Stdout, note

_SHUTDOWN_S = 5


@click.command(short_help="Serve the dashboard.")
@click.option(
    "--port",
    metavar="N",
    type=Number(0, 65_535),
    default=8700,
    show_default=True,
    help="The port to listen on; 0 takes a free one.",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs a token.",
)
@click.option(
    "--token",
    metavar="TEXT",
    envvar="OUTLAST_UI_TOKEN",
    help="What visitors must sign in with.  [default: $OUTLAST_UI_TOKEN]",
)
@click.option(
    "--allow-host",
    "names",
    metavar="NAME",
    multiple=True,
    help="A name by which browsers reach it, besides localhost. It needs a token.",
)
@click.option("--read-only", is_flag=True, help="Show everything, and change nothing.")
@common_options
def ui(
    port: int,
    host: str,
    token: str | None,
    names: tuple[str, ...],
    read_only: bool,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Serve web pages that show every run, and can signal, cancel, retry and fork them."""
    from outlast.dashboard import Dashboard
    from outlast.dashboard._guard import is_loopback

    try:
        import uvicorn
    except ImportError as error:
        raise missing_extra("`outlast ui`", "dashboard", error) from None

    stdout = Stdout(sys.stdout)
    if token is None and (names or not is_loopback(host)):
        raise Mistake(
            f'At "{names[0] if names else host}" other machines could reach the dashboard, so it '
            "needs a token. Set one first: export OUTLAST_UI_TOKEN=$(openssl rand -hex 16)"
        )
    if token is not None and host and ":" not in host:
        names = (*names, host)
    engine = require_lasting(reader(url, namespace))
    config = uvicorn.Config(
        Dashboard(engine, read_only=read_only, token=token, hosts=names),
        lifespan="off",
        ws="none",
        log_level="warning",
        timeout_graceful_shutdown=_SHUTDOWN_S,
    )

    async def serve() -> None:
        async with engine:
            with _listening(host, port) as listener:
                address = _address_of(listener)
                if as_json:
                    stdout.json({"url": address})
                else:
                    stdout.lines([address])
                note("The dashboard is at that address. Press Ctrl-C to stop it.")
                await uvicorn.Server(config).serve([listener])

    asyncio.run(serve())


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise Mistake(
            f'Cannot listen on port {port} of "{host}": {cause}. Give another --port or --host.'
        ) from None


def _address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
