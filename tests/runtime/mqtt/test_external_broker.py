"""TLS, protocol negotiation and signed commands on a broker that the daemon does not own."""

import subprocess

import pytest

from tests.runtime.helpers import create_certificate
from tests.support.requirements import require_program, wait_until
from tests.support.servers import Daemon, Mosquitto, build_embedded_broker_section, run_somstream
from tests.support.streams import export_table, generate_messages, send_messages, write_config


@pytest.mark.parametrize(("protocol", "logged_protocol"), [("5", "p5"), ("3.1.1", "p2")])
def test_mosquitto_with_tls_client_certificate_and_password(tmp_path, protocol, logged_protocol):
    cert_path, key_path = create_certificate(tmp_path)
    password_path = tmp_path / "passwords"
    password_program = require_program("mosquitto_passwd", "mosquitto")
    subprocess.run([password_program, "-c", "-b", password_path, "me", "hunter2"], check=True)
    mosquitto_settings = (
        f"cafile {cert_path}\ncertfile {cert_path}\nkeyfile {key_path}\n"
        f"require_certificate true\npassword_file {password_path}"
    )
    with Mosquitto(tmp_path, mosquitto_settings) as mosquitto:
        section = mosquitto.config_section.replace("mqtt:", "mqtts:")
        section += f'protocol = "{protocol}"\nusername = "me"\npassword = "hunter2"\n'
        section += f'cert_file = "{cert_path}"\nkey_file = "{key_path}"\n'
        config_path = write_config(tmp_path, section, f'ca_file = "{cert_path}"')
        with Daemon(config_path) as daemon:
            send_messages(config_path, generate_messages(600))
            assert daemon.get_counter("stored") == 600
        assert f"as somstream-bay ({logged_protocol}, c0" in mosquitto.log
        with Daemon(write_config(tmp_path, section)).start_process() as daemon_without_ca:
            wait_until(lambda: "certificate verify failed" in daemon_without_ca.log)


def test_protocol_falls_back_to_mqtt_3_1_1(tmp_path):
    with Daemon(write_config(tmp_path / "host", build_embedded_broker_section())) as host_daemon:
        section = f'[mqtt]\nurl = "mqtt://{host_daemon.config.broker.listen}"'
        config_path = write_config(tmp_path, section, streams=["guest"])
        with Daemon(config_path) as daemon:
            send_messages(config_path, generate_messages(10, "guest"), "guest")
            assert daemon.get_counter("stored") == 10


def test_command_requires_operator_key(tmp_path):
    with Mosquitto(tmp_path) as mosquitto, Daemon(write_config(tmp_path, mosquitto.config_section)) as daemon:
        keyless_config_path = write_config(tmp_path / "keyless", mosquitto.config_section)
        completed = run_somstream("model", "freeze", keyless_config_path, check=False)
        assert completed.returncode == 1
        assert "operator_key_file" in completed.stderr

        key_path = daemon.config.data_dir / "operator.key"
        key_setting = f'operator_key_file = "{key_path}"'
        run_somstream("model", "resume", write_config(tmp_path / "operator", mosquitto.config_section, key_setting))
    assert [row["action"] for row in export_table(daemon.path, "actions")] == ["resume"]
    assert key_path.stat().st_mode & 0o077 == 0
