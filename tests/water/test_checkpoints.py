import numpy as np
import pytest

from somstream.core.errors import ConfigError
from somstream.core.packing import pack
from tests.water.pipeline_harness import UNITS, PipelineHarness, generate_sea_and_river, generate_series


def test_state_size_is_bounded():
    harness = PipelineHarness()
    sizes = []
    for year in range(3):
        harness.send_readings(
            *generate_series(year * 8766, (year + 1) * 8766, 3, noise=0.3, chl=8, sal=20, do=8, temp=15)
        )
        sizes.append(len(pack(harness.pipeline.get_state())))
    assert sizes[2] < 1.2 * sizes[0]
    assert len(harness.history.get_rows_between("health")["time"]) <= 3 * 366


def test_changed_config_retains_map_and_alerts():
    harness = PipelineHarness().send_readings(*generate_sea_and_river())
    before = harness.get_view("map")["weights"]
    scale = {"classes": ["clear", "bloom"], "bounds": {"chl": [12.0]}, "alert_from": "bloom"}
    variables = {"ph": "", "sal": "psu", "chl": "µg/l"}
    harness.restart_pipeline(
        variables=variables, scale=scale, alerts={"rules": {"acid": {"variable": "ph", "below": 7}}}
    )
    np.testing.assert_allclose(harness.get_view("map")["weights"][:, 1:], before[:, [2, 0]], rtol=0.02)
    harness.send_readings(*generate_series(300, 330, 1, "river", chl=3, sal=8, ph=6.5))
    assert harness.get_alerts("eutrophic") == [(3, "firing"), (324, "resolved")]
    assert harness.get_alerts("acid") == [(303, "firing")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"shape": [3, 3]}}, "shape.*somstream model reset"),
        ({"model": {"kind": "kmer"}, "variables": {"chl": "ug/L"}}, "kind.*somstream model reset"),
        ({"variables": UNITS | {"temp": "degF"}}, "variables.temp.*degC"),
    ],
)
def test_incompatible_config_error_names_setting(change, message):
    with pytest.raises(ConfigError, match=message):
        PipelineHarness().send_readings(*generate_sea_and_river(0, 5)).restart_pipeline(**change)


def test_newer_format_version_is_rejected():
    pipeline = PipelineHarness().pipeline
    with pytest.raises(ConfigError, match="format version 999"):
        pipeline.load_state(pipeline.get_state() | {"version": 999})
