from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.config import parse_config
from somstream.core.errors import ConfigError, InputError
from somstream.water.config_inference.generator import generate_config
from tests.support.input_files import write_input_file
from tests.support.requirements import require_real_data
from tests.support.water_input import read_file


def parse_stream_config(config_text):
    _, stream_config = parse_config(config_text, Path("bay.toml")).get_stream(None)
    return stream_config


def test_generic_config_is_valid():
    assert list(parse_stream_config(generate_config()).variables) == ["chl", "do", "temp"]


def test_undeclared_values_are_marked_as_guesses():
    path = write_input_file("Date,Site,Chlorophyll,Temp °C,NO3 (mg/L)\n01/02/2026,A,1,20,1\n02/02/2026,A,2,21,1\n")
    config_text = generate_config(path)
    marked_keys = {line.split(" =")[0] for line in config_text.splitlines() if "  # GUESS" in line}
    assert marked_keys == {"scale", "sampling", "timezone", "date_order", "variables.chl", "variables.no3"}
    assert 'date_order = "dmy"' in config_text


def test_missing_non_scale_variable_only_logs_a_warning(caplog):
    config_text = '[streams.bay]\nkind = "water"\nscale = "estuary"\nvariables = { chl = "ug/L", temp = "degC" }'
    path = write_input_file("time,chl,Temp_Top,Temp_Bottom\n2026-07-01,1,20,18\n")
    readings, _ = read_file(parse_stream_config(config_text), path)
    assert len(readings) == 1
    assert '"Temp_Top"' in caplog.text


NAMES = ["chl", "Chl RFU", "depth", "Site", "state", "DO %", "value", "name", "${HOME}", '"a""\\\n[b]"', "é", "lat", ""]


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.sampled_from(NAMES), st.sampled_from(["1", "<2", "", "top", "-9999"])), min_size=1, max_size=5
    )
)
def test_generated_config_always_reads_its_file(columns):
    header, row = (",".join(cells) for cells in zip(*columns, strict=True))
    path = write_input_file(f"time,{header}\n2026-07-01 10:00,{row}\n2026-07-01 11:00,{row}\n")
    config_text = ""
    with suppress(InputError, ConfigError):
        config_text = generate_config(path)
    if config_text and "unresolved" not in config_text:
        readings, rejections = read_file(parse_stream_config(config_text), path)
        assert len(readings) + len(rejections) == 2


@pytest.mark.parametrize(
    ("relative_path", "reading_count", "empty_row_count", "first_time", "variable", "unit"),
    [
        ("water/tampa/epc.csv.gz", 28_060, 1161, "1974-01-02T09:20", "tn", "mg/L"),
        ("water/brisbane/brisbane_water_quality.csv.gz", 30_867, 22, "2023-08-04T23:00", "do_sat", "%"),
        ("water/peconic/lab_1976_2020.xlsx", 34_452, 59, "1976-07-20T05:05", "po4", "mg/L as P"),
        ("water/peconic/tidy_chl_tn_secchi.csv.gz", 16_007, 21, "1990-01-31", "chl", "ug/L"),
        ("water/piney_point/response.csv.gz", 1401, 0, "2021-03-23", "no3", "mg/L as N"),
        ("water/texas_sondes/0618-GEAS_17H104161_060718_060000.csv.gz", 6268, 0, "2018-06-07T06:00:01", "chl", "ug/L"),
        ("water/texas_sondes/OBB_TEST.csv.gz", 2866, 0, "2024-12-09T19:24:12", "chl", "RFU"),
        ("formats/ysi_exo/LNB_GM_090821_092021_RAW.csv", 1149, 0, "2021-09-08T11:48:37", "sonde_depth", "m"),
        ("formats/ysi_exo/handheld_210915-112052.csv", 1, 0, "2021-09-15T11:20:52", "temp", "degC"),
        ("formats/toa5/Compass_MSM_Buoy_ExoTable_20230905000224.dat", 645, 10, "2023-08-24T15:30", "do", "mg/L"),
        ("formats/erddap/sd1045_units_in_header.csv", 500, 0, "2021-08-01T14:00", "temp", "degC"),
        ("formats/usgs_rdb/waterdata_gwlevels.txt", 1, 0, "2016-10-26T16:22", "lev_va", ""),
        ("formats/wqp/wqp3_results.txt", 5, 0, "2011-05-09T17:20", "specific_conductance", "uS/cm"),
        ("formats/wqp/wqp_results3.txt", 90, 0, "1999-10-20", "tn", "mg/L"),
    ],
)
def test_generated_config_reads_public_file(relative_path, reading_count, empty_row_count, first_time, variable, unit):
    path = require_real_data(relative_path)
    config = parse_stream_config(generate_config(path))
    readings, rejections = read_file(config, path)
    assert len(readings) == reading_count
    assert len(rejections) == empty_row_count
    assert config.variables[variable].unit == unit
    expected_time = np.datetime64(first_time)
    assert readings.time[0].astype(expected_time.dtype) == expected_time
    assert all(
        rejection.reason.startswith(("no value", "the reading has only non-detects")) for rejection in rejections
    )
