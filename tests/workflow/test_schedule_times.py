"""When `Cron` and `Every` tick, and what is refused when a schedule is written."""

import subprocess
import sys
import zoneinfo
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from outlast import Cron, Engine, Every, InvalidOptionError, OutlastError, workflow

PARIS = "Europe/Paris"
BEFORE_SPRING = datetime(2030, 3, 30, 12, tzinfo=UTC)  # on the 31st, 02:00 becomes 03:00
BEFORE_AUTUMN = datetime(2030, 10, 26, 12, tzinfo=UTC)  # on the 27th, 03:00 becomes 02:00
# With changes at midnight, of half an hour, of two hours, and backwards in summer.
ZONES = [PARIS, "America/Santiago", "Australia/Lord_Howe", "Antarctica/Troll", "Europe/Dublin"]


def shown(schedule, count, after):
    return [f"{each:%d %H:%M%z}" for each in schedule.upcoming(count, after=after)]


def test_a_time_that_the_clocks_skip_ticks_as_they_jump():
    assert shown(Cron("30 2 * * *", tz=PARIS), 2, BEFORE_SPRING) == [
        "31 03:00+0200",
        "01 02:30+0200",
    ]


def test_several_skipped_times_make_one_tick():
    ticks = shown(Cron("*/30 2,3 * * *", tz=PARIS), 3, BEFORE_SPRING)
    assert ticks == ["31 03:00+0200", "31 03:30+0200", "01 02:00+0200"]


def test_a_time_that_comes_twice_ticks_the_first_time():
    cron = Cron("30 2 * * *", tz=PARIS)
    assert shown(cron, 2, BEFORE_AUTUMN) == ["27 02:30+0200", "28 02:30+0100"]
    in_the_second = datetime(2030, 10, 27, 2, 15, fold=1, tzinfo=ZoneInfo(PARIS))
    assert shown(cron, 1, in_the_second) == ["28 02:30+0100"]


@pytest.mark.parametrize("after", [BEFORE_SPRING, BEFORE_AUTUMN])
@pytest.mark.parametrize(("line", "minutes"), [("30 * * * *", 60), ("*/20 0-23 * * *", 20)])
def test_a_line_for_every_hour_keeps_its_pace_through_a_change(line, minutes, after):
    ticks = Cron(line, tz=PARIS).upcoming(100, after=after)
    assert {b - a for a, b in pairwise(ticks)} == {timedelta(minutes=minutes)}


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("line", ["0 0 * * *", "45 1 * * *", "15 2 * * *", "*/30 2 * * *"])
def test_over_a_year_times_strictly_increase_and_no_day_is_skipped(line, zone):
    per_day = 2 if line.startswith("*") else 1
    ticks = Cron(line, tz=zone).upcoming(366 * per_day, after=datetime(2030, 1, 1, tzinfo=UTC))
    assert all(a.timestamp() < b.timestamp() for a, b in pairwise(ticks))
    days = [each.date() for each in ticks]
    assert {(b - a).days for a, b in pairwise(days)} == ({0, 1} if per_day == 2 else {1})


def test_lines_take_names_nicknames_and_last_days():
    def days(line):
        return [each.date() for each in Cron(line).upcoming(2, after=BEFORE_SPRING)]

    assert days("0 9 * * mon-fri") == [date(2030, 4, 1), date(2030, 4, 2)]
    assert days("@monthly") == [date(2030, 4, 1), date(2030, 5, 1)]
    assert days("0 0 L * *") == [date(2030, 3, 31), date(2030, 4, 30)]
    assert days("0 0 29 2 *") == [date(2032, 2, 29), date(2036, 2, 29)]


def test_an_interval_ticks_at_its_multiples():
    after = BEFORE_SPRING + timedelta(minutes=7)
    assert shown(Every("5m"), 2, after) == ["30 12:10+0000", "30 12:15+0000"]
    assert shown(Every(timedelta(hours=1)), 1, BEFORE_SPRING) == ["30 13:00+0000"]


def test_a_preview_begins_now():
    before = datetime.now(UTC)
    first, *others = Every("1h").upcoming()
    assert before < first <= datetime.now(UTC) + timedelta(hours=1)
    assert len(others) == 4


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Cron("0 9 * *"), "needs 5 fields, and has 4"),
        (lambda: Cron(""), "has 0"),
        (lambda: Cron("*/5 * * * * *"), "For seconds, use Every"),
        (lambda: Cron("60 9 * * *"), "bad minute"),
        (lambda: Cron("*/0 9 * * *"), "bad minute"),
        (lambda: Cron("0 24 * * *"), "bad hour"),
        (lambda: Cron("0 9 32 * *"), "bad day-of-month"),
        (lambda: Cron("0 9 * 13 *"), "bad month"),
        (lambda: Cron("0 9 * * FUNDAY"), "bad day-of-week"),
        (lambda: Cron("0 9 * * 5L/2"), "bad day-of-week"),
        (lambda: Cron("0 9 * * 1#2/2"), "bad day-of-week"),
        (lambda: Cron("0 9 30 2 *"), "never fires"),
        (lambda: Cron("0 9 31 4,6 *"), "never fires"),
        (lambda: Cron("0 9 */20 * 1#5"), "never fires"),
        (lambda: Cron("@reboot"), "@daily"),
        (lambda: Cron(None), "not a short text"),
        (lambda: Cron("0 9 * * *", tz="Europe/Pariss"), 'Did you mean "Europe/Paris"'),
        (lambda: Cron("0 9 * * *", tz="tokyo"), 'Did you mean "Asia/Tokyo"'),
        (lambda: Cron("0 9 * * *", tz="Europe"), "Unknown time zone"),
        (lambda: Cron("0 9 * * *", tz=""), "Unknown time zone"),
        (lambda: Cron("0 9 * * *", tz="localtime"), "Unknown time zone"),
        (lambda: Cron("0 9 * * *", tz=None), "Unknown time zone"),
        (lambda: Cron("0 9 * * *", overlap="replace"), '"skip", "queue", "allow"'),
        (lambda: Every("5m", missed=True), '"latest", "skip", "all"'),
        (lambda: Every(0), "100ms or more"),
        (lambda: Every("1 month"), "vary in length"),
        (lambda: Every("5m").upcoming(0), "count is 0"),
        (lambda: Every("5m").upcoming(after=datetime(2030, 1, 1)), "with a time zone"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_reason(make, reason):
    with pytest.raises(OutlastError, match=reason):
        make()


def test_a_system_without_zones_has_utc_and_is_told_how_to_get_the_rest(monkeypatch):
    monkeypatch.setitem(sys.modules, "tzdata", None)
    zoneinfo.reset_tzpath([])
    try:
        assert shown(Cron("0 9 * * *"), 1, BEFORE_SPRING) == ["31 09:00+0000"]
        with pytest.raises(InvalidOptionError, match="pip install tzdata"):
            Cron("0 9 * * *", tz="Asia/Thimphu")
    finally:
        zoneinfo.reset_tzpath()


@pytest.mark.parametrize("annotation", [int, str, date, dict, list[datetime]])
def test_a_scheduled_workflow_whose_input_cannot_be_a_time_is_refused(annotation):
    async def report(ctx, day): ...

    report.__annotations__["day"] = annotation
    with pytest.raises(InvalidOptionError, match="Write day: datetime, or take no input"):
        workflow(schedule=Every("1h"))(report)


@workflow(schedule=Every("1h"))
async def takes_a_later_class(ctx, when: "Later"): ...


Later = int


def test_an_input_whose_class_comes_later_is_refused_at_registration():
    with pytest.raises(InvalidOptionError, match="time of the tick"):
        Engine("memory://", workflows=[takes_a_later_class])


def test_the_cron_library_is_imported_only_for_a_cron():
    program = (
        "import sys, outlast; outlast.Every('5m'); assert 'cronsim' not in sys.modules;"
        "outlast.Cron('@daily'); assert 'cronsim' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
