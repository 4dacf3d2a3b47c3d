import pytest

from somstream.config import parse_config
from somstream.core.errors import ConfigError
from tests.support.servers import run_somstream

STREAM_SECTION = """
[streams.bay]
kind = "water"
scale = "estuary"
variables = { chl = "ug/L", do = "mg/L" }
stations.RD22 = { name = "Road 22" }
groups.upper.stations = ["RD22", "RD23"]
"""
NOTIFY_SECTION = '[[notify]]\nurl = "json://127.0.0.1/"\n'


def test_unknown_group_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r'notify\.groups: there is no group "uper".*upper'):
        parse_config(f'{STREAM_SECTION}{NOTIFY_SECTION}groups = ["uper"]', tmp_path / "bay.toml")


@pytest.mark.parametrize(
    ("notify_keys", "expected_warning"),
    [
        ('min_severity = "critical"', 'nobody receives the warning or info messages of the group "upper"'),
        ('rules = ["eutrophic"]', 'nobody receives the critical rule hypoxia of the group "upper"'),
    ],
)
def test_check_reports_unknown_station_and_unrouted_messages(tmp_path, notify_keys, expected_warning):
    config_path = tmp_path / "bay.toml"
    config_path.write_text(STREAM_SECTION + NOTIFY_SECTION + notify_keys)
    output = run_somstream("check", config_path).stdout
    assert 'groups.upper.stations: unknown station "RD23"' in output
    assert expected_warning in output
    assert "with 2 warning(s)" in output
