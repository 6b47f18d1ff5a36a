"""A record as a row, and the version of the tables, for both SQL stores."""

import json
from collections.abc import Sequence
from typing import Any

from outlast.idempotency.contract import Answer, Record

VERSION = 1
WHAT = "idempotency records"
COLUMNS = (
    "state, fingerprint, token, renewed_at, lease_s, expires_at, subject, status, headers, body"
)
ERASE = "state = 'deleted', subject = NULL, status = NULL, headers = NULL, body = NULL"


def to_row(record: Record) -> tuple[Any, ...]:
    answer = record.answer
    return (
        *(record.state, record.fingerprint, record.token),
        *(record.renewed_at, record.lease_s, record.expires_at, record.subject),
        *((int(answer.status), json.dumps(answer.headers), answer.body) if answer else [None] * 3),
    )


def from_row(row: Sequence[Any]) -> Record:
    state, fingerprint, token, renewed_at, lease_s, expires_at, subject, status, headers, body = row
    answer = None
    if status is not None:
        answer = Answer(status, tuple((name, value) for name, value in json.loads(headers)), body)
    return Record(state, fingerprint, token, renewed_at, lease_s, expires_at, subject, answer)
