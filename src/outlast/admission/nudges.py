"""The letter that wakes a run to show one of its tickets again."""

from outlast._model.mail import nudge_letter
from outlast.admission.contract import Ticket
from outlast.stores.contract import Send


def nudging(name: str, ticket: Ticket, token: str) -> Send:
    return Send(ticket.run_id, nudge_letter(f"place:{token}", f"{ticket.id} {name}"))


def nudged_about(text: str) -> tuple[str, str]:
    """The ticket's id and the limit's name."""
    ticket_id, _, name = text.partition(" ")
    return ticket_id, name
