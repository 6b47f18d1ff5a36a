"""The plain values that the contract's operations carry, for a backend to import."""

from outlast._model.mail import Letter, Mail
from outlast._model.status import TERMINAL, Status
from outlast._model.ties import NO_TIES, Follower, Ties, read_ties

__all__ = ["NO_TIES", "TERMINAL", "Follower", "Letter", "Mail", "Status", "Ties", "read_ties"]
