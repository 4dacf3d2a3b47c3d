"""A FieldTrip buffer server on loopback. Its constants come from the protocol's message.h, not from the client."""

import socketserver
import struct
import threading

import numpy as np

GET_HDR = 0x201
GET_EVT = 0x203
GET_OK = 0x204
GET_ERR = 0x205
WAIT_DAT = 0x402
WAIT_OK = 0x404
WAIT_ERR = 0x405
DATATYPE_CHAR = 0
DATATYPE_FLOAT32 = 9
DATATYPE_FLOAT64 = 10
CHUNK_CHANNEL_NAMES = 1
CHUNK_CTF_RES4 = 7
CHUNK_NEUROMAG_HEADER = 8


class MockFieldTripBuffer(socketserver.ThreadingTCPServer):
    """Only the last `capacity` samples can be read, as in the real ring buffer."""

    daemon_threads = True

    def __init__(self, capacity=10**6):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.condition = threading.Condition()
        self.capacity = capacity
        self.header = None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def put_header(self, channels, sfreq, chunk=None):
        """Start a new acquisition. `chunk` is a type and its content, and defaults to the channel names."""
        chunk_type, content = chunk or (CHUNK_CHANNEL_NAMES, b"".join(name.encode() + b"\0" for name in channels))
        with self.condition:
            self.header = (len(channels), sfreq, struct.pack("<II", chunk_type, len(content)) + content)
            self.samples = np.empty((0, len(channels)), "<f4")
            self.events = []

    def put_data(self, samples, events=()):
        """Append samples, and events as (sample, type, value)."""
        with self.condition:
            self.samples = np.vstack([self.samples, samples]).astype("<f4")
            self.events += [_encode_event(*event) for event in events]
            self.condition.notify_all()

    def build_response(self, command, body):
        """Return the status and the body of the response."""
        if self.header is None:
            return WAIT_ERR if command == WAIT_DAT else GET_ERR, b""
        channel_count, sfreq, chunks = self.header
        if command == GET_HDR:
            fields = (channel_count, len(self.samples), len(self.events), sfreq, DATATYPE_FLOAT32, len(chunks))
            return GET_OK, struct.pack("<IIIfII", *fields) + chunks
        if command == WAIT_DAT:
            sample_count, event_count, timeout_ms = struct.unpack("<III", body)
            self.condition.wait_for(
                lambda: len(self.samples) > sample_count or len(self.events) > event_count, timeout_ms / 1000
            )
            return WAIT_OK, struct.pack("<II", len(self.samples), len(self.events))
        first_index, last_index = struct.unpack("<II", body)
        if command == GET_EVT:
            return GET_OK, b"".join(self.events[first_index : last_index + 1])
        if last_index >= len(self.samples) or len(self.samples) - first_index > self.capacity:
            return GET_ERR, b""
        block = self.samples[first_index : last_index + 1]
        return GET_OK, struct.pack("<IIII", channel_count, len(block), DATATYPE_FLOAT32, block.nbytes) + block.tobytes()


def _encode_event(sample, event_type, value):
    if isinstance(value, str):
        value_fields = (DATATYPE_CHAR, len(value))
        body = event_type.encode() + value.encode()
    else:
        value_fields = (DATATYPE_FLOAT64, 1)
        body = event_type.encode() + struct.pack("<d", value)
    return struct.pack("<IIIIiiiI", DATATYPE_CHAR, len(event_type), *value_fields, sample, 0, 0, len(body)) + body


class _RequestHandler(socketserver.StreamRequestHandler):
    def handle(self):
        while len(prefix := self.rfile.read(8)) == 8:
            _, command, size = struct.unpack("<HHI", prefix)
            body = self.rfile.read(size)
            with self.server.condition:
                status, response = self.server.build_response(command, body)
            self.wfile.write(struct.pack("<HHI", 1, status, len(response)) + response)
