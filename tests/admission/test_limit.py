import pytest

from outlast import InvalidOptionError, Limit


@pytest.mark.parametrize(
    ("rate", "window"),
    [
        ("100/s", (100, 1)),
        ("5/minute", (5, 60)),
        ("20/15m", (20, 900)),
        (" 3 per Hour ", (3, 3_600)),
        ("1,000,000/day", (1_000_000, 86_400)),
        ("1_000 / 1h30m", (1_000, 5_400)),
        ("1/250ms", (1, 0.25)),
        ("2/0.5", (2, 0.5)),
        ("1/us", (1, 0.000_001)),
    ],
)
def test_a_rate_is_a_count_and_a_span(rate, window):
    assert Limit(rate=rate).window == window


@pytest.mark.parametrize(
    ("rate", "reason"),
    [
        *((rate, "Give a count and a span") for rate in ("", "100", "/s", "5/", "5/ ", "-1/s")),
        *((rate, "Give a count and a span") for rate in ("1.5/s", 100, b"1/s", "1/" + "s" * 200)),
        *((rate, "Give a count and a span") for rate in ("1,5/s", "1,/s", "1__0/s")),
        *((rate, "not a span of time") for rate in ("1/month", "1/-1s", "1/fortnight", "1/s/s")),
        ("1/0s", "shorter than a microsecond"),
        ("1/0.1us", "shorter than a microsecond"),
        ("0/s", "from 1 to"),
        ("1000000001/s", "from 1 to"),
    ],
)
def test_a_bad_rate_is_refused_with_the_reason(rate, reason):
    with pytest.raises(InvalidOptionError, match=reason):
        Limit(concurrency=1, rate=rate)


@pytest.mark.parametrize("concurrency", [0, -1, 1.0, True, "5", 1_000_001])
def test_a_bad_concurrency_is_refused(concurrency):
    with pytest.raises(InvalidOptionError, match="concurrency is"):
        Limit(concurrency=concurrency, rate="1/s")


def test_a_limit_must_limit_something():
    with pytest.raises(InvalidOptionError, match="limits nothing"):
        Limit()
