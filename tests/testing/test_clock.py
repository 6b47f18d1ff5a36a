from datetime import UTC, datetime, timedelta

import pytest

from outlast import InvalidDurationError, InvalidOptionError
from outlast.testing import MutableClock


def test_clock_works_alone_with_any_kind_of_duration():
    clock = MutableClock()
    assert clock.now() == 1000.0
    clock.advance(5)
    clock.advance("1m")
    clock.advance(timedelta(hours=1))
    assert clock.now() == 4665.0
    clock.set(7)
    assert clock.now() == 7.0


def test_clock_takes_datetimes():
    clock = MutableClock(datetime(2030, 1, 1, tzinfo=UTC))
    assert clock.now() == 1_893_456_000
    clock.set(datetime(2030, 1, 2, tzinfo=UTC))
    assert "2030-01-02" in repr(clock)


def test_small_steps_add_up_exactly():
    clock = MutableClock(0)
    for _ in range(10):
        clock.advance(0.1)
    assert clock.now() == 1.0


@pytest.mark.parametrize("when", [datetime(2030, 1, 1), "noon", None, True, -1, float("nan"), 1e15])
def test_a_time_that_is_none_is_refused_and_moves_nothing(when):
    clock = MutableClock()
    with pytest.raises(InvalidOptionError, match="cannot be set"):
        clock.set(when)
    assert clock.now() == 1000.0


def test_advancing_backwards_is_refused():
    with pytest.raises(InvalidDurationError, match="negative"):
        MutableClock().advance(-1)
