"""How long an HTTP response asks its client to wait."""

import re
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

_LONGEST_S = 3600.0
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")


def retry_after_s(headers: Mapping[str, str], now: float) -> float:
    """0 if `Retry-After` is missing or malformed. The names of `headers` are in lower case."""
    text = headers.get("retry-after", "").strip()
    if _NUMBER.fullmatch(text):
        seconds = float(text)
    elif (until := _http_time(text)) is not None:
        # Against the server's own clock, if it tells.
        seconds = until - (_http_time(headers.get("date", "")) or now)
    else:
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_S)


def model_retry_after_s(headers: Mapping[str, str], now: float) -> float:
    """Model servers may say it more exactly, in `retry-after-ms`."""
    if _NUMBER.fullmatch(milliseconds := headers.get("retry-after-ms", "").strip()):
        return min(float(milliseconds) / 1000, _LONGEST_S)
    return retry_after_s(headers, now)


def _http_time(text: str) -> float | None:
    try:
        when = parsedate_to_datetime(text)
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
