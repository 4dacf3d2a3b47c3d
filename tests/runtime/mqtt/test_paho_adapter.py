import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from somstream.runtime.mqtt.paho_adapter import BatchingMqttClient
from somstream.runtime.storage.journal import MAX_PAYLOAD_BYTES, REJECTION, ReceivedMessages
from somstream.runtime.storage.rejection_codec import decode_rejections


def add_length_prefix(body):
    """Prefix `body` with its length as an MQTT variable byte integer."""
    length = len(body)
    prefix = bytearray()
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + body


def encode_publish_packet(topic, payload, packet_id, properties=None):
    """Return a packet at QoS 1, or at QoS 0 if `packet_id` is 0. With `properties` it is an MQTT 5 packet."""
    header = len(topic.encode()).to_bytes(2) + topic.encode()
    if packet_id:
        header += packet_id.to_bytes(2)
    if properties is not None:
        header += add_length_prefix(properties)
    first_byte = b"\x32" if packet_id else b"\x30"
    return first_byte + add_length_prefix(header + payload)


def parse_in_chunks(data, chunk_size, protocol=MQTTv311):
    """Return the topic, payload and packet id of each message in `data`."""
    client = BatchingMqttClient(CallbackAPIVersion.VERSION2, protocol=protocol)
    messages = ReceivedMessages()
    for start in range(0, len(data), chunk_size):
        client.feed_bytes(data[start : start + chunk_size], messages)
    return list(zip(messages.topics, messages.payloads, messages.packet_ids, strict=True))


def test_private_paho_members_exist():
    client = Client(CallbackAPIVersion.VERSION2)
    assert len(client._out_packet) == 0
    assert list(inspect.signature(client._sock_recv).parameters) == ["bufsize"]
    assert list(inspect.signature(client._packet_queue).parameters)[:4] == ["command", "packet", "mid", "qos"]


@given(
    st.lists(st.tuples(st.text(min_size=1), st.binary(max_size=300), st.integers(0, 65535))),
    st.integers(1, 500),
    st.sampled_from([None, b"", b"\x01\x01", b"\x26\0\1k\0\xc8" + b"v" * 200]),
)
def test_parsing_is_independent_of_read_boundaries(messages, chunk_size, properties):
    data = b"".join(encode_publish_packet(*message, properties) for message in messages)
    assert parse_in_chunks(data, chunk_size, MQTTv311 if properties is None else MQTTv5) == messages


@pytest.mark.parametrize("chunk_size", [100_000, 10**8])
def test_oversize_message_is_rejected_and_next_message_is_parsed(chunk_size):
    data = encode_publish_packet("big", bytes(2 * MAX_PAYLOAD_BYTES), 7) + encode_publish_packet("next", b"x", 8)
    (topic, payload, packet_id), next_message = parse_in_chunks(data, chunk_size)
    ((source, reason, _),) = decode_rejections(topic, payload)
    assert (topic, packet_id, source) == (REJECTION, 7, "big")
    assert "past the limit" in reason
    assert next_message == ("next", b"x", 8)


@settings(max_examples=500)
@given(st.binary(max_size=40), st.sampled_from([MQTTv311, MQTTv5]))
def test_malformed_packet_raises_only_connection_error(data, protocol):
    try:
        assert len(parse_in_chunks(b"\x32" + data, 7, protocol)) <= 20
    except ConnectionError as error:
        assert "the broker" in str(error)
