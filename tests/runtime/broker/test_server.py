"""The embedded broker's TLS listener, and its limits on memory and connections."""

import resource
import socket
from contextlib import ExitStack

from paho.mqtt.client import Client, MQTTv31
from paho.mqtt.enums import CallbackAPIVersion

from somstream.core.service_config import split_address
from tests.runtime.helpers import BROKER_USERS_SECTION, create_certificate
from tests.support.requirements import wait_until
from tests.support.servers import Daemon, build_embedded_broker_section
from tests.support.streams import generate_messages, open_subscription, send_messages, write_config


def test_embedded_broker_supports_tls(tmp_path):
    cert_path, key_path = create_certificate(tmp_path)
    tls_settings = f'cert_file = "{cert_path}"\nkey_file = "{key_path}"'
    config_path = write_config(tmp_path, build_embedded_broker_section(), tls_settings, BROKER_USERS_SECTION)
    with Daemon(config_path) as daemon:
        send_messages(config_path, generate_messages(20))
        assert daemon.get_counter("stored") == 20


def test_stalled_subscriber_and_mqtt_3_1_client_are_disconnected_without_affecting_others(tmp_path):
    config_path = write_config(tmp_path, build_embedded_broker_section())
    subacks = []
    with Daemon(config_path) as daemon, open_subscription(daemon.config, "large") as received:
        stalled_subscriber = Client(CallbackAPIVersion.VERSION2)
        publisher = Client(CallbackAPIVersion.VERSION2)
        stalled_subscriber.on_subscribe = lambda *arguments: subacks.append(arguments)
        for client in (stalled_subscriber, publisher):
            client.connect(*split_address(daemon.config.broker.listen))
        stalled_subscriber.subscribe("large")
        wait_until(lambda: stalled_subscriber.loop(0.01) or subacks)
        publisher.loop_start()
        for message_count in range(1, 17):
            publisher.publish("large", bytes(4 * 2**20))
            wait_until(lambda expected=message_count: len(received) == expected)
        publisher.disconnect()
        publisher.loop_stop()
        old_client = Client(CallbackAPIVersion.VERSION2, "old", protocol=MQTTv31)
        old_client.connect(*split_address(daemon.config.broker.listen))
        wait_until(lambda: "The embedded broker speaks MQTT 3.1.1" in daemon.log)
        send_messages(config_path, generate_messages(10))
        assert daemon.log.count("MiB of unread messages") == 1
        assert daemon.get_counter("stored") == 10


def test_connection_limit_is_reachable_under_default_open_file_limit(tmp_path):
    config_path = write_config(tmp_path, build_embedded_broker_section())
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as exit_stack:
        exit_stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard_limit))
        daemon = exit_stack.enter_context(Daemon(config_path))
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, hard_limit))
        with ExitStack() as socket_stack:
            address = split_address(daemon.config.broker.listen)
            sockets = [socket_stack.enter_context(socket.create_connection(address, 10)) for _ in range(2001)]
            assert sockets[-1].recv(1) == b""
        send_messages(config_path, generate_messages(10))
        assert daemon.get_counter("stored") == 10
    assert "the limit of 2000 connections is reached" in daemon.log
    assert "open files" not in daemon.log
