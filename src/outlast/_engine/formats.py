"""Refuses a namespace whose notes, ties and mail a newer Outlast has written, in any store."""

from outlast._model.errors import StoreError
from outlast.stores.contract import StateStore
from outlast.stores.notes import after

FORMAT = 1  # also that of a namespace with no such note; whoever raises this must write one
TOPIC, KEY = "outlast", "format"


def open_store(store: StateStore, namespace: str) -> None:
    store.open()
    for _, found in store.read_notes(namespace, TOPIC, KEY, after(KEY), 1):
        if found != str(FORMAT):
            raise StoreError(
                f'The runs in the namespace "{namespace}" have format {found:.20}, and this '
                f"Outlast knows format {FORMAT}. Upgrade Outlast. Nothing was changed."
            )
