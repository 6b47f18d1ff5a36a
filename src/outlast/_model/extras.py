"""The one wording for an optional package that is not installed."""

from outlast._model.errors import MissingExtraError


def missing_extra(what: str, extra: str, cause: object) -> MissingExtraError:
    # Outlast itself is installed by now, so pip fetches only what the extra adds.
    return MissingExtraError(
        f"{what} needs a package that cannot be imported ({cause}). "
        f'Run: pip install "outlast[{extra}]"'
    )
