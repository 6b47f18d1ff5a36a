"""The store for many machines."""

from outlast._model.errors import OutlastError

try:
    import psycopg  # noqa: F401
except ImportError as error:
    raise OutlastError(
        f"PostgreSQL needs psycopg, which cannot be imported ({error}). "
        'Run: pip install "outlast[postgres]"'
    ) from None

from outlast.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
