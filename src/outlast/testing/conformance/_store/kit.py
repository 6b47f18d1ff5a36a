"""`StateStoreConformance`: every case, and the hooks that a subclass fills in."""

from outlast.testing.conformance._store.bench import Hooks
from outlast.testing.conformance._store.claims import ClaimCases
from outlast.testing.conformance._store.mail import MailCases
from outlast.testing.conformance._store.notes import NoteCases
from outlast.testing.conformance._store.outside import OutsideCases
from outlast.testing.conformance._store.runs import RunCases
from outlast.testing.conformance._store.surveys import SurveyCases
from outlast.testing.conformance._store.ties import TieCases
from outlast.testing.conformance._store.transactions import TransactionCases


class StateStoreConformance(
    Hooks,
    RunCases,
    SurveyCases,
    ClaimCases,
    MailCases,
    TieCases,
    NoteCases,
    TransactionCases,
    OutsideCases,
):
    """What a `StateStore` must do. Subclass it as `Test...`, with `new_store` and `reopen`.

    A store that shares transactions with users also needs `connect`. The subclass's autouse
    fixtures have run by the time that these are called.
    """
