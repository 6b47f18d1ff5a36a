"""A model whose real answers are recorded once and replayed offline."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from outlast._model.errors import HistoryError, InvalidOptionError
from outlast.agents.models.contract import Model, ModelAnswer, ModelError, ModelRequest
from outlast.testing._agents import recorded_file
from outlast.testing._agents.recorded_difference import describe_difference
from outlast.testing._agents.recorded_file import Outcome, Recording

_SWITCH = "OUTLAST_RECORD"


class RecordedModel(Model):
    """Answers from the file at `path`. Equal requests get the same answer, however often.

    With `record=True`, or OUTLAST_RECORD=1 in the environment, a request that the file lacks goes
    to `source` and is added. Otherwise `source` is never asked.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        source: Model | None = None,
        *,
        record: bool | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InvalidOptionError(
                f"The path is a {type(path).__name__}. Give RecordedModel(path, source)."
            )
        if source is not None and not isinstance(source, Model):
            raise InvalidOptionError(
                f"The source is a {type(source).__name__}. Give a model, such as an OpenAIModel."
            )
        if record and source is None:
            raise InvalidOptionError("There is no model to record. Give one as source.")
        self._path = Path(path).absolute()
        self._source = source
        self._records = os.environ.get(_SWITCH) == "1" if record is None else record
        self._recording = self._read()
        self.name = self._recording.model

    def __repr__(self) -> str:
        return f"<RecordedModel {self._path}>"

    def is_key_in(self, text: str) -> bool:
        return self._source is not None and self._source.is_key_in(text)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelAnswer:
        wanted = recorded_file.as_recorded(request)
        outcome = self._recording.outcome_of(wanted) or self._look_again(wanted)
        if outcome is None:
            self._refuse_keys(asdict(wanted))
            if self._source is None or not self._records:
                raise ModelError("refused", self._why_missing(wanted))
            outcome = self._add(wanted, await _ask(self._source, request))
        for piece in outcome.pieces:
            on_text(piece)
        if outcome.answer is None:
            raise ModelError("context_too_long", outcome.context_too_long or "")
        return outcome.answer

    async def close(self) -> None:
        if self._source is not None:
            await self._source.close()

    def _read(self) -> Recording:
        recording = recorded_file.read(self._path)
        if recording is None:
            return Recording("recorded" if self._source is None else self._source.name)
        if self._source is not None and self._source.name != recording.model:
            raise HistoryError(
                f'The recording "{self._path}" is of the model {recording.model!r:.100}, not of '
                f"{self._source.name!r}. Delete it, and run with {_SWITCH}=1."
            )
        return recording

    def _look_again(self, request: ModelRequest) -> Outcome | None:
        """Another `RecordedModel` may have added to the file."""
        self._recording = self._read()
        return self._recording.outcome_of(request)

    def _add(self, request: ModelRequest, outcome: Outcome) -> Outcome:
        """Of two answers to one request the first counts, since a replay can give only one."""
        if first := self._look_again(request):
            return first
        self._refuse_keys(asdict(outcome))
        longer = Recording(self._recording.model, [*self._recording.exchanges, (request, outcome)])
        try:
            recorded_file.write(self._path, recorded_file.render(longer))
        except OSError as error:
            raise ModelError(
                "refused", f'The recording "{self._path}" cannot be written: {error.strerror}.'
            ) from None
        self._recording = longer
        return outcome

    def _refuse_keys(self, fields: object) -> None:
        if self.is_key_in(json.dumps(fields)):
            raise ModelError(
                "refused",
                f'The conversation holds the model\'s key, so it is not recorded in "{self._path}".'
                " Keep the key out of prompts, messages and the results of tools.",
            )

    def _why_missing(self, request: ModelRequest) -> str:
        remedy = f"run with {_SWITCH}=1"
        if self._source is None:
            remedy = f"give RecordedModel the real model as its source, and {remedy}"
        if not (recorded := [known for known, _ in self._recording.exchanges]):
            return f'Nothing is recorded in "{self._path}". To record, {remedy}.'
        return (
            f'This request is not recorded in "{self._path}". '
            f"{describe_difference(request, recorded)}\n"
            f"If the change is meant, {remedy}. Delete the file first to drop the old answers."
        )


async def _ask(source: Model, request: ModelRequest) -> Outcome:
    pieces: list[str] = []
    try:
        answer = await source.complete(request, pieces.append)
    except ModelError as error:
        # Any other failure tells of the server or the key at that moment, and not of the request.
        if error.reason != "context_too_long":
            raise
        return Outcome(pieces=tuple(pieces), context_too_long=error.message)
    return Outcome(answer, tuple(pieces))
