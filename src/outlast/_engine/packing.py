"""Finds the large payloads in a write, and makes a copy of it with others in their places."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from outlast._model.journal import VALUE_MARK
from outlast._model.limits import is_larger
from outlast._model.mail import Letter
from outlast._model.references import key_in
from outlast._model.status import Status
from outlast.stores.contract import Advance, Edit, Emit, Restart, Send, Start, Write


@dataclass(slots=True)
class Parcel(Edit):
    """An edit whose rule has payloads in it."""

    payloads: Sequence[str] = ()
    repack: Callable[..., Edit] = field(kw_only=True)


def parcel(make: Callable[..., Edit], *payloads: str) -> Parcel:
    """`make(*payloads)`, which can be made again with references for some of them."""
    edit = make(*payloads)
    return Parcel(edit.change, edit.topics, edit.letters, edit.runs, payloads, repack=make)


def may_be_bulky(write: Write, threshold: int) -> bool:
    """It looks only at lengths, since every write comes past here."""
    return any(is_larger(text, threshold) for text in _texts_in(write))


def _texts_in(write: Write) -> Iterator[str]:
    if isinstance(write, Advance):
        yield write.page or ""
        yield from write.next_journal or ()
        if write.summary is not None:
            yield write.summary.result or ""
    elif isinstance(write, Start):
        yield write.input
    elif isinstance(write, Send):
        yield write.letter.body
    elif isinstance(write, Emit):
        yield from write.values
    elif isinstance(write, Parcel):
        yield from write.payloads
    if isinstance(write, Start | Restart):
        yield from write.pages
    if isinstance(write, Advance | Start):
        for letter in write.letters:
            yield letter.body
    if isinstance(write, Advance | Restart):
        for each in write.then:
            yield from _texts_in(each)


@dataclass(frozen=True, slots=True)
class Packer:
    threshold: int
    swap: Callable[[str], str]  # called for each payload above it

    def pack(self, write: Write) -> Write:
        if isinstance(write, Advance):
            return self._advance(write)
        if isinstance(write, Start):
            pages, letters = self._pages(write.pages), list(map(self._letter, write.letters))
            return replace(write, input=self._payload(write.input), pages=pages, letters=letters)
        if isinstance(write, Restart):
            then = list(map(self.pack, write.then))
            return replace(write, pages=self._pages(write.pages), then=then)
        if isinstance(write, Send):
            return replace(write, letter=self._letter(write.letter))
        if isinstance(write, Emit):
            return replace(write, values=list(map(self._payload, write.values)))
        if isinstance(write, Parcel):
            return write.repack(*map(self._payload, write.payloads))
        return write

    def _advance(self, write: Advance) -> Advance:
        summary = write.summary
        if summary is not None and summary.result and summary.status is Status.COMPLETED:
            summary = replace(summary, result=self._payload(summary.result))
        return replace(
            write,
            page=write.page and self._page(write.page),
            next_journal=write.next_journal and self._pages(write.next_journal),
            letters=list(map(self._letter, write.letters)),
            summary=summary,
            then=list(map(self.pack, write.then)),
        )

    def _pages(self, pages: Sequence[str]) -> list[str]:
        return list(map(self._page, pages))

    def _page(self, page: str) -> str:
        return "\n".join(map(self._line, page.split("\n")))

    def _letter(self, letter: Letter) -> Letter:
        return Letter(letter.id, self._line(letter.body))

    def _line(self, line: str) -> str:
        at = line.find(VALUE_MARK)
        if at < 0:
            return line
        at += len(VALUE_MARK)
        value = line[at:-1]
        packed = self._payload(value)
        return line if packed is value else f"{line[:at]}{packed}}}"

    def _payload(self, text: str) -> str:
        return self.swap(text) if is_larger(text, self.threshold) and not key_in(text) else text
