"""Web pages on which to see every run, and to mend it."""

from outlast._model.extras import missing_extra

try:
    import jinja2  # noqa: F401
    import starlette  # noqa: F401
except ImportError as error:
    raise missing_extra("The dashboard", "dashboard", error) from None

from outlast.dashboard._app import Dashboard

__all__ = ["Dashboard"]
