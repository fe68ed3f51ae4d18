from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.config.schedule import Schedule

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"]


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("Monday \N{EN DASH} Friday 8:00 - 18:00", "mon-fri 08:00-18:00"),
        ("Sat, Sun", "sat-sun 00:00-24:00"),
        ("22:00-0:00", "mon-sun 22:00-24:00"),
        ("fri-mon", "mon,fri,sat,sun"),
        ("tues,thurs", "tue,thu"),
    ],
)
def test_a_schedule_can_be_written_as_people_do(typed, plain):
    assert Schedule.parse(typed) == Schedule.parse([plain])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "s",
        "mon-",
        "sat-sun, mon-fri 18:00-07:00",
        "8-18",
        "08:00-08:00",
        "25:00-26:00",
        "mon 108:00-09:00",
        [],
        [["mon"]],
    ],
)
def test_an_unclear_schedule_is_refused(text):
    with pytest.raises(ValueError, match=r"24-hour clock|different times|unclear"):
        Schedule.parse(text)


@given(
    st.sets(st.integers(0, 6), min_size=1),
    st.lists(st.times().map(lambda t: f"{t:%H:%M}"), min_size=2, max_size=2, unique=True),
    st.sampled_from(ZONES).map(ZoneInfo),
    st.integers(1_700_000_000, 2_000_000_000),
)
def test_a_schedule_follows_the_clock_on_the_wall(days, hours, zone, first):
    start, end = hours
    schedule = Schedule.parse(f"{','.join(DAYS[day] for day in days)} {start}-{end}")
    for time in range(first, first + 7 * 86400, 9973):
        local = datetime.fromtimestamp(time, zone)
        clock, today = f"{local:%H:%M}", local.weekday() in days
        yesterday = (local - timedelta(days=1)).weekday() in days
        overnight = (today and clock >= start) or (yesterday and clock < end)
        expected = today and start <= clock < end if start < end else overnight
        assert schedule.covers(time, zone) == expected
