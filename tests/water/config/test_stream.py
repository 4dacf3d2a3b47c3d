from pathlib import Path

import pytest
from pydantic import ValidationError

from somstream.config import load_config
from somstream.water.config.stream import WaterConfig
from tests.water.pipeline_harness import UNITS

CUSTOM_SCALE = {"classes": ["fine", "poor", "dead"], "bounds": {"do": [5, 2]}, "alert_from": "poor"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scale": "estuarine"}, 'Nearest: "estuary"'),
        ({"variables": {"chl": "RFU"}}, "cannot be converted.*scale of your own"),
        ({"variables": {"temp": "degC"}}, "needs the variable chl"),
        ({"scale": "trix"}, "trix needs"),
        ({"scale": CUSTOM_SCALE | {"bounds": {"do": [5]}}}, "needs 2 values"),
        ({"scale": CUSTOM_SCALE | {"bounds": {"do": [5, 5]}}}, "must rise"),
        ({"scale": CUSTOM_SCALE | {"bounds": {"DO": [5, 2]}}}, 'Nearest: "do"'),
        ({"scale": CUSTOM_SCALE | {"alert_from": "fine"}}, "after the first"),
        ({"qc": {"variables": {"chla": {}}}}, 'Nearest: "chl"'),
        ({"qc": {"variables": {"chl": {"flatline": False}}}}, 'Nearest: "flat_line"'),
        ({"qc": {"variables": {"chl": {"range": [9, 1]}}}}, "lower limit first"),
        ({"qc": {"variables": {"chl": {"spike": {}}}}}, "give suspect, fail or both"),
        ({"alerts": {"rules": {"x": {"variable": "do"}}}}, "one of above and below"),
        ({"alerts": {"rules": {"x": {"variable": "do", "below": 3, "clear_at": 2}}}}, "safe side"),
        ({"alerts": {"rules": {"hypoxia": {"variable": "do", "below": 3}}}}, "built-in"),
        ({"maintenance": [{"start": "2024-01-02", "end": "2024-01-01"}]}, "after start"),
        ({"map": {"labels": "references"}}, "needs references"),
    ],
)
def test_invalid_config_error_names_cause(settings, message):
    with pytest.raises(ValidationError, match=message):
        WaterConfig.model_validate({"scale": "estuary", "variables": UNITS} | settings)


@pytest.mark.parametrize("name", ["water", "tampa", "piney_point", "peconic", "brisbane"])
def test_example_configs_load(name):
    assert load_config(Path(__file__).parents[3] / "configs" / f"{name}.toml").get_stream(None)[1].kind == "water"
