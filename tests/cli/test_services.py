"""Validate the deployment files, as far as is possible without a container engine."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from somstream.config import parse_config
from tests.support.requirements import require_program, wait_until
from tests.support.servers import Daemon, InfluxDB, Mosquitto
from tests.support.streams import generate_messages, send_messages, write_config

REPOSITORY_ROOT = Path(__file__).parents[2]
SERVICES_DIRECTORY = REPOSITORY_ROOT / "services"
KUBERNETES_MANIFEST = SERVICES_DIRECTORY / "kubernetes/somstream.yaml"
BIN_DIRECTORY = Path(sys.executable).parent
PASSWORD_VARIABLES = re.findall(r"^(\w+PASSWORD)=", (SERVICES_DIRECTORY / "env.example").read_text(), re.MULTILINE)
GRAFANA_VARIABLES = {
    "$timeFilter": "time > 1600000000s AND time < 1610000000s",
    "$__interval": "1h",
    "${stream}": "bay",
    "${variable}": "chl",
    "${station:regex}": ".*",
}


def run_validator(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def assert_success(process):
    assert process.returncode == 0, process.stdout


def validate_compose_file(password):
    docker_compose = require_program("docker-compose", "docker-compose")
    environment = os.environ | dict.fromkeys(PASSWORD_VARIABLES, password)
    compose_path = SERVICES_DIRECTORY / "compose.yaml"
    return run_validator(docker_compose, "--file", compose_path, "config", "--quiet", env=environment)


def test_dockerfile_passes_hadolint():
    hadolint = require_program(str(BIN_DIRECTORY / "hadolint"), "hadolint")
    assert_success(run_validator(hadolint, REPOSITORY_ROOT / "Dockerfile"))


def test_compose_file_is_valid():
    assert_success(validate_compose_file(password="secret"))


def test_compose_file_requires_passwords():
    process = validate_compose_file(password="")
    assert process.returncode != 0
    assert "set it in .env" in process.stdout


def test_compose_somstream_config_is_valid(monkeypatch):
    for variable_name in PASSWORD_VARIABLES:
        monkeypatch.setenv(variable_name, "secret")
    assert parse_config((SERVICES_DIRECTORY / "somstream.toml").read_text(), Path("somstream.toml")).influxdb


def test_systemd_unit_is_valid(tmp_path):
    unit_text = (SERVICES_DIRECTORY / "systemd/somstream.service").read_text()
    unit_path = tmp_path / "somstream.service"
    unit_path.write_text(unit_text.replace("/opt/somstream/bin", str(BIN_DIRECTORY)))
    process = run_validator(require_program("systemd-analyze", "systemd"), "verify", unit_path)
    assert_success(process)
    assert "somstream" not in process.stdout


def test_kubernetes_manifests_are_valid():
    assert_success(run_validator(BIN_DIRECTORY / "kubernetes-validate", "--strict", KUBERNETES_MANIFEST))


def test_kubernetes_manifests_assign_one_pod_per_stream(tmp_path):
    config_map, _, stateful_set = yaml.safe_load_all(KUBERNETES_MANIFEST.read_text())
    (tmp_path / "secret").write_text("secret")
    config_text = re.sub(r"/run/secrets/[\w/-]+", "secret", config_map["data"]["somstream.toml"])
    container = stateful_set["spec"]["template"]["spec"]["containers"][0]
    environment = {entry["name"]: entry["value"] for entry in container["env"]}
    pod_streams = [environment[f"STREAM_{index}"] for index in range(stateful_set["spec"]["replicas"])]
    assert pod_streams == list(parse_config(config_text, tmp_path / "somstream.toml").streams)


def generate_messages_with_oxygen_and_gap(message_count):
    """Return hourly readings of five stations. The last ten lack chlorophyll, which is then estimated."""
    messages = []
    for index, message in enumerate(generate_messages(message_count, step_s=3600)):
        reading = json.loads(message.payload)
        reading["do"] = round(reading["temp"] - 17 + index % 7 / 10, 2)
        if index >= message_count - 10:
            del reading["chl"]
        messages.append(message._replace(payload=json.dumps(reading).encode()))
    return messages


def test_dashboard_queries_return_data_sent_through_configured_mosquitto(tmp_path):
    password_path = tmp_path / "passwords"
    password_path.write_text("somstream:secret\ns0:secret\n")
    subprocess.run([require_program("mosquitto_passwd", "mosquitto"), "-U", password_path], check=True)
    mosquitto_config = (SERVICES_DIRECTORY / "mosquitto/mosquitto.conf").read_text()
    mosquitto_config = re.sub(r"^(listener|persistence).*", "", mosquitto_config, flags=re.MULTILINE)
    mosquitto_config = mosquitto_config.replace("/mosquitto/data", str(tmp_path))
    mosquitto_config = mosquitto_config.replace("/mosquitto/config", str(SERVICES_DIRECTORY / "mosquitto"))
    credentials = 'username = "somstream"\npassword = "secret"'
    with Mosquitto(tmp_path, mosquitto_config) as mosquitto, InfluxDB(tmp_path) as influxdb:
        config_path = write_config(tmp_path, mosquitto.config_section, credentials, influxdb.config_section)
        ring = [[-82.51, 27.49], [-82.43, 27.49], [-82.43, 27.59], [-82.51, 27.59], [-82.51, 27.49]]
        (tmp_path / "bay.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
        config_path.write_text(config_path.read_text() + 'variables.do = "mg/L"\nfield.mask = "bay.geojson"')
        with Daemon(config_path) as daemon:
            send_messages(config_path, generate_messages_with_oxygen_and_gap(4000))
            wait_until(lambda: not daemon.get_status()["undelivered"] and influxdb.count_points("bay", "do") == 4000)
        dashboard = json.loads((SERVICES_DIRECTORY / "grafana/water.json").read_text())
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                query = target["query"]
                for placeholder, value in GRAFANA_VARIABLES.items():
                    query = query.replace(placeholder, value)
                assert influxdb.query_rows(query), query
