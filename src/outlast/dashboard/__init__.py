"""Web pages on which to see every run, and to mend it."""

from outlast import OutlastError

try:
    import jinja2  # noqa: F401
    import starlette  # noqa: F401
except ImportError as error:
    raise OutlastError(
        f"The dashboard needs a package that cannot be imported ({error}). "
        'Run: pip install "outlast[dashboard]"'
    ) from None

from outlast.dashboard._app import Dashboard

__all__ = ["Dashboard"]
