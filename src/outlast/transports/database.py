"""The default transport, which needs nothing but the database."""

from outlast.transports.contract import QueueKind, Transport


class DatabaseTransport(Transport):
    """The table of runs and the ledger of tasks are the queues, and the store wakes the workers."""

    def connect(self, namespace: str, kind: QueueKind, consumer: str) -> None:
        return None
