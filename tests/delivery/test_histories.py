"""Generated histories. OUTLAST_HISTORIES sets how many each of the two properties gets."""

import os

from fastapi import FastAPI

from outlast.idempotency import current_request
from outlast.testing import assert_never_lost_never_twice

INGREDIENTS = {
    *("request_lost", "answer_lost", "doubled", "echoed", "late", "slow"),
    *("error_before", "error_after", "statement_fails", "commit_fails", "commit_unknown"),
    *("commit_slow", "stall", "server_dies", "answered 409 in-progress", "answered 201 replayed"),
    *("cancel cancelled", "cancel in_flight", "cancel already_sent", "retry", "approve"),
    *("three_senders_at_once", "killed_with_claim", "resumed", "day", "storage_yields"),
    *("written_with_clock_ahead", "written_with_clock_behind"),
}


def test_each_write_exists_exactly_once_whatever_happens():
    report = assert_never_lost_never_twice()
    assert report.histories == int(os.environ.get("OUTLAST_HISTORIES") or 200)
    if report.histories >= 200:
        assert INGREDIENTS - set(report.events) == set()
        assert report.events["storage_yields"] < report.histories


def test_so_too_behind_fastapi_with_two_statements_in_the_transaction():
    api = FastAPI()

    @api.post("/orders", status_code=201)
    async def place(order: dict[str, str]):
        request = current_request()
        for table in ("orders", "invoices"):
            row = order["name"], request.written_at.timestamp()
            await request.run(lambda db, *call: db.execute(*call), insert_into(table), row)

    def insert_into(table):
        return f"INSERT INTO {table} VALUES (?, ?)"

    def setup(db):
        for table in ("orders", "invoices"):
            db.execute(f"CREATE TABLE {table} (name, at)")

    def effects(db):
        orders = db.execute("SELECT * FROM orders").fetchall()
        assert db.execute("SELECT * FROM invoices").fetchall() == orders
        return orders

    assert_never_lost_never_twice(
        api,
        request=lambda label: {"method": "POST", "url": "/orders", "json": {"name": label}},
        effects=effects,
        setup=setup,
        histories=None if os.environ.get("OUTLAST_HISTORIES") else 15,
        seed=1,
    )
