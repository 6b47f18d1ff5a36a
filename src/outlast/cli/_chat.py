"""`outlast chat`: talks to an agent."""

import asyncio

import click

from outlast._model.limits import check_name
from outlast.cli._completion.files import gives, targets
from outlast.cli._engines import place_given
from outlast.cli._options import common_options


@click.command(short_help="Talk to an agent, or carry on with one.")
@click.argument("target", metavar="MODULE:AGENTS", shell_complete=targets(gives("Agents")))
@click.option("--id", "agent_id", metavar="ID", required=True, help="The agent's id, new or not.")
@common_options
def chat(target: str, agent_id: str, url: str | None, namespace: str, as_json: bool) -> None:
    """Send each line of input to an agent, show its answers, and ask for its approvals.

    MODULE is a file (app.py) or a module (shop.workflows). AGENTS is an Agents object, or a
    function that takes an engine and returns one. Ctrl-D ends the chat. After that, Ctrl-C or a
    crash, the same command carries on.
    """
    # Here, so that the other commands start without the agents' package.
    from outlast.cli._chat_agents import agents_from
    from outlast.cli._chat_input import Lines
    from outlast.cli._chat_talk import talk
    from outlast.cli._chat_views import JsonView, Output, TextView

    check_name(agent_id, "agent id")
    place = place_given(url, namespace)
    stdout = Output.reserved()
    lines = Lines.reserved()
    view = JsonView(stdout) if as_json else TextView(stdout, is_typed=lines.are_typed)

    async def carry_out() -> None:
        await talk(*await agents_from(target, place), agent_id, lines, view)

    asyncio.run(carry_out())
