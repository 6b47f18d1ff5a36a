"""The `outlast` command."""

from outlast.cli._app import main

__all__ = ["main"]
