"""Stores for large payloads."""

from outlast.blobs.contract import BlobStore
from outlast.blobs.memory import MemoryBlobStore

__all__ = ["BlobStore", "MemoryBlobStore"]
