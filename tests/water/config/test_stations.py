import re

import pytest
from pydantic import ValidationError

from somstream.water.config.stream import WaterConfig


def create_config(**settings):
    return WaterConfig.model_validate({"scale": "estuary", "variables": {"chl": "ug/L", "do": "mg/L"}} | settings)


def test_group_inherits_the_keys_that_it_does_not_set():
    config = create_config(
        alerts={"hypoxia": {"hold_h": 2}, "rules": {"low": {"variable": "do", "below": 5, "clear_at": 6}}},
        qc={"variables": {"do": {"range": [0, 20]}}},
        groups={
            "upper": {
                "stations": ["a", 7],
                "scale": "carlson",
                "alerts": {"hypoxia": {"below": 4}, "rules": {"low": {"below": 7}}},
                "qc": {"variables": {"do": {"spike": False}}},
            }
        },
    )
    upper = config.get_station_config("7")
    assert (upper.scale.preset, upper.alerts.hypoxia.below, upper.alerts.hypoxia.hold_h) == ("carlson", 4, 2)
    assert (upper.alerts.rules["low"].below, upper.alerts.rules["low"].clear_at) == (7, None)
    assert upper.qc.variables["do"].model_fields_set == {"range", "spike"}
    assert (config.get_station_group("a"), config.get_station_group("b")) == ("upper", "")
    assert config.get_station_config("b") is config


def test_copy_has_its_own_group_configs():
    config = create_config(groups={"upper": {"stations": ["a"]}})
    assert config.get_station_config("a").sampling == "continuous"
    assert config.model_copy(update={"sampling": "survey"}).get_station_config("a").sampling == "survey"


def test_station_metadata_is_optional():
    config = create_config(
        stations={
            "a": {"name": "Road 22", "lat": 38, "lon": -121, "status": "retired"},
            "b": {"inactive_variables": "chl"},
        }
    )
    assert [config.get_station_name(station) for station in "abc"] == ["Road 22", "b", "c"]
    assert [config.is_active(station) for station in "abc"] == [False, True, True]
    assert [config.is_active("b", variable) for variable in ("chl", "do")] == [False, True]
    assert config.station_positions == {"a": (-121, 38)}


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"groups": {"x": {"stations": "a"}, "y": {"stations": "a"}}}, '"a" is also in groups.y'),
        ({"groups": {"x": {"stations": "a", "alerts": {"hypoxa": {}}}}}, 'groups.x.alerts: unknown key "hypoxa"'),
        ({"groups": {"x": {"stations": "a", "alerts": {"bay_share": {}}}}}, "applies to the whole stream"),
        ({"groups": {"x": {"stations": "a", "qc": {"variables": {"ph": {}}}}}}, "groups.x.qc.variables"),
        ({"groups": {"x": {"stations": "a", "scale": "trix"}}}, "groups.x.scale: trix needs"),
        ({"stations": {"a": {"lat": 3}}}, "only one of lat and lon"),
        ({"stations": {"a": {"inactive_variables": ["chla"]}}}, "stations.a.inactive_variables"),
    ],
)
def test_invalid_setting_is_named(settings, expected_message):
    with pytest.raises(ValidationError, match=re.escape(expected_message)):
        create_config(**settings)
