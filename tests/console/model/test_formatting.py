import numpy as np
import pytest

from somstream.console.model import formatting
from somstream.console.model.local_time import format_local_time, get_zone


@pytest.mark.parametrize(
    ("value", "expected"), [(0.01234, "0.0123 µg/L"), (-5, "−5 µg/L"), (1234.5, "1,234 µg/L"), (np.nan, "–")]
)
def test_format_number(value, expected):
    assert formatting.format_number(value, "ug/L") == expected


def test_format_signal_value_converts_si_unit():
    assert formatting.format_signal_value(2.5e-13, "T") == "250 fT"


@pytest.mark.parametrize(
    ("zone_name", "expected"),
    [("UTC", "1970-01-01 00:00 UTC"), ("-08:00", "1969-12-31 16:00 UTC−08:00"), ("Asia/Tokyo", "1970-01-01 09:00 JST")],
)
def test_local_time_names_its_zone(zone_name, expected):
    assert format_local_time(0, get_zone(zone_name), with_zone=True) == expected


@pytest.mark.parametrize(("age_s", "expected"), [(5, "5 s"), (300, "5 min"), (9e4, "25 h"), (9e5, "10 days")])
def test_format_age(age_s, expected):
    assert formatting.format_age(age_s) == expected


@pytest.mark.parametrize(("limit", "expected"), [(1, 1), (4.9, 2), (730, 500)])
def test_round_down_to_preferred_number(limit, expected):
    assert formatting.round_down_to_preferred_number(limit) == expected
