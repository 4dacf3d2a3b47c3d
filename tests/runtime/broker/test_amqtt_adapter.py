"""The members of amqtt on which the adapter depends. A failure here means that an upgrade has changed them."""

import asyncio
import inspect

import pytest
from amqtt.adapters import StreamReaderAdapter
from amqtt.broker import Broker
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler

from somstream.runtime.broker.amqtt_adapter import AmqttAdapter


@pytest.mark.parametrize(
    ("owner", "method_name", "argument_count"),
    [
        (Broker, "_authenticate", 2),
        (Broker, "_delete_session", 1),
        (Broker, "_handle_client_session", 6),
        (Broker, "_publish_retained_messages_for_subscription", 2),
        (Broker, "_topic_filtering", 3),
        (BrokerProtocolHandler, "handle_publish", 1),
        (BrokerProtocolHandler, "handle_read_timeout", 0),
        (BrokerProtocolHandler, "mqtt_publish", 4),
    ],
)
def test_amqtt_method_exists_and_accepts_arguments(owner, method_name, argument_count):
    inspect.signature(getattr(owner, method_name)).bind("self", *range(argument_count))


def test_private_amqtt_attributes_exist():
    async def check_attributes():
        adapter = AmqttAdapter(can_subscribe=lambda username: True)
        await adapter.start()
        assert "default" in adapter._servers
        assert adapter._sessions == {}
        assert adapter._subscriptions == {}
        reader = asyncio.StreamReader()
        assert StreamReaderAdapter(reader)._reader is reader

    asyncio.run(check_attributes())
