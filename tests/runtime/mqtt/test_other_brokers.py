"""Where NATS and RabbitMQ differ from Mosquitto. SOMSTREAM_BROKERS=rabbitmq adds RabbitMQ."""

import json

import pytest

from somstream.config import load_config
from somstream.core import topics
from somstream.runtime.mqtt.client import MqttConnection, StreamClient
from somstream.runtime.mqtt.session_monitor import SessionMonitor
from somstream.runtime.storage.journal import ReceivedMessages
from tests.runtime.helpers import BROKER_CLASSES, OPTIONAL_BROKERS
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, Mosquitto
from tests.support.streams import export_table, generate_messages, send_messages, write_config


def wait_for_field_views(config):
    views = {}
    client = StreamClient(config, "bay")
    client.start(views.__setitem__, suffixes=["field/+"])
    try:
        wait_until(lambda: {"field/chl", "field/trophic"} <= views.keys(), 180, "the field views")
    finally:
        client.stop()


@pytest.mark.parametrize("broker", sorted({"nats", *OPTIONAL_BROKERS}))
def test_broker_carries_any_station_name_and_retained_fields(tmp_path, broker):
    station_prefix = "St. 1*> "
    topic_prefix = "/in/" + topics.encode_topic_level(station_prefix)
    messages = [
        message._replace(topic=message.topic.replace("/in/", topic_prefix)) for message in generate_messages(600)
    ]
    with BROKER_CLASSES[broker](tmp_path) as server, Daemon(write_config(tmp_path, server.config_section)) as daemon:
        send_messages(daemon.path, messages)
        assert daemon.get_counter("stored") == 600
        # The first field may need a kernel to be compiled, which takes longer than a shutdown waits.
        wait_for_field_views(daemon.config)
        daemon.stop()
        wait_for_field_views(daemon.config)
    assert export_table(daemon.path, "results")[0]["station"] == f"{station_prefix}s0"


def test_view_that_wildcard_filter_missed_is_requested_by_its_topic(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        config = load_config(write_config(tmp_path, mosquitto.config_section))
        publisher = MqttConnection(config)
        publisher.open()
        view_index = json.dumps(["field/chl", "map"]).encode()
        for suffix, payload in {"field/chl": b"field", "map": b"map", "views": view_index}.items():
            publisher.publish(f"somstream/bay/{suffix}", payload, retain=True)
        publisher.wait_until_acknowledged()
        publisher.close()
        views = {}
        client = StreamClient(config, "bay")
        # Like RabbitMQ's, this subscription yields no retained message for the wildcard.
        open_connection = client.connection.open
        client.connection.open = lambda: client.connection.filters.remove("somstream/bay/field/+") or open_connection()
        client.start(views.__setitem__, suffixes=["field/+"])
        wait_until(lambda: views)
        client.stop()
    assert views == {"field/chl": b"field"}


@pytest.mark.parametrize(
    ("deliveries", "is_reported"),
    [
        ([("a", 1, True), ("a", 2, False)], False),
        ([("a", 2, False), ("a", 2, True)], False),
        ([("a", 1, True), ("a", 2, False), ("a", 1, True)], False),
        ([("b", 2, False), ("a", 1, True)], False),
        ([("a", 2, False), ("a", 1, True)], True),
    ],
)
def test_redelivery_behind_newer_message_is_reported(deliveries, is_reported):
    messages = ReceivedMessages()
    for topic, packet_id, is_redelivered in deliveries:
        messages.add_message(topic, b"", packet_id, is_redelivered)
    monitor = SessionMonitor("the broker", last_online_time=None)
    monitor.check_delivery_order(messages, first_row=0)
    assert any("out of order" in warning for warning in monitor.get_warnings()) == is_reported
