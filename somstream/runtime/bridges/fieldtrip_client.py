"""A read-only client for version 1 of the FieldTrip buffer protocol. The server responds in the client's byte order."""

import socket
import struct
from typing import NamedTuple

import numpy as np

from somstream.core.errors import InputError

PROTOCOL_VERSION = 1
MAX_RESPONSE_BYTES = 64 * 2**20
_MAX_CHANNELS = 2**16

# Command and status codes, named as in the protocol's message.h.
GET_HDR = 0x201
GET_DAT = 0x202
GET_EVT = 0x203
GET_OK = 0x204
WAIT_DAT = 0x402
WAIT_OK = 0x404

_CHANNEL_NAMES_CHUNK = 1
_CTF_RES4_CHUNK = 7
_NEUROMAG_HEADER_CHUNK = 8
_NUMERIC_DTYPES_BY_CODE = dict(enumerate(["u1", "<u2", "<u4", "<u8", "i1", "<i2", "<i4", "<i8", "<f4", "<f8"], start=1))
_DTYPES_BY_CODE = {0: "S1", **_NUMERIC_DTYPES_BY_CODE}

_MESSAGE_STRUCT = struct.Struct("<HHI")
_HEADER_STRUCT = struct.Struct("<IIIfII")
_CHUNK_STRUCT = struct.Struct("<II")
_DATA_STRUCT = struct.Struct("<IIII")
_EVENT_STRUCT = struct.Struct("<IIIIiiiI")
_PARSE_ERRORS = (struct.error, KeyError, ValueError)


class BufferCounts(NamedTuple):
    """The numbers of samples and events that have been written since the header."""

    sample_count: int
    event_count: int


class FieldTripHeader(NamedTuple):
    channels: list[str]
    sfreq: float
    counts: BufferCounts
    # A FIF file, if the source is a Neuromag scanner.
    neuromag_header: bytes = b""


class FieldTripEvent(NamedTuple):
    sample: int
    type: str
    value: str


class FieldTripClient:
    """Each request returns None if the server declines it: there is no header yet, or the data was overwritten."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        self._host, self._port = connection.getpeername()[:2]

    def fetch_header(self) -> FieldTripHeader | None:
        response = self._send_request(GET_HDR, b"")
        return None if response is None else parse_header(response)

    def wait_for_data(self, known_counts: BufferCounts, timeout_ms: int) -> BufferCounts | None:
        """Return the buffer's counts as soon as either exceeds `known_counts`, or after the timeout."""
        response = self._send_request(WAIT_DAT, struct.pack("<III", *known_counts, timeout_ms))
        if response is None or len(response) != 8:
            return None
        return BufferCounts(*struct.unpack("<II", response))

    def fetch_samples(self, start: int, stop: int) -> np.ndarray | None:
        response = self._send_request(GET_DAT, struct.pack("<II", start, stop - 1))
        return None if response is None else parse_samples(response)

    def fetch_events(self, start: int, stop: int) -> list[FieldTripEvent] | None:
        response = self._send_request(GET_EVT, struct.pack("<II", start, stop - 1))
        return None if response is None else parse_events(response)

    def _send_request(self, command: int, body: bytes) -> bytes | None:
        self._connection.sendall(_MESSAGE_STRUCT.pack(PROTOCOL_VERSION, command, len(body)) + body)
        version, status, size = _MESSAGE_STRUCT.unpack(self._receive_exactly(_MESSAGE_STRUCT.size))
        if version != PROTOCOL_VERSION or size > MAX_RESPONSE_BYTES:
            raise InputError(
                f"{self._host}:{self._port} is not a FieldTrip buffer: its response has version {version} and "
                f"{size:,} bytes; expected version {PROTOCOL_VERSION} and at most {MAX_RESPONSE_BYTES:,} bytes. "
                "Check --port."
            )
        response = self._receive_exactly(size)
        return response if status in (GET_OK, WAIT_OK) else None

    def _receive_exactly(self, size: int) -> bytes:
        received = bytearray()
        while len(received) < size:
            chunk = self._connection.recv(size - len(received))
            if not chunk:
                raise ConnectionResetError("the buffer closed the connection")
            received += chunk
        return bytes(received)


def parse_header(response: bytes) -> FieldTripHeader:
    """Parse a GET_HDR response. A channel without a name is named by its number, from 1."""
    try:
        channel_count, sample_count, event_count, sfreq, _, _ = _HEADER_STRUCT.unpack_from(response)
        chunks = _parse_header_chunks(response)
        if channel_count > _MAX_CHANNELS:
            raise ValueError(f"{channel_count} channels")
        if _CHANNEL_NAMES_CHUNK not in chunks and _CTF_RES4_CHUNK in chunks:
            raw_names = _parse_ctf_channel_names(chunks[_CTF_RES4_CHUNK], channel_count)
        else:
            raw_names = chunks.get(_CHANNEL_NAMES_CHUNK, b"").split(b"\0")
    except _PARSE_ERRORS as error:
        raise InputError(f"the FieldTrip buffer's header is corrupt ({error}). Restart the buffer.") from error
    padded_names = (raw_names + [b""] * channel_count)[:channel_count]
    channels = [name.decode("latin-1") or str(number) for number, name in enumerate(padded_names, 1)]
    return FieldTripHeader(
        channels, sfreq, BufferCounts(sample_count, event_count), chunks.get(_NEUROMAG_HEADER_CHUNK, b"")
    )


def _parse_header_chunks(response: bytes) -> dict[int, bytes]:
    chunks_by_type = {}
    offset = _HEADER_STRUCT.size
    while offset < len(response):
        chunk_type, size = _CHUNK_STRUCT.unpack_from(response, offset)
        offset += _CHUNK_STRUCT.size
        chunks_by_type[chunk_type] = response[offset : offset + size]
        offset += size
    return chunks_by_type


def _parse_ctf_channel_names(res4: bytes, channel_count: int) -> list[bytes]:
    """In a .res4 file the 32-byte names follow 1844 fixed bytes, the run's description and a list of filters."""
    (description_size,) = struct.unpack_from(">I", res4, 1836)
    offset = 1844 + description_size
    (filter_count,) = struct.unpack_from(">H", res4, offset)
    offset += 2
    for _ in range(filter_count):
        (parameter_count,) = struct.unpack_from(">H", res4, offset + 16)
        offset += 18 + 8 * parameter_count
    name_offsets = range(offset, offset + 32 * channel_count, 32)
    return [res4[start : start + 32].partition(b"\0")[0] for start in name_offsets]


def parse_samples(response: bytes) -> np.ndarray:
    """Parse a GET_DAT response into an array of shape (sample_count, channel_count)."""
    try:
        channel_count, sample_count, dtype_code, _ = _DATA_STRUCT.unpack_from(response)
        values = np.frombuffer(response, _NUMERIC_DTYPES_BY_CODE[dtype_code], offset=_DATA_STRUCT.size)
        return values.reshape(sample_count, channel_count)
    except _PARSE_ERRORS as error:
        raise InputError(f"the FieldTrip buffer's samples are corrupt ({error}). Restart the buffer.") from error


def parse_events(response: bytes) -> list[FieldTripEvent]:
    """Parse a GET_EVT response. An event's type and value are each an array of characters or of numbers."""
    events = []
    offset = 0
    try:
        while offset < len(response):
            fields = _EVENT_STRUCT.unpack_from(response, offset)
            type_dtype_code, type_length, value_dtype_code, value_length, sample, _, _, body_size = fields
            offset += _EVENT_STRUCT.size
            event_type = np.frombuffer(response, _DTYPES_BY_CODE[type_dtype_code], type_length, offset)
            value = np.frombuffer(response, _DTYPES_BY_CODE[value_dtype_code], value_length, offset + event_type.nbytes)
            events.append(FieldTripEvent(sample, _convert_to_text(event_type), _convert_to_text(value)))
            offset += body_size
    except _PARSE_ERRORS as error:
        raise InputError(f"the FieldTrip buffer's events are corrupt ({error}). Restart the buffer.") from error
    return events


def _convert_to_text(values: np.ndarray) -> str:
    if values.dtype.kind == "S":
        return values.tobytes().decode(errors="replace").rstrip("\0")
    return " ".join(map(str, values.tolist()))
