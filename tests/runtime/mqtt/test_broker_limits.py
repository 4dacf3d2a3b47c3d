"""Lost sessions, full queues, MQTT 5 limits, logins, a second broker and WebSockets, on real Mosquitto servers."""

import json
import subprocess
from pathlib import Path

import pytest
from paho.mqtt.publish import multiple as publish_messages

from somstream.config import load_config
from somstream.core.errors import SomstreamError
from somstream.runtime.mqtt.client import Publisher
from somstream.runtime.mqtt.session_monitor import SessionInfo, SessionMonitor
from tests.runtime.helpers import create_certificate
from tests.support.requirements import require_program, wait_until
from tests.support.servers import Daemon, Mosquitto, find_free_port
from tests.support.streams import export_table, generate_messages, open_subscription, send_messages, write_config

ACL_PATH = Path(__file__).parents[3] / "services/mosquitto/acl"


def publish_readings(port, messages, qos=1, username=None):
    auth = {"username": username, "password": "secret"} if username else None
    publish_messages([(topic, payload, qos) for topic, payload in messages], "127.0.0.1", port, auth=auth)


def test_full_queue_lost_session_and_packet_limit_are_reported(tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 4000") as mosquitto:
        config_path = write_config(tmp_path, mosquitto.config_section)
        Daemon(config_path).start().stop()
        publish_readings(mosquitto.port, [message[1:3] for message in generate_messages(1200)])
        with Daemon(config_path) as daemon:
            wait_until(lambda: daemon.get_counter("stored") == 1000)
            assert daemon.get_counter("input_gaps") == 1
            mosquitto.stop()
            (tmp_path / "mosquitto.db").unlink()
            mosquitto.start()
            wait_until(lambda: daemon.get_counter("input_gaps") == 2)
            assert "maximum packet size of 4,000" in daemon.log
    bodies = [row["body"] for row in export_table(config_path, "notifications") if row["kind"] == "problem"]
    assert "exactly 1,000 messages" in bodies[0]
    assert "no longer had the stream's session" in bodies[1]


def test_short_session_expiry_is_reported_at_first_connect():
    monitor = SessionMonitor("the broker", last_online_time=None)
    assert monitor.find_gap(SessionInfo(is_session_present=False, granted_expiry_s=3600, backlog_count=0)) is None
    assert "session expiry to 1 h" in monitor.get_warnings()[0]


def test_source_over_websocket_feeds_stream_on_broker_without_retained_messages(tmp_path):
    websocket_port = find_free_port()
    (tmp_path / "source").mkdir()
    acl_path = tmp_path / "acl"
    acl_path.write_text("topic readwrite v3/#\n")
    cert_path, key_path = create_certificate(tmp_path)
    websocket_settings = "protocol websockets\nsocket_domain ipv4"
    source_settings = (
        f"allow_anonymous true\nacl_file {acl_path}\nlistener {websocket_port} 127.0.0.1\n{websocket_settings}\n"
        f"certfile {cert_path}\nkeyfile {key_path}"
    )
    main_port = find_free_port()
    main_settings = (
        f"allow_anonymous true\nretain_available false\nlistener {main_port} 127.0.0.1\n{websocket_settings}"
    )
    uplink = {
        "end_device_ids": {"device_id": "buoy7"},
        "received_at": "2026-07-01T12:00:00Z",
        "uplink_message": {"decoded_payload": {"chl": 3.5}},
    }
    with (
        Mosquitto(tmp_path / "source", source_settings) as source,
        Mosquitto(tmp_path, main_settings),
    ):
        config_path = write_config(tmp_path, f'[mqtt]\nurl = "ws://127.0.0.1:{main_port}"')
        with config_path.open("a") as file:
            file.write(f'payload = "tts"\nsource.url = "wss://127.0.0.1:{websocket_port}"\n')
            file.write(f'source.ca_file = "{cert_path}"\n')
        with Daemon(config_path).start_process() as daemon:
            wait_until(lambda: "bay is online" in daemon.log and "somstream-bay.source" in source.log, 120)
            publish_readings(source.port, [("v3/app/devices/buoy7/up", json.dumps(uplink))], qos=0)
            wait_until(lambda: "input arrives at QoS 0" in daemon.log)
            assert "does not support retained messages" in daemon.log
    assert [(row["station"], row["chl"]) for row in export_table(config_path, "results")] == [("buoy7", "3.5")]


def test_login_writes_only_its_own_station_with_shipped_acl(tmp_path):
    password_path = tmp_path / "passwords"
    password_path.write_text("somstream:secret\nbuoy9:secret\nviewer:secret\ngateway:secret\n")
    subprocess.run([require_program("mosquitto_passwd", "mosquitto"), "-U", password_path], check=True)
    with Mosquitto(tmp_path, f"password_file {password_path}\nacl_file {ACL_PATH}") as mosquitto:
        config_path = write_config(tmp_path, mosquitto.config_section, 'username = "somstream"\npassword = "secret"')
        with Daemon(config_path):
            for username in ("buoy9", "viewer"):
                readings = [{"time": 1_600_000_000, "chl": 3} | extra for extra in ({}, {"station": "buoy7"})]
                messages = [(f"somstream/bay/in/{username}", json.dumps(reading)) for reading in readings]
                publish_readings(mosquitto.port, messages, username=username)
            send_messages(config_path, generate_messages(1))
        with open_subscription(load_config(config_path), "cs/v1/data/#") as received_messages:
            for username in ("buoy9", "gateway"):
                publish_readings(mosquitto.port, [("cs/v1/data/cr6/1/hourly", username)], username=username)
            assert wait_until(lambda: received_messages) == [("cs/v1/data/cr6/1/hourly", b"gateway")]
        viewer_settings = 'username = "viewer"\npassword = "secret"\nprotocol = "5"'
        viewer_config = load_config(write_config(tmp_path / "viewer", mosquitto.config_section, viewer_settings))
        with pytest.raises(SomstreamError, match="Not authorized"), Publisher(viewer_config) as publisher:
            publisher.send_message(generate_messages(1)[0])
    assert {row["station"] for row in export_table(config_path, "results")} == {"buoy9", "s0"}
    assert 'the payload names "buoy7"' in export_table(config_path, "rejected")[0]["reason"]
