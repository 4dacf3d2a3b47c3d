from contextlib import suppress
from math import nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

from somstream.core.errors import ConfigError, InputError
from tests.support.water_input import read_texts

NON_DETECT_CSV = "time,chl,q\n2026-07-01,1,UJ\n2026-07-02,2,J\n2026-07-03,ND,\n"
AMBIGUOUS_DATE_CSV = "time,chl\n01/02/2026,1\n"
AMBIGUOUS_NUMBER_CSV = "time;chl\n2026-07-01;860\n2026-07-02;1.000\n"
NO_STATION_CSV = "time,chl,Depth (m)\n2026-07-01,1,0.93\n"


def format_times(readings):
    return np.datetime_as_string(readings.time, "m").tolist()


def test_files_are_merged_in_time_order():
    readings, rejections = read_texts(
        "time,station,chl\n2026-07-02 08:00,6.0,2\n2026-07-01 08:00,02177000,< 0.5\n",
        "Time (UTC),Station,Temp (°F)\n2026-07-02 12:00,6,68\n",
        timezone="America/New_York",
    )
    assert format_times(readings) == ["2026-07-01T12:00", "2026-07-02T12:00", "2026-07-02T12:00"]
    assert readings.station.tolist() == ["02177000", "6", "6"]
    assert readings.below[:, 0].tolist() == [True, False, False]
    assert_allclose(readings.values, [[0.5, nan], [2, nan], [nan, 20]])
    assert not rejections


def test_each_row_is_either_read_or_rejected(caplog):
    rows = [
        "2026-07-01,1,20,27,-82",
        "soon,1,20,,",
        "2026-07-03,lots,20,,",
        "2026-07-04,NAN,,,",
        "2026-07-05,inf,20,99,0",
    ]
    readings, rejections = read_texts("time,chl,temp,lat,lon\n" + "\n".join(rows))
    assert_equal((readings.values, readings.lat), ([[1, 20], [nan, 20], [nan, 20]], [27, nan, nan]))
    assert [rejection.source[-6:] for rejection in rejections] == ["line 3", "line 5"]
    assert [rejection.raw.decode() for rejection in rejections] == [rows[1], rows[3]]
    assert [rejection.reason[:8] for rejection in rejections] == ['time: "s', "no value"]
    assert 'line 4: chl: "lots" is not a number' in caplog.text


def test_configured_missing_markers_become_nan():
    readings, rejections = read_texts(
        "time,chl,temp\n2026-07-01,Fault,20\n2026-07-02,-99.0,21\n", missing=["fault", -99]
    )
    assert_equal(readings.values[:, 0], [nan, nan])
    assert rejections == []


def test_qualifier_and_detection_limit_define_non_detects():
    variables = {"chl": {"unit": "ug/L", "qualifier": "q", "detection_limit": 0.25}}
    readings, _ = read_texts(NON_DETECT_CSV, variables=variables)
    assert readings.values[:, 0].tolist() == [1, 2, 0.25]
    assert readings.below[:, 0].tolist() == [True, False, True]


def test_non_detect_without_limit_is_rejected():
    _, rejections = read_texts(NON_DETECT_CSV, variables={"chl": "ug/L"})
    assert "detection_limit" in rejections[0].reason


def test_long_table_gives_one_reading_per_sample():
    readings, rejections = read_texts(
        "station,time,depth,variable,value,unit,qualifier,limit\n"
        "A,2026-07-01,1,chl,0.002,mg/L,,\n"
        "B,2026-07-01,1,chl,,ug/L,Not Detected,0.5\n"
        "A,2026-07-01,5,chl,4,ug/L,,\n"
        "A,2026-07-01,1,secchi,deep,m,,\n"
        "A,2026-07-01,1,Temp,68,deg F,,\n"
        "A,2026-07-01,1,chl,3,ug/L,,\n"
        "C,2026-07-01,1,chl,3,RFU,,\n"
    )
    assert list(zip(readings.station, readings.depth, strict=True)) == [("A", 1), ("A", 1), ("A", 5), ("B", 1)]
    assert_allclose(readings.values, [[2, 20], [3, nan], [4, nan], [0.5, nan]])
    assert readings.below.sum() == 1
    assert readings.date_only.all()
    assert ["RFU" in rejection.reason for rejection in rejections] == [True]


@pytest.mark.parametrize("row_step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("interval_min", [30, 60])
def test_row_order_resolves_ambiguous_local_times(row_step, interval_min):
    utc_times = np.datetime64("2026-11-01T04:00") + np.arange(0, 240, interval_min)
    local_times = utc_times - np.where(utc_times < np.datetime64("2026-11-01T06:00"), 240, 300)
    rows = [f"{time},{station},{index}" for index, time in enumerate(local_times) for station in "AB"]
    readings, _ = read_texts("time,station,chl\n" + "\n".join(rows[::row_step]), timezone="America/New_York")
    assert_equal(readings.time[::2], utc_times)
    assert_equal(readings.values[::2, 0], np.arange(len(utc_times)))


def test_ambiguous_date_error_names_date_order():
    with pytest.raises(ConfigError, match=r"line 2.*date_order"):
        read_texts(AMBIGUOUS_DATE_CSV)


@pytest.mark.parametrize(
    ("text", "config_keys", "expected"),
    [
        (AMBIGUOUS_DATE_CSV, {"date_order": "dmy"}, "2026-02-01T00:00"),
        (AMBIGUOUS_DATE_CSV, {"columns": {"date_order": "mdy"}}, "2026-01-02T00:00"),
        (AMBIGUOUS_DATE_CSV.replace("time", "time (DD/MM/YYYY)"), {}, "2026-02-01T00:00"),
    ],
)
def test_config_or_header_sets_date_order(text, config_keys, expected):
    readings, _ = read_texts(text, **config_keys)
    assert format_times(readings) == [expected]


def test_date_in_a_later_chunk_determines_date_order():
    readings, _ = read_texts("time,chl\n" + "01/02/2026,1\n" * 20_000 + "13/02/2026,1\n")
    assert format_times(readings)[0] == "2026-02-01T00:00"


@pytest.mark.parametrize(
    "text",
    [
        "Date,Time,Zone,chl\n2026-07-01,8:05,EDT,1",
        "Day,Month,Year,Hour,Minute,chl\n1,7,2026,12,5,1",
        "yr,mo,dy,hhmm,chl\n2026.0,7.0,1.0,1205,1",
    ],
)
def test_timestamp_is_joined_from_several_columns(text):
    time_columns = text.split(",chl")[0].split(",")
    readings, _ = read_texts(text, columns={"time": time_columns})
    assert format_times(readings) == ["2026-07-01T12:05"]


def test_date_next_to_a_timestamp_means_midnight():
    readings, _ = read_texts("time,chl\n2026-07-01 23:30,1\n2026-07-02,1\n2026-07-09,1\n")
    assert readings.date_only.tolist() == [False, False, True]


def test_ambiguous_thousands_separator_is_rejected():
    _, rejections = read_texts(AMBIGUOUS_NUMBER_CSV)
    assert "decimal" in rejections[0].reason


def test_decimal_key_resolves_ambiguous_separator():
    readings, _ = read_texts(AMBIGUOUS_NUMBER_CSV, decimal=",")
    assert readings.values[:, 0].tolist() == [860, 1000]


@pytest.mark.parametrize(
    ("preamble", "config_keys", "expected"),
    [("", {}, "bay"), ("", {"station": "6.0"}, "6"), ('"TOA5","Pier","CR6"\n', {}, "Pier")],
)
def test_file_without_station_column_uses_default_station(preamble, config_keys, expected):
    readings, _ = read_texts(preamble + NO_STATION_CSV, **config_keys)
    assert readings.station[0] == expected


def test_measured_depth_is_not_the_nominal_depth_by_default():
    readings, _ = read_texts(NO_STATION_CSV)
    assert np.isnan(readings.depth[0])


@pytest.mark.parametrize(
    ("header", "config_keys", "message"),
    [
        ("time,Chlorophyll,x", {}, 'none of the variables.*Nearest: "Chlorophyll"'),
        ("time,variable,value", {}, "none of the variables"),
        ("time,chla,temp", {}, 'variables.chl: no column "chl".*"chla"'),
        ("time,x,temp", {"variables": {"chl": {"unit": "ug/L", "from": "y"}, "temp": "C"}}, "optional = true"),
        ("time,chl (RFU),temp", {}, "RFU.*cannot be converted"),
        ("when,chl,temp", {}, 'columns.time: no column "time"'),
        ("time,chl,temp", {"columns": {"station": "site"}}, 'columns.station: no column "site"'),
        ("time,chl,temp", {"columns": {"lat": "y"}}, 'columns.lat: no column "y"'),
    ],
)
def test_config_that_does_not_match_the_file_is_an_error(header, config_keys, message):
    with pytest.raises(ConfigError, match=message):
        read_texts(f"{header}\n2026-07-01,1,2\n", **config_keys)


CELLS = ["2026-11-01 01:30", "13/1/26", "1/13/26", "chl", "temp", "1", "<2", "ND", "", "U", "1e400", "°F", '"', "1.000"]
HEADERS = ["time,station,chl,temp", "time,variable,value,unit,qualifier,limit", "time,chl,lat,lon,depth,replicate"]


@settings(max_examples=300)
@given(
    st.sampled_from(HEADERS), st.lists(st.lists(st.sampled_from(CELLS), max_size=6), max_size=6), st.sampled_from(",;")
)
def test_arbitrary_rows_give_valid_readings_or_a_user_error(header, rows, delimiter):
    # A row with an even number of cells is prefixed with a valid timestamp.
    lines = [",".join(row if len(row) % 2 else [CELLS[0], *row]) for row in rows]
    text = "\n".join([header, *lines]).replace(",", delimiter)
    with suppress(InputError, ConfigError):
        readings, _ = read_texts(text, timezone="America/New_York")
        assert np.isfinite(readings.values).any(axis=1).all()
        assert not np.isinf(readings.values).any()
