from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.files.tables.timestamps import parse_timestamps

NEW_YORK = ZoneInfo("America/New_York")
ISO_PATTERN = r"[0-9]{4}-[01][0-9]-[0-3][0-9][T ][0-2][0-9]:[0-6]0(:[0-6]0)?(Z|[+-][01][0-9]:[03]0)?"
TIMESTAMP_TOKENS = ["2026", "7", "31", "0", "-", "/", ".", " ", ":", "jul", "pm", "Z", "+", "T", "²"]


@pytest.mark.parametrize(
    "text",
    [
        *("2026-07-21T17:30:00Z", "2026-07-21T19:30:00+02:00", "2026-07-21 12:30 CDT", "2026-07-21t17:30:00.000z"),
        *("2026-07-21 13:30", "7/21/2026 1:30:00PM", "21.07.26 13:30", "21 Jul 2026 13:30", "July 21, 2026 1:30 pm"),
        *("21-JUL-26 13:30", "20260721T133000", "202607211330", "2026-07-21 00:00:00 13:30:00", "2026/07/21 1330"),
        *("1784655000", "1784655000000", "46224.5625", "46224 0.5625", "Tue, 21 Jul 2026 17:30:00 GMT"),
    ],
)
def test_timestamp_notations(text):
    timestamps = parse_timestamps([text], NEW_YORK, allow_serial_dates=True)
    assert timestamps.errors == {}
    assert timestamps.times_us[0] == 1_784_655_000 * 10**6
    assert not timestamps.date_only[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2026", "date_order"),
        ("2026-02-30T00:00:00", "calendar"),
        ("2026-03-08 02:30", "daylight saving"),
        ("2026-07-01 25:00", "out of range"),
        ("2026-07-01 12:00 XYZ", "zone"),
        ("9999-01-01T00:00:00Z", "2199"),
        ("1e99", "2199"),
        ("", "missing"),
    ],
)
def test_timestamp_error_gives_its_cause(text, cause):
    assert cause in parse_timestamps([text] * 600, NEW_YORK).errors[0]


@given(
    st.lists(st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)), min_size=1, max_size=20),
    st.sampled_from(["America/New_York", "Australia/Lord_Howe", "Europe/Dublin", "America/Sao_Paulo"]),
)
def test_local_times_agree_with_zoneinfo(utc_times, zone_name):
    zone = ZoneInfo(zone_name)
    local_times = [time.replace(microsecond=0, tzinfo=UTC).astimezone(zone) for time in utc_times]
    timestamps = parse_timestamps([f"{time:%Y-%m-%d %H:%M:%S}" for time in local_times], zone)
    for row, time in enumerate(local_times):
        shift_us = time.fold * timestamps.ambiguous_shifts_us.get(row, 0)
        assert timestamps.times_us[row] + shift_us == time.timestamp() * 10**6


@settings(max_examples=400)
@given(st.from_regex(ISO_PATTERN, fullmatch=True) | st.lists(st.sampled_from(TIMESTAMP_TOKENS)).map("".join))
def test_timestamp_is_independent_of_other_cells(text):
    single = parse_timestamps([text], NEW_YORK)
    mixed = parse_timestamps([text, "1 Jul 2026"], NEW_YORK)
    assert (0 in single.errors) == (0 in mixed.errors)
    assert single.errors or single.times_us[0] == mixed.times_us[0]
