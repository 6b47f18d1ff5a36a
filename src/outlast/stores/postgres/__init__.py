"""The store for many machines."""

from outlast._model.extras import missing_extra

try:
    import psycopg  # noqa: F401
except ImportError as error:
    raise missing_extra("PostgreSQL", "postgres", error) from None

from outlast.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
