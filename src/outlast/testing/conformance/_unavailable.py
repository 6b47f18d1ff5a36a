"""How a factory says that its backend is not there to be tested."""

from outlast._model.errors import OutlastError


class StateStoreUnavailableError(OutlastError):
    """Raise it from `new_store` when there is no server: the kit skips, with one warning."""
