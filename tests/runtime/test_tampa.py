"""Fifty years of Tampa Bay readings, from a file through Mosquitto to InfluxDB."""

import io
import json

from somstream.runtime.export import open_current_store, write_table
from tests.support.requirements import require_real_data, wait_until
from tests.support.servers import Daemon, InfluxDB, Mosquitto, run_somstream
from tests.support.streams import write_config

ROW_COUNT = 29_221
STREAM_SECTION_TEMPLATE = """
[streams.bay]
kind = "water"
scale = "estuary"
timezone = "America/New_York"
sampling = "survey"
columns = {{ time = "SampleTime", station = "epchc_station", lat = "Latitude", lon = "Longitude" }}
variables.chl = {{ unit = "ug/L", from = "chla" }}
variables.sal = {{ unit = "PSU", from = "Sal_Mid_ppth" }}
variables.temp = {{ unit = "degC", from = "Temp_Water_Mid_degC" }}
field = {{ mask = "{mask}", cell_m = 200 }}
"""


def test_live_export_equals_replay_and_accounts_for_every_row(tmp_path):
    table_path = require_real_data("water/tampa/epc.csv.gz")
    stream_section = STREAM_SECTION_TEMPLATE.format(mask=require_real_data("water/polygons/tampa_bay_water.geojson"))
    with Mosquitto(tmp_path) as mosquitto, InfluxDB(tmp_path) as influx:
        config_path = write_config(
            tmp_path, mosquitto.config_section, influx.config_section, stream_section, streams=[]
        )
        with Daemon(config_path) as daemon:
            run_somstream("publish", config_path, table_path)
            counts = json.loads(run_somstream("status", config_path, "--json").stdout)["bay"]["counts"]
            assert counts["stored"] + counts["rejected"] == ROW_COUNT
            wait_until(lambda: influx.count_points("bay", "chl_flag") == counts["stored"], 120)
            run_somstream("replay", config_path, table_path, "--out", tmp_path / "replay")
            store = open_current_store(daemon.config, "bay")
            for table_name in ("results", "alerts", "rejected", "areas"):
                exported = io.BytesIO()
                write_table(store, table_name, exported, lambda fraction_done: None)
                assert exported.getvalue() == (tmp_path / f"replay/{table_name}.csv").read_bytes(), table_name
            run_somstream("publish", config_path, table_path)
            final_counts = daemon.get_status()["counts"]
        assert (final_counts["stored"], final_counts["repeats"]) == (counts["stored"], counts["stored"])

        config_path.write_text(config_path.read_text().replace('database = "somstream"', 'database = "fresh"'))
        run_somstream("export", config_path, "influxdb")
        for measurement, field in [("bay", "chl_flag"), ("bay_alerts", "reason"), ("bay_areas", "unknown_km2")]:
            assert influx.count_points(measurement, field, "fresh") == influx.count_points(measurement, field) > 0
