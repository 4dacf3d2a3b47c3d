from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from somstream.offline.reports.period import ReportPeriod
from somstream.offline.reports.time_axis import create_time_axis

ZONE = ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    ("start", "end", "expected_labels"),
    [
        ("2026-07-01 10:00", "2026-07-01 10:00:02", "10:00:00,10:00:01,10:00:02"),
        ("2026-03-07 22:10", "2026-03-08 04:30", "23:00,Mar 08,01:00,03:00,04:00"),
        ("2026-07-01", "2026-07-31", "Jul 02,Jul 06,Jul 10,Jul 14,Jul 18,Jul 22,Jul 26,Jul 30"),
        ("2025-10-15", "2026-04-20", "Nov,Dec,2026,Feb,Mar,Apr"),
        ("1953-01-01", "2026-01-01", "1960,1970,1980,1990,2000,2010,2020"),
    ],
)
def test_ticks_are_at_round_local_times(start, end, expected_labels):
    bounds_s = [datetime.fromisoformat(text).replace(tzinfo=ZONE).timestamp() for text in (start, end)]
    axis = create_time_axis(ReportPeriod(*bounds_s, ZONE))
    assert ",".join(label for _, label in axis.ticks) == expected_labels
