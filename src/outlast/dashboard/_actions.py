"""What the buttons do. Each gives the address to go to next."""

import re
from collections.abc import Mapping

from outlast import InvalidOptionError, RawJson, RunStateError
from outlast.dashboard._visit import Visit, link

# The address names a notice and never holds its words, so no link can put words on the page.
NOTICES: dict[str | None, str] = {
    "signal": "The signal was sent.",
    "repeat": "That form had been sent before. The signal counts once.",
    "cancel": "The run was asked to stop.",
    "retry": "The run was retried.",
    "fork": "This is the new run. The one that it was forked from is unchanged.",
    "approve": "The call was approved.",
    "deny": "The call was denied.",
}


async def carry_out(visit: Visit, page: str, form: Mapping[str, str]) -> str:
    engine, action = visit.engine, form.get("action")
    target, done = visit.id, action
    match page, action:
        case "run", "signal":
            text = form.get("payload", "").strip()
            payload = RawJson(text) if text else None
            if not await engine.signal(target, form.get("name", ""), payload, id=form.get("once")):
                done = "repeat"
        case "run", "cancel":
            if not await engine.cancel(target, force="force" in form):
                raise RunStateError(f'Run "{target}" has already ended. Nothing was changed.')
        case "run", "retry":
            await engine.retry(target, accept_args="accept_args" in form)
        case "run", "fork":
            given = form.get("from_step", "").strip()
            step = int(given) if re.fullmatch(r"[0-9]{1,15}", given) else given
            target = (await engine.fork(target, from_step=step, new_id=form.get("new_id"))).id
        case "run" | "agent", "approve" | "deny":
            agent, call = await visit.agents.get(form.get("agent", "")), form.get("call", "")
            reason = form.get("reason", "")
            if not await (agent.approve(call) if action == "approve" else agent.deny(call, reason)):
                raise RunStateError("That call no longer waits. The first answer stands.")
        case _:
            raise InvalidOptionError(f"This page has no action {action!r:.40}.")
    return link(page, id=target, done=done)
