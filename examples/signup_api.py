"""A FastAPI app in which a user's row and their onboarding run commit together, or not at all.

    pip install fastapi uvicorn
    uvicorn --app-dir examples signup_api:app
    curl localhost:8000/users --json '{"email": "someone@example.com"}'
    curl localhost:8000/users/1

The app's table and Outlast's share the SQLite file `$SIGNUP_DB`, or `signup.db`. No crash can leave
a user without a welcome, or welcome one whose row was rolled back.
"""

import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Iterator

from fastapi import FastAPI, HTTPException, Path
from pydantic import BaseModel, Field

from outlast import Context, SyncEngine, workflow


class Signup(BaseModel):
    email: str = Field(pattern=r"^[\w.+-]+@[\w.-]+$", max_length=254)


class User(BaseModel):
    id: int
    email: str
    welcomed: bool = False


def send_mail(email: str, subject: str) -> None:
    print(f"to {email}: {subject}", flush=True)  # put your mailer here


def mark_welcomed(db: sqlite3.Connection, user_id: int) -> None:
    db.execute("UPDATE users SET welcomed = 1 WHERE id = ?", (user_id,))


@workflow
async def onboard(ctx: Context, user: User) -> None:
    await ctx.step(send_mail, user.email, "Welcome", attempts=5)
    await ctx.transaction(mark_welcomed, user.id)
    await ctx.sleep("3 days")
    await ctx.step(send_mail, user.email, "How is it going?", attempts=5)


def create_app(path: str, *, work: bool = True) -> FastAPI:
    """With `work=False` the app only starts runs, and leaves them to a separate worker."""
    # FastAPI runs plain functions on threads, where waiting for SQLite's lock stalls no one else.
    engine = SyncEngine(path, workflows=[onboard], work=work)

    @contextlib.contextmanager
    def transaction() -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as db, db:
            yield db

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with transaction() as db:
            db.execute(
                """CREATE TABLE IF NOT EXISTS users (
                    id INTEGER PRIMARY KEY AUTOINCREMENT,
                    email TEXT NOT NULL UNIQUE,
                    welcomed INTEGER NOT NULL DEFAULT 0
                )"""
            )
        with engine:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/users", status_code=201)
    def sign_up(signup: Signup) -> User:
        try:
            with transaction() as db:
                row = db.execute("INSERT INTO users (email) VALUES (?)", (signup.email,))
                user = User(id=row.lastrowid or 0, email=signup.email)
                engine.start(onboard, user, id=f"onboard-{user.id}", connection=db)
        except sqlite3.IntegrityError:
            raise HTTPException(409, "That address has signed up already.") from None
        return user

    @app.get("/users/{user_id}")
    def get_user(user_id: int = Path(ge=1, lt=2**63)) -> User:
        with transaction() as db:
            row = db.execute(
                "SELECT email, welcomed FROM users WHERE id = ?", (user_id,)
            ).fetchone()
        if row is None:
            raise HTTPException(404, "There is no such user.")
        return User(id=user_id, email=row[0], welcomed=row[1])

    return app


app = create_app(os.environ.get("SIGNUP_DB", "signup.db"))
