import subprocess
import sys

import pytest
from pydantic import ValidationError

from tests.support.water_input import create_input_config


@pytest.mark.parametrize(
    ("config_keys", "message"),
    [
        ({"variables": {"chl": {}}}, "chl: the variable has no unit.*ug/L"),
        ({"variables": {"chl": "degC"}}, "not a unit of chlorophyll"),
        ({"variables": {"do": "% sat"}}, "do_sat"),
        ({"variables": {"Chl": "ug/L"}}, 'Write "chl"'),
        ({"variables": {"state": "m"}}, "a column of the results"),
        ({"variables": {"chl": {"unit": "ug/L", "form": "x"}}}, 'Nearest: "from"'),
        ({"timezone": "../etc"}, "not a time zone"),
        ({"encoding": "zip"}, "not an encoding"),
        ({"date_order": "mdy", "columns": {"date_order": "dmy"}}, "disagree"),
        ({"payload": {"topic": "a/#/b"}}, "not a topic filter"),
        ({"payload": {"topic": "#"}}, "somstream itself"),
        ({"payload": {"time": "ts"}}, "custom topic"),
        ({"payload": {"format": "senml", "time": "ts"}}, "does not support paths"),
        ({"payload": "unknown"}, "chirpstack"),
    ],
)
def test_invalid_config_error_gives_the_remedy(config_keys, message):
    with pytest.raises(ValidationError, match=message):
        create_input_config(**config_keys)


def test_ph_and_salinity_may_be_dimensionless():
    config = create_input_config(variables={"ph": "1", "sal": "-"})
    assert config.get_canonical_conversion("ph") == config.get_canonical_conversion("sal") == (1, 0)


def test_input_config_does_not_import_numpy():
    script = "import sys, somstream.water.config.input; assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
