"""Long tests that resume where they failed."""

from typing import TYPE_CHECKING

from outlast.testing.resuming.reporting import ResumeWarning

if TYPE_CHECKING:
    from outlast.testing.resuming.resumable import Resumable
else:
    # Every pytest run imports this package for its plugin, and few of them resume anything.
    def __getattr__(name: str) -> object:
        if name != "Resumable":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from outlast.testing.resuming.resumable import Resumable

        return Resumable


__all__ = ["Resumable", "ResumeWarning"]
