"""The kits for blob stores."""

from outlast.testing.conformance._blobs.file_names import BlobFilenameConformance
from outlast.testing.conformance._blobs.values import BlobStoreConformance, Durable, KeepsNothing

__all__ = ["BlobFilenameConformance", "BlobStoreConformance", "Durable", "KeepsNothing"]
