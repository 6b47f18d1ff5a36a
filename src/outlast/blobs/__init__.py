"""Stores for large payloads."""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports
from outlast.blobs.contract import BlobStore
from outlast.blobs.file import FileBlobStore
from outlast.blobs.memory import MemoryBlobStore
from outlast.blobs.names import encode_file_name
from outlast.blobs.sqlite import SqliteBlobStore

if TYPE_CHECKING:
    from outlast.blobs.postgres import PostgresBlobStore

__all__ = [
    "BlobStore",
    "FileBlobStore",
    "MemoryBlobStore",
    "PostgresBlobStore",
    "SqliteBlobStore",
    "encode_file_name",
]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, {"PostgresBlobStore": ".postgres"})
