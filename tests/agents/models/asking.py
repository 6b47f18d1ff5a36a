"""Short ways to ask a model."""

from outlast.agents import ChatMessage, ModelError, ModelRequest, ToolSchema

LOOK_UP = ToolSchema(
    "look_up_order",
    "Look up an order.",
    {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
)


def request_of(*messages, system="", tools=()):
    history = [ChatMessage("user", each) if isinstance(each, str) else each for each in messages]
    return ModelRequest(system=system, messages=history, tools=tools)


async def ask(model, *messages, **setting):
    """Gives the answer, and the pieces in which its text came."""
    pieces = []
    answer = await model.complete(request_of(*messages or ["Hello"], **setting), pieces.append)
    return answer, pieces


async def failure_of(model, *messages, **setting):
    try:
        answer, _ = await ask(model, *messages, **setting)
    except ModelError as error:
        return error
    raise AssertionError(f"The model answered: {answer!r:.300}")
