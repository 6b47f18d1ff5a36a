"""Makes one run's writes, one at a time, and knows how much of the run the store has."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from outlast._engine.effects import Effects
from outlast._engine.facilities import Facilities
from outlast._engine.feed import Feed, Unwritten
from outlast._engine.pauses import LONGEST_PAUSE_S, next_pause_s
from outlast._engine.salvage import Salvage
from outlast._model.errors import CommitUnknownError, StoreError
from outlast._model.journal import to_page
from outlast._model.mail import Letter
from outlast._model.status import TERMINAL
from outlast.stores.contract import Advance, Release, StoredRun, Summary

if TYPE_CHECKING:
    from outlast._engine.otel.observer import Opening

_NOTHING = Unwritten()


class Scribe:
    def __init__(
        self,
        facilities: Facilities,
        run: StoredRun,
        feed: Feed,
        effects: Effects,
        ask_to_write: Callable[[], None],
    ) -> None:
        self.summary = Summary(run.status, run.version, run.detail)  # as the store has it
        self.page_number = 0
        self.salvage = Salvage()
        self.under_way: Advance | None = None
        self.content = _NOTHING  # of the write under way
        self.has_taken_last = False  # the write that ends the run or gives it up
        self._facilities = facilities
        self._run = run
        self._feed = feed
        self._effects = effects
        self.ask_to_write = ask_to_write
        self._opening: Opening | None = None
        self._pause_s = 0.0
        self._pause: asyncio.TimerHandle | None = None

    @property
    def is_pausing(self) -> bool:
        return self._pause is not None

    @property
    def has_long_failed(self) -> bool:
        return self._pause_s == LONGEST_PAUSE_S

    def open_run(self) -> None:
        if (observer := self._facilities.observer) is not None:
            self._opening = observer.open_run(self._run)

    def outcomes_as_mail(self) -> list[Letter]:
        """For a run whose body has been dropped."""
        self.salvage.add(self._effects.outcomes)
        self._effects.outcomes.clear()
        return self.salvage.take_letters(self._effects.nonce)

    def take(
        self, summary: Summary, release: Release | None, letters: Sequence[Letter]
    ) -> Advance | None:
        """The next write, or None if the store has it all."""
        content = self._feed.take_unwritten()
        # Mail that did not fit into this write may hold the outcome of a step that is held.
        if not self._feed.has_mail:
            self._effects.await_commit()
        if summary is not self.summary and summary == self.summary:
            self.summary = summary  # so that the next comparison is quick
        changed = summary is not self.summary or bool(self.salvage.outcomes)
        has_news = content.lines or content.mail_consumed or content.then
        if not (has_news or changed or release or self._opening):
            return None
        self.content = content
        self.has_taken_last = release is not None or summary.status in TERMINAL
        self.under_way = Advance(
            run_id=self._run.id,
            epoch=self._run.epoch,
            page=to_page(content.lines) if content.lines else None,
            page_number=self.page_number,
            mail_consumed=content.mail_consumed,
            letters=letters,
            summary=summary if changed or release else None,
            release=release,
            then=content.then,
            # With each summary too, which tells a store not to try a way that needs no ties.
            trace=self._run.ties.trace if self._opening or changed or release else None,
        )
        return self.under_way

    def stored(self, write: Advance) -> Unwritten:
        """The write under way is durable. Gives what it held."""
        content, self.content, self.under_way = self.content, _NOTHING, None
        self.page_number += write.page is not None
        self.summary = write.summary or self.summary
        if self._opening is not None and (observer := self._facilities.observer) is not None:
            observer.run_opened(self._run, self._opening)
            self._opening = None
        if content.opening:
            self._feed.opening.difference_update(content.opening)
        if self.salvage.outcomes:
            self.salvage.stored()
        # What happened while the store was failing has asked to be written in vain.
        if (self._pause_s or self.salvage.outcomes) and not self.has_taken_last:
            self.ask_to_write()
        self._pause_s = 0.0
        return content

    def discard(self, error: StoreError) -> None:
        """Give up the write under way, but for its steps' outcomes, which will go as mail."""
        may_land = isinstance(error, CommitUnknownError)
        if not may_land:
            self.salvage.refused(error)
        self.salvage.add(self._feed.discard(self.content, keep_emitted=may_land))
        self.under_way, self.content, self.has_taken_last = None, _NOTHING, False

    def pause(self) -> None:
        """Write again later, and later still each time."""
        self._pause = self._facilities.loop.call_later(self._pause_s, self.hurry)
        self._pause_s = next_pause_s(self._pause_s)

    def hurry(self) -> None:
        if self._pause is not None:
            self.close()
            self.ask_to_write()

    def close(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
            self._pause = None
