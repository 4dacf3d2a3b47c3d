import pytest

from somstream.files.tables.column_roles import ColumnRole, infer_column_role


@pytest.mark.parametrize(
    ("role", "column_names"),
    [
        (
            ColumnRole.STATION,
            ["station", "BayStation", "site_no", "Station ID", "stationid", "MonitoringLocationIdentifier"],
        ),
        (ColumnRole.IDENTIFIER, ["id", "ID", "sample_id", "Record number", "RECORD", "Unnamed: 0", "No."]),
        (ColumnRole.TIME, ["yr", "Date", "SampleTime", "time (UTC)", "day_of_year", "sample_date", "unix_time"]),
        (ColumnRole.LATITUDE, ["lat", "Latitude (deg)", "dec_lat_va", "northing"]),
        (ColumnRole.LONGITUDE, ["lon", "long", "Longitude_DD", "UTM_E"]),
        (ColumnRole.FLAG, ["chl_flag", "tn_q"]),
        (
            None,
            ["NO3", "NO", "Residence time", "cells per day", "long wave", "Q", "pH", "Sample_Depth_m", "humid", "s"],
        ),
    ],
)
def test_role_is_inferred_from_column_name(role, column_names):
    assert {name: infer_column_role(name) for name in column_names} == dict.fromkeys(column_names, role)
