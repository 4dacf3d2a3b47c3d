"""`summary.csv` equals pandas on the exported results of public data."""

from pathlib import Path

import pandas as pd
import pytest

from tests.support.report_oracle import assert_summary_equals_pandas
from tests.support.requirements import require_real_data

YOLO_CONFIG = """
[streams.yolo]
kind = "water"
scale = "estuary"
timezone = "Etc/GMT+8"
variables = { chl = "ug/L", do = "mg/L", temp = "degC" }
"""
TAMPA_CONFIG = (Path(__file__).parents[3] / "configs" / "tampa.toml").read_text()


@pytest.mark.parametrize(
    ("config_text", "data_path", "timezone"),
    [
        pytest.param(YOLO_CONFIG, "water/yolo/tidy.csv.gz", "Etc/GMT+8", id="yolo"),
        pytest.param(TAMPA_CONFIG, "water/tampa/epc.csv.gz", "America/New_York", id="tampa"),
    ],
)
def test_summary_equals_pandas_on_real_data(run_cli, config_text, data_path, timezone):
    Path("somstream.toml").write_text(config_text)
    run_cli("replay", "somstream.toml", require_real_data(data_path), "--out", "out")
    results = pd.read_csv("out/results.csv", low_memory=False)
    results["time"] = pd.to_datetime(results["time"], format="ISO8601")
    assert_summary_equals_pandas(pd.read_csv("out/summary.csv"), results, timezone)
