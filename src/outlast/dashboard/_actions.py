"""What the buttons do. Each gives the address to go to next."""

import hashlib
import re
from collections.abc import Mapping

from outlast import InvalidOptionError, RawJson, RunConflictError, RunStateError
from outlast.dashboard._visit import Visit, link

# The address names a notice and never holds its words, so no link can put words on the page.
NOTICES: dict[str | None, str] = {
    "signal": "The signal was sent.",
    "repeat": "That form had been sent before. It counts once.",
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
            name, text = form.get("name", ""), form.get("payload", "").strip()
            payload = RawJson(text) if text else None
            if not await engine.signal(target, name, payload, id=_stamp(form, name, text)):
                done = "repeat"
        case "run", "cancel":
            if not await engine.cancel(target, force="force" in form):
                raise RunStateError(f'Run "{target}" has already ended. Nothing was changed.')
        case "run", "retry":
            run = await engine.get_run(target, read_blobs=False)
            if form.get("generation") not in (None, str(run.generation)):
                raise RunStateError(
                    f'Run "{target}" has been retried since that page was made, so it was not '
                    "retried again. This is how it stands now."
                )
            await engine.retry(target, accept_args="accept_args" in form)
        case "run", "fork":
            target, done = await _fork(visit, form)
        case "run" | "agent", "approve" | "deny":
            agent, call = await visit.agents.get(form.get("agent", "")), form.get("call", "")
            reason = form.get("reason", "")
            if not await (agent.approve(call) if action == "approve" else agent.deny(call, reason)):
                raise RunStateError("That call no longer waits. The first answer stands.")
        case _:
            raise InvalidOptionError(f"This page has no action {action!r:.40}.")
    return link(page, id=target, done=done)


async def _fork(visit: Visit, form: Mapping[str, str]) -> tuple[str, str]:
    """Gives the new run's id, and the notice."""
    given, chosen = form.get("from_step", "").strip(), form.get("new_id", "").strip()
    step = int(given) if re.fullmatch(r"[0-9]{1,15}", given) else given
    stamp = _stamp(form, visit.id, given)
    new_id = chosen or (stamp and f"{visit.id[:200]}-fork-{stamp[:10]}")
    try:
        return (await visit.engine.fork(visit.id, from_step=step, new_id=new_id)).id, "fork"
    except RunConflictError:
        if chosen or new_id is None:
            raise
        return new_id, "repeat"


def _stamp(form: Mapping[str, str], *content: str) -> str | None:
    """The same for a form that is sent again, unless it was changed, as it can be after Back."""
    if "once" not in form:
        return None
    return hashlib.sha256(repr((form["once"], *content)).encode()).hexdigest()[:32]
