"""A paho client that reads and acknowledges messages in batches.

paho needs three system calls and several objects per message, which dominated the daemon's CPU time. Here PUBLISH
packets are parsed directly from one large read, and all other packets are passed to paho.

This is the only module that uses paho's private members, and the reason why its version is pinned.
`test_paho_adapter.py` checks that those members exist.
"""

import ssl
import struct
from typing import Any

from paho.mqtt.client import PUBACK, PUBLISH, Client, MQTTv5
from paho.mqtt.enums import MQTTErrorCode

from somstream.runtime.storage.journal import MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES, REJECTION, ReceivedMessages
from somstream.runtime.storage.rejection_codec import encode_oversize_rejection

_READ_SIZE_BYTES = 2**18
_MAX_READS_PER_CALL = 16
_MAX_PACKET_BYTES = MAX_PAYLOAD_BYTES + MAX_HEADER_BYTES
# Packet type, remaining length and packet id.
_PUBACK_FORMAT = struct.Struct("!BBH")

# Bits of the first byte of a packet.
_PACKET_TYPE_MASK = 0xF0
_DUP_FLAG = 0x08
_QOS_MASK = 0x06
_RETAIN_FLAG = 0x01


class BatchingMqttClient(Client):
    """A client for a single connection, so that acknowledgements of an old connection are never sent on a new one."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.received_count = 0
        self._receive_buffer = bytearray()
        # The buffer size at which the next packet is complete.
        self._required_bytes = 0
        # The unread remainder of an oversize packet.
        self._bytes_to_skip = 0
        self._paho_buffer = bytearray()

    @property
    def unsent_packet_count(self) -> int:
        return len(self._out_packet)

    @property
    def has_buffered_input(self) -> bool:
        """Whether TLS has decrypted input that `select` cannot see."""
        raw_socket = get_raw_socket(self.socket())
        return isinstance(raw_socket, ssl.SSLSocket) and raw_socket.pending() > 0

    def receive_messages(self, messages: ReceivedMessages) -> None:
        """Add the available messages to `messages`, without blocking. Raise `OSError` if the connection is lost."""
        for _ in range(_MAX_READS_PER_CALL):
            try:
                data = super()._sock_recv(_READ_SIZE_BYTES)
            except BlockingIOError:
                return
            if not data:
                raise ConnectionError("the broker closed the connection")
            self.feed_bytes(data, messages)

    def acknowledge_messages(self, packet_ids: list[int]) -> None:
        """Queue one write with a PUBACK for each nonzero packet id."""
        if packets := b"".join([_PUBACK_FORMAT.pack(PUBACK, 2, packet_id) for packet_id in packet_ids if packet_id]):
            self._packet_queue(PUBACK, packets, 0, 1)

    def feed_bytes(self, data: bytes, messages: ReceivedMessages) -> None:
        """Buffer `data`, and add the messages that it completes to `messages`."""
        skipped_bytes = min(self._bytes_to_skip, len(data))
        self._bytes_to_skip -= skipped_bytes
        self._receive_buffer += data[skipped_bytes:]
        if len(self._receive_buffer) < self._required_bytes:
            return
        try:
            consumed_bytes = self._parse_packets(bytes(self._receive_buffer), messages)
        except (IndexError, ValueError) as error:
            raise ConnectionError(f"the broker sent a malformed packet ({error})") from error
        del self._receive_buffer[:consumed_bytes]

    def _parse_packets(self, data: bytes, messages: ReceivedMessages) -> int:
        """Handle every complete packet in `data`, and return the number of bytes consumed."""
        has_properties = self.protocol == MQTTv5
        data_size = len(data)
        packet_start = 0
        self._required_bytes = 0
        while packet_start + 2 <= data_size:
            first_byte = data[packet_start]
            try:
                body_size, body_start = _decode_variable_integer(data, packet_start + 1)
            except IndexError:
                break
            is_oversize = body_size > _MAX_PACKET_BYTES
            packet_end = body_start + (MAX_HEADER_BYTES if is_oversize else body_size)
            if packet_end > data_size:
                self._required_bytes = packet_end - packet_start
                break
            if first_byte & _PACKET_TYPE_MASK != PUBLISH:
                self._forward_to_paho(data[packet_start:packet_end])
                packet_start = packet_end
                continue

            topic_size = data[body_start] << 8 | data[body_start + 1]
            offset = body_start + 2 + topic_size
            topic = data[body_start + 2 : offset].decode(errors="replace")
            packet_id = 0
            if first_byte & _QOS_MASK:
                packet_id = data[offset] << 8 | data[offset + 1]
                offset += 2
            if has_properties:
                properties_size, offset = _decode_variable_integer(data, offset)
                offset += properties_size
            payload = data[offset:packet_end]
            if is_oversize:
                payload = encode_oversize_rejection(topic, body_size, payload)
                topic = REJECTION
                packet_end = min(body_start + body_size, data_size)
                self._bytes_to_skip = body_start + body_size - packet_end
            is_redelivered = first_byte & _DUP_FLAG > 0
            is_retained = first_byte & _RETAIN_FLAG > 0
            messages.add_message(topic, payload, packet_id, is_redelivered, is_retained)
            self.received_count += 1
            packet_start = packet_end
        return packet_start

    def _forward_to_paho(self, packet: bytes) -> None:
        self._paho_buffer += packet
        if self.loop_read() != MQTTErrorCode.MQTT_ERR_SUCCESS or not self.socket():
            raise ConnectionError("the broker ended the connection")

    def _sock_recv(self, bufsize: int) -> bytes:
        """Override paho's socket read, so that it sees only the packets of `_forward_to_paho`."""
        if not self._paho_buffer:
            raise BlockingIOError
        data = bytes(self._paho_buffer[:bufsize])
        del self._paho_buffer[:bufsize]
        return data


def get_raw_socket(client_socket: Any) -> Any:
    """Return the TCP or TLS socket of what `Client.socket` returns, which may be paho's WebSocket wrapper."""
    return getattr(client_socket, "_socket", client_socket)


def _decode_variable_integer(data: bytes, offset: int) -> tuple[int, int]:
    """Return MQTT's variable byte integer at `offset`, and the offset that follows it."""
    first_byte = data[offset]
    if first_byte < 128:
        return first_byte, offset + 1
    value = first_byte & 127
    for shift in (7, 14, 21):
        offset += 1
        value |= (data[offset] & 127) << shift
        if data[offset] < 128:
            return value, offset + 1
    raise ValueError("a length field exceeds four bytes")
