from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somstream.config import load_config, parse_config
from somstream.core.errors import ConfigError
from tests.support.streams import build_water_section

WATER = build_water_section()
EXAMPLES = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_every_example_is_valid(path):
    assert load_config(path).streams


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "streams: this key is required"),
        ("datadir = 'x'" + WATER, 'unknown key "datadir". Nearest: "data_dir"'),
        (WATER + "timzone = 'UTC'", 'streams.bay: unknown key "timzone". Nearest: "timezone"'),
        (WATER.replace('scale = "estuary"', ""), "streams.bay.*scale"),
        (WATER.replace('"water"', '"air"'), 'streams.bay: kind must be "water" or "meg"'),
        (WATER.replace("bay", '"../bay"'), "names a topic and a file"),
        ("[broker]\nlisten = '0.0.0.0:1883'" + WATER, "broker: listening on 0.0.0.0:1883 .* Add logins"),
        ("[broker]\nlisten = '1883'" + WATER, "broker.listen: .* not a host and a port"),
        ("[broker]\n[mqtt]\nurl = 'mqtt://localhost'" + WATER, "Remove one"),
        ("[mqtt]\nurl = 'http://localhost'" + WATER, "mqtt.url: .* mqtts://host:port"),
        ("[influxdb]\nurl = 'http://localhost'" + WATER, "influxdb: set database"),
        ("[[notify]]\nurl = 'pigeon://loft'" + WATER, "notify.0.url: Apprise cannot use"),
        ("[[notify]]\nurl = 'json://localhost'\nstreams = ['bya']" + WATER, 'no stream "bya"'),
        ("[[notify]]\nurl = 'json://localhost'\nrules = ['hypoxya']" + WATER, 'no rule "hypoxya". Nearest: "hypoxia"'),
        ("[notify]\nurl = 'json://localhost'" + WATER, "notify: .* double brackets"),
        ('data_dir = "C:\\Users\\me"' + WATER, "single ones if it holds a backslash"),
        ("data_dir = '${SOMSTREAM_UNSET}'" + WATER, "data_dir: the environment variable SOMSTREAM_UNSET is not set"),
        ("data_dir = state" + WATER, "not valid TOML.*line 1"),
        ("a = " + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_error_names_key_and_remedy(text, expected):
    with pytest.raises(ConfigError, match=f"^bay.toml: .*{expected}"):
        parse_config(text, Path("bay.toml"))


def test_secrets_come_from_files_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", 'a"b\\c')
    (tmp_path / "password").write_text("hunter2\n")
    path = tmp_path / "bay.toml"
    sections = """
        [mqtt]
        url = "mqtt://localhost"
        username = "$${literal}"
        password_file = "password"
        [influxdb]
        url = "http://localhost"
        bucket = "b"
        token = "${TOKEN}"
    """
    path.write_text(sections + WATER, "utf-8-sig", newline="\r\n")
    config = load_config(path)
    assert sorted(config.iter_secrets()) == ['a"b\\c', "hunter2"]
    assert config.mqtt.username == "${literal}"
    assert config.data_dir == tmp_path / "state"
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    "section",
    [
        "[mqtt]\nurl = 'mqtt://me:hunter2@localhost'",
        "[mqtt]\npassword = ['hunter2']",
        "[[notify]]\nurl = 'x://hunter2'",
    ],
)
def test_errors_omit_secrets(section, capfd):
    with pytest.raises(ConfigError) as caught:
        parse_config(section + WATER, Path("bay.toml"))
    assert "hunter2" not in str(caught.value) + "".join(capfd.readouterr())


KEYS = ["data_dir", "broker", "broker.listen", "broker.users.a", "broker.users.a.password_file", "mqtt.url", "notify"]
KEYS += [
    f"streams.bay.{key}" for key in ("model", "model.shape", "field", "field.mask", "timezone", "columns", "alerts")
]
VALUES = [
    "1",
    "-1",
    "nan",
    "true",
    '""',
    '"\\u0000"',
    '"~nobody9/x"',
    '"mqtt://["',
    "[]",
    "[1]",
    "{}",
    "{a = 1}",
    "2020-01-01",
]


@settings(max_examples=300)
@given(st.sampled_from(KEYS), st.sampled_from(VALUES))
def test_any_value_gives_a_config_or_a_config_error(key, value):
    stream = "".join(f"streams.bay.{line}\n" for line in WATER.splitlines()[2:])
    try:
        assert parse_config(f"{stream}{key} = {value}", Path("bay.toml")).streams
    except ConfigError as error:
        assert str(error).startswith("bay.toml: ")
