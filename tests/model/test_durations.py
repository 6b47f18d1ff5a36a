"""Durations are read as people write them, and refused with a way out."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast._model.durations import format_seconds, to_seconds
from outlast._model.errors import InvalidDurationError


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("250ms", 0.25),
        ("2h", 7200),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1 hour, 30 minutes", 5400),
        ("7 days", 604_800),
        ("1.5 hours", 5400),
        ("1 week", 604_800),
        (" 30 ", 30),
        ("2 MINUTES", 120),
        (".5s", 0.5),
        (0, 0),
        (1.5, 1.5),
        (timedelta(minutes=2), 120),
    ],
)
def test_a_duration_becomes_float_seconds(value, seconds):
    assert repr(to_seconds(value)) == repr(float(seconds))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (-1, "negative"),
        ("-5s", "negative"),
        (timedelta(seconds=-1), "negative"),
        (float("nan"), "not a number"),
        (float("inf"), "1,000 years"),
        pytest.param(10**5000, "1,000 years", id="huge"),
        ("400000 days", "1,000 years"),
        (timedelta.max, "1,000 years"),
        (True, "bool"),
        (None, "NoneType"),
        ("", "empty"),
        ("1 month", "vary in length"),
        ("2y", "vary in length"),
        ("3 fortnights", '"fortnights" is not a unit'),
        ("1h30", "a number and a unit"),
        ("1,5h", "a number and a unit"),
        ("nan", "a number and a unit"),
        pytest.param("1" * 5000 + "x", "too long", id="long"),
    ],
)
def test_a_bad_duration_is_refused_with_its_cause_and_examples(value, cause):
    with pytest.raises(InvalidDurationError, match=f"Invalid timeout .*{cause}.*1h30m"):
        to_seconds(value, "timeout")


def test_the_refusal_shows_the_value():
    with pytest.raises(InvalidDurationError, match="Invalid duration 'soon'"):
        to_seconds("soon")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0s"),
        (0.0002, "200us"),
        (0.25, "250ms"),
        (1.5, "1.5s"),
        (59.9999, "1m"),
        (5400, "1h30m"),
        (259_200, "3d"),
        (-61, "-1m1s"),
        (float("inf"), "inf"),
    ],
)
def test_seconds_are_shown_briefly(seconds, text):
    assert format_seconds(seconds) == text


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.integers(0, 10**12))
def test_a_shown_duration_reads_back(milliseconds):
    seconds = milliseconds / 1000
    assert to_seconds(format_seconds(seconds)) == pytest.approx(seconds, abs=1e-5, rel=0)
