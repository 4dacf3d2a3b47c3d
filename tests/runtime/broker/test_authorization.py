"""Credentials and roles on the embedded broker."""

import json
import threading
from contextlib import contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from somstream.config import parse_config
from somstream.core.commands import Command
from somstream.core.service_config import split_address
from somstream.runtime.broker.authorization import Authorizer
from somstream.runtime.mqtt.signing import sign_command
from tests.runtime.helpers import BROKER_USERS_SECTION
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, build_embedded_broker_section
from tests.support.streams import export_table, open_subscription, write_config

READING = json.dumps({"time": 1_700_000_000, "chl": 3}).encode()
FREEZE_COMMAND = sign_command(Command(action="freeze"), "bay", None)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("authorization")
    with Daemon(write_config(directory, build_embedded_broker_section(), BROKER_USERS_SECTION)) as running_daemon:
        yield running_daemon


@contextmanager
def connect_client(daemon, username, password=None, client_id=""):
    """Yield a paho client whose `events` lists its CONNACK and SUBACK reasons and the topics that it has received."""
    client = Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
    client.events = []
    client.disconnected = threading.Event()
    client.on_connect = lambda _client, _userdata, _flags, reason, _properties: client.events.append(str(reason))
    client.on_subscribe = lambda _client, _userdata, _id, reasons, _properties: client.events.append(str(reasons[0]))
    client.on_message = lambda _client, _userdata, message: client.events.append(message.topic)
    client.on_disconnect = lambda *_: client.disconnected.set()
    if username:
        client.username_pw_set(username, password or f"{username}-secret")
    client.connect(*split_address(daemon.config.broker.listen))
    client.loop_start()
    wait_until(lambda: client.events)
    yield client
    client.disconnect()
    client.loop_stop()


def is_forwarded(daemon, username, topic, payload):
    """Publish a message and return whether a subscriber receives it. It must be acknowledged in either case."""
    with open_subscription(daemon.config, topic, "end") as received, connect_client(daemon, username) as client:
        wait_until(client.publish(topic, payload, qos=1).is_published)
        with connect_client(daemon, "ops") as operator:
            operator.publish("end", b"")
            wait_until(lambda: ("end", b"") in received)
    return (topic, payload) in received


@pytest.mark.parametrize(("username", "password"), [(None, None), ("s0", "wrong"), ("nobody", "x"), ("$daemon", "x")])
def test_invalid_credentials_are_rejected(daemon, username, password):
    with connect_client(daemon, username, password) as client:
        assert client.events == ["Not authorized"]


@pytest.mark.parametrize(
    ("username", "topic_suffix", "payload", "is_allowed"),
    [
        ("s0", "in/s0", READING, True),
        ("s0", "in/s1", READING, False),
        ("s0", "in/s1", b"unreadable", False),
        ("s0", "in/s0", b'{"time": 1700000000, "chl": 3, "station": "s1"}', False),
        ("s0", "command", FREEZE_COMMAND, False),
        ("s0", "alerts", b"{}", False),
        ("s0", "unreadable", b"[]", False),
        ("gateway", "in/s2", READING, True),
        ("gateway", "command", FREEZE_COMMAND, False),
        ("wall", "query", b"{}", True),
        ("wall", "command", FREEZE_COMMAND, False),
        ("wall", "in/wall", READING, False),
        ("ops", "command", FREEZE_COMMAND, True),
    ],
    ids=lambda value: "payload" if isinstance(value, bytes) else None,
)
def test_role_limits_publishing(daemon, username, topic_suffix, payload, is_allowed):
    assert is_forwarded(daemon, username, f"somstream/bay/{topic_suffix}", payload) == is_allowed


def test_refused_message_is_not_retained(daemon):
    with connect_client(daemon, "s0") as client:
        wait_until(client.publish("somstream/bay/in/s8", b"unreadable", qos=1, retain=True).is_published)
    with open_subscription(daemon.config, "somstream/bay/in/s8", "somstream/bay/status") as received:
        assert wait_until(lambda: received)[0][0] == "somstream/bay/status"


def test_reading_for_another_station_is_stored_as_rejected(daemon):
    assert not is_forwarded(daemon, "s0", "somstream/bay/in/s9", READING)
    assert "s9" not in {row["station"] for row in export_table(daemon.path, "results")}
    assert "the login 's0' may not" in export_table(daemon.path, "rejected")[-1]["reason"]


def test_buoy_cannot_publish_to_stream_type_without_stations(tmp_path):
    meg_section = '[streams.lab]\nkind = "meg"\ntrigger = "STI101"\nclasses = {a = 1, b = 2}'
    authorizer = Authorizer(parse_config(BROKER_USERS_SECTION + meg_section, tmp_path / "lab.toml"))
    assert not authorizer.can_publish("s0", "somstream/lab/in", b"")
    assert authorizer.can_publish("gateway", "somstream/lab/in", b"")


def test_buoy_cannot_subscribe_or_take_over_another_session(daemon):
    with connect_client(daemon, "wall", client_id="same") as viewer:
        viewer.subscribe("somstream/bay/status")
        wait_until(lambda: "somstream/bay/status" in viewer.events)
        with connect_client(daemon, "s0", client_id="same") as buoy:
            buoy.subscribe("#")
            wait_until(lambda: len(buoy.events) > 1)
            assert buoy.events == ["Success", "Unspecified error"]
        assert not viewer.disconnected.is_set()
    assert "-secret" not in daemon.log
