"""`RunHistory`: everything that a run has recorded, and its form as a JSON file."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from outlast._model.errors import HistoryError
from outlast._model.journal import Entry, Event, entry_from, to_line, turns_of
from outlast._model.status import Status
from outlast._model.text_files import decode_json_text
from outlast._model.timeline import StepRecord, TimelineItem, steps_of, timeline_of

T = TypeVar("T")

_FORMAT = "outlast-history"
_FORMAT_VERSION = 1
_READ_THE_FILE = "Read a file with parse_run_history(path.read_bytes())."
_EXPORT_AGAIN = "Export it again with `outlast export ID --out FILE`."


@dataclass(frozen=True, kw_only=True)
class RunHistory:
    """A run's record, to show or to replay."""

    run_id: str
    workflow: str
    version: str | None
    status: Status
    _input: str = field(repr=False)
    _result: str | None = field(repr=False)  # the output, or the failure record
    _journal: tuple[Entry, ...] = field(repr=False)
    _mail: tuple[Event, ...] = field(repr=False)  # that the journal does not hold yet

    def steps(self) -> list[StepRecord]:
        """The local and remote steps, in the order in which the body asked for them."""
        return steps_of(self._journal, self._mail, ended=self.status.terminal)

    def timeline(self) -> list[TimelineItem]:
        """What happened, in order and in words."""
        return timeline_of(self._journal, self._mail, self._result, self.status)

    def to_json(self) -> str:
        """Versioned JSON with one entry on each line, so that it diffs well."""
        fields = {
            "format": _compact(_FORMAT),
            "format_version": _compact(_FORMAT_VERSION),
            "run_id": _compact(self.run_id),
            "workflow": _compact(self.workflow),
            "version": _compact(self.version),
            "status": _compact(self.status.value),
            "input": self._input,
            **({} if self._result is None else {"result": self._result}),
            "journal": _lines(self._journal),
            "mail": _lines(self._mail),
        }
        return "{\n" + ",\n".join(f'  "{key}": {text}' for key, text in fields.items()) + "\n}\n"


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _lines(entries: Iterable[Entry]) -> str:
    lines = ",\n".join("    " + to_line(entry).replace("\t", "") for entry in entries)
    return f"[\n{lines}\n  ]" if lines else "[]"


def parse_run_history(text: str | bytes) -> RunHistory:
    """Read what `RunHistory.to_json` wrote. Bytes may be UTF-8 or UTF-16, with a BOM or without."""
    if not isinstance(text, str | bytes):
        kind = type(text).__name__
        raise HistoryError(f"A history is read from text or bytes, not a {kind}. {_READ_THE_FILE}")
    if isinstance(text, str) and text.endswith(".json"):
        raise HistoryError(f"That is the name of a file, not a history. {_READ_THE_FILE}")
    try:
        document = json.loads(decode_json_text(text), parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise HistoryError(f"The history is not valid JSON: {error}. {_EXPORT_AGAIN}") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise HistoryError(
            f'This is not an Outlast history: it lacks "format": "{_FORMAT}". '
            "Make one with `outlast export ID --out FILE`."
        )
    try:
        version = _field(document, "format_version", int)
        if version <= _FORMAT_VERSION:
            return _history_from(document)
    except (ValueError, RecursionError) as error:
        raise HistoryError(f"The history is damaged: {error}. {_EXPORT_AGAIN}") from None
    raise HistoryError(
        f"The history is from a newer Outlast: its format is version {version}, and this one "
        f"reads up to {_FORMAT_VERSION}. Upgrade Outlast."
    )


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _history_from(document: dict[str, Any]) -> RunHistory:
    journal = _entries(document, "journal")
    mail = _entries(document, "mail")
    events = tuple(entry for entry in mail if isinstance(entry, Event))
    if len(events) != len(mail):
        raise HistoryError('"mail" holds something that is not an event')
    for _ in turns_of(journal):
        pass
    if "input" not in document:
        raise HistoryError('it lacks "input"')
    return RunHistory(
        run_id=_field(document, "run_id", str),
        workflow=_field(document, "workflow", str),
        version=None if document.get("version") is None else _field(document, "version", str),
        status=Status(_field(document, "status", str)),
        _input=_compact(document["input"]),
        _result=_compact(document["result"]) if "result" in document else None,
        _journal=journal,
        _mail=events,
    )


def _field(document: dict[str, Any], name: str, expected: type[T]) -> T:
    value = document.get(name)
    if not isinstance(value, expected):
        raise HistoryError(f'"{name}" is missing or is not of type {expected.__name__}')
    return value


def _entries(document: dict[str, Any], name: str) -> tuple[Entry, ...]:
    entries = []
    for position, fields in enumerate(_field(document, name, list), 1):
        try:
            if not isinstance(fields, dict):
                raise HistoryError("an entry is not an object")
            if "value" in fields:
                fields["value"] = _compact(fields["value"])
            entries.append(entry_from(fields))
        except HistoryError as error:
            raise HistoryError(f'at position {position} of "{name}", {error}') from None
    return tuple(entries)
