"""The blob store that `--blobs` or `$OUTLAST_BLOBS` names."""

import os
import re

import click

from outlast.blobs import BlobStore, FileBlobStore, MemoryBlobStore, SqliteBlobStore
from outlast.cli._completion.files import files
from outlast.cli._exits import Mistake
from outlast.stores.urls import MEANT_FOR_POSTGRES

_GIVEN = "outlast.blobs"


def _remember(context: click.Context, _option: click.Parameter, place: str | None) -> None:
    context.meta[_GIVEN] = place


blobs_option = click.option(
    "--blobs",
    metavar="DIR|URL",
    expose_value=False,
    callback=_remember,
    shell_complete=files(None),
    help="Where large payloads are.  [default: $OUTLAST_BLOBS]",
)


def blobs_given(own: BlobStore | None = None) -> BlobStore | None:
    """An engine's `own` gives way to the option, and not to the variable."""
    place: str | None = click.get_current_context().meta.get(_GIVEN)
    if place is not None:
        return _store_at(place, "--blobs")
    place = os.environ.get("OUTLAST_BLOBS", "").strip()
    return _store_at(place, "$OUTLAST_BLOBS") if place and own is None else own


def stand_in_for(blobs: BlobStore | None) -> BlobStore | None:
    """For a rehearsal, which must have the same limits and write nothing."""
    return None if blobs is None else MemoryBlobStore()


def _store_at(place: str, source: str) -> BlobStore:
    """No message repeats the place, since it may hold a password."""
    if re.match(r"(?i)postgres(ql)?://", place):
        from outlast.blobs import PostgresBlobStore

        return PostgresBlobStore(place)
    if found := re.fullmatch(r"(?i)sqlite:///([^?]+)", place):
        return SqliteBlobStore(found[1])
    if not place or "://" in place or MEANT_FOR_POSTGRES.search(place):
        raise Mistake(
            f"{source} names no blob store. Give a directory, sqlite:///path or "
            "postgresql://user@host/database."
        )
    return FileBlobStore(place)
