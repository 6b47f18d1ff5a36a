"""The check that every stored format makes of its version, before it reads or writes."""

from collections.abc import Sequence

from outlast._model.errors import StoreError


def check_version(rows: Sequence[Sequence[object]], known: int, what: str, where: str) -> int:
    """The version, unless it is newer than `known`. `rows` should be one row with one number."""
    if len(rows) != 1 or type(version := rows[0][0]) is not int or version < 1:
        raise StoreError(
            f"{where} is damaged: it holds {what} with no format version. Restore a backup."
        )
    if version > known:
        raise StoreError(
            f"{where} is from a newer Outlast: it holds {what} in format version {version}, and "
            f"this one knows up to {known}. Upgrade Outlast."
        )
    return version
