"""A notes server on the socket that is its input: `server_program.py DATABASE PHASE`.

Twice it holds one request in mid-flight, while the others go on, and asks for a kill: first the
client's, and then its own, in the `transaction` or before the `answer`.
"""

import asyncio
import os
import socket
import sys

import uvicorn

from outlast.idempotency import IdempotencyMiddleware, current_request

ANSWERS_BETWEEN_KILLS = 35

database, phase = sys.argv[1:]
turns = iter([("client", "answer"), ("server", phase)])
turn, answers = next(turns), 0


def asks_for_a_kill(here):
    global turn
    if turn is None or turn[1] != here or answers < ANSWERS_BETWEEN_KILLS:
        return None
    (victim, _), turn = turn, None
    os.write(1, f"kill {victim} {here} {current_request().key}\n".encode())
    return victim


async def notes(scope, receive, send):
    text = (await receive())["body"].decode()
    await current_request().run(lambda db: db.execute("INSERT INTO notes VALUES (?)", [text]))
    if asks_for_a_kill("transaction"):
        await asyncio.Event().wait()
    await send({"type": "http.response.start", "status": 201, "headers": []})
    await send({"type": "http.response.body", "body": text.encode()})


guarded = IdempotencyMiddleware(notes, url=database, owner=lambda _: "ann", lease="300ms")


async def app(scope, receive, send):
    async def holding(message):
        global answers, turn
        if (b"idempotent-stored", b"true") in message.get("headers", ()):
            answers += 1
            if victim := asks_for_a_kill("answer"):
                await (receive() if victim == "client" else asyncio.Event().wait())
                turn, answers = next(turns), 0
        await send(message)

    await guarded(scope, receive, holding)


config = uvicorn.Config(app, lifespan="off", loop="asyncio", ws="none", log_config=None)
uvicorn.Server(config).run([socket.socket(fileno=0)])
