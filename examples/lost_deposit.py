"""Two deposits that read a balance and then write it, the test that shows the race, and the cure.

    python examples/lost_deposit.py

The second deposit comes a little after the first, so the race needs something to go wrong.
"""

import asyncio
import sqlite3

from outlast import Context, workflow
from outlast.testing import SimulationFailure, TestEngine, simulate

balances: dict[str, int] = {}


def read_balance(account: str) -> int:
    return balances.get(account, 0)


def write_balance(account: str, balance: int) -> None:
    balances[account] = balance


@workflow
async def deposit(ctx: Context, account: str) -> None:
    balance = await ctx.step(read_balance, account)
    await ctx.step(write_balance, account, balance + 10)


@workflow
async def deposit_at_once(ctx: Context, account: str) -> None:
    await ctx.transaction(add_ten, account)


def add_ten(connection: sqlite3.Connection, account: str) -> None:
    connection.execute("UPDATE accounts SET balance = balance + 10 WHERE id = ?", (account,))


async def deposit_twice(t: TestEngine, workflow: str) -> None:
    await t.engine.start(workflow, "savings", id="first")
    await asyncio.sleep(0.05)
    await t.engine.start(workflow, "savings", id="second")
    await t.settle()


async def racing(t: TestEngine) -> None:
    balances.clear()
    await deposit_twice(t, "deposit")
    assert balances["savings"] == 20


async def mended(t: TestEngine) -> None:
    t.sql("CREATE TABLE accounts AS SELECT 'savings' AS id, 0 AS balance")
    await deposit_twice(t, "deposit_at_once")
    assert t.sql("SELECT balance FROM accounts") == [(20,)]


if __name__ == "__main__":
    try:
        simulate(racing, deposit)
    except SimulationFailure as failure:
        print(failure)
    report = simulate(mended, deposit_at_once)
    print(f"\nIn a transaction, it survives {sum(report.faults.values()):,} faults.")
