"""JSON that leaves the program, to be shown or saved."""

import re

from outlast import HistoryError, RunHistory

# What JSON allows in a string, but a terminal would obey or UTF-8 cannot hold.
_UNSAFE_IN_JSON = re.compile(r"[\x7f-\x9f\ud800-\udfff]")


def json_bytes(text: str) -> bytes:
    """JSON text as UTF-8 that is safe to show."""
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found.group()):04x}", text).encode()


def history_text(history: RunHistory) -> str:
    from outlast.testing import parse_run_history

    text = history.to_json()
    try:
        parse_run_history(text)
    except HistoryError:
        raise HistoryError(
            f'Run "{history.run_id}" is damaged, so its history could not be read back. '
            "`outlast show` tells what is left of it."
        ) from None
    return text
