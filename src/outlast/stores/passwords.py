"""Finds a password that a slip in a URL has put where messages would show it."""

from collections.abc import Mapping


def has_stray_password(options: Mapping[str, object]) -> bool:
    """As in `host/db&password=...`, where it becomes part of the database's name."""
    return any(
        "password=" in str(value).lower()
        for name, value in options.items()
        if not name.endswith("password")
    )
