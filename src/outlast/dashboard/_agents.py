"""The pages on agents: the list, and one conversation."""

import contextlib
import re
from datetime import UTC, datetime
from typing import Any

from outlast import OutlastError, RunNotFoundError, RunSummary
from outlast.dashboard._visit import View, Visit
from outlast.dashboard._wording import is_turn

AGENTS_PER_PAGE = 50
EVENTS_PER_PAGE = 200
_TURN_ID = re.compile(r"agent:(.+):[0-9]+")


async def agents(visit: Visit) -> View:
    found = await visit.agents.list(limit=AGENTS_PER_PAGE + 1, after=visit.text("after"))
    shown = found[:AGENTS_PER_PAGE]
    values = {
        "agents": [(each, datetime.fromtimestamp(each.created_at, UTC)) for each in shown],
        "after": visit.text("after"),
        "next_after": shown[-1].id if len(found) > len(shown) else None,
    }
    return View("agents", values)


async def agent(visit: Visit) -> View:
    agent = await visit.agents.get(visit.id)
    last, after = await agent.log.last_number(), visit.number("after")
    if after is None:
        after = max(last - EVENTS_PER_PAGE, 0)
    events = await agent.log.events(after=after, limit=EVENTS_PER_PAGE)
    info, turn = await agent.info(), None
    if info.run_id is not None:
        with contextlib.suppress(RunNotFoundError):  # evicted
            turn = await visit.engine.get_run(info.run_id, read_blobs=False)
    values = {
        "agent": info,
        "turn": turn,
        "approvals": await agent.approvals(),
        "events": [(type(e).__name__, e, datetime.fromtimestamp(e.at, UTC)) for e in events],
        "inbox": await agent.inbox.pending("next-step") + await agent.inbox.pending("next-turn"),
        "earlier": max(after - EVENTS_PER_PAGE, 0) if after else None,
        "later": after + EVENTS_PER_PAGE if after + EVENTS_PER_PAGE < last else None,
    }
    return View("agent", values)


async def approvals_in_turn(visit: Visit, run: RunSummary) -> dict[str, Any]:
    """The agent whose turn the run is, if any, and the calls that hold the run up."""
    if is_turn(run) and (found := _TURN_ID.fullmatch(run.id)):
        with contextlib.suppress(OutlastError):  # the agent's own page says what is wrong
            agent = await visit.agents.get(found[1])
            is_latest = (await agent.info()).run_id == run.id
            return {"agent_id": agent.id, "approvals": await agent.approvals() if is_latest else []}
    return {"agent_id": None, "approvals": []}
