"""The bridge from a FieldTrip buffer, the standard real-time interface of CTF and Neuromag scanners."""

import socket
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any

from somstream.core.pipeline import OutgoingMessage
from somstream.files.fif_header import parse_fif_header
from somstream.meg.config import MegConfig
from somstream.meg.messages import MessageEncoder
from somstream.meg.sources import create_live_encoder
from somstream.runtime.bridges.fieldtrip_client import BufferCounts, FieldTripClient, FieldTripHeader

_POLL_TIMEOUT_MS = 500
_RETRY_INTERVAL_S = 0.2
_SOCKET_TIMEOUT_S = 10
_MAX_VALUES_PER_BLOCK = 2**17


def iter_fieldtrip_messages(
    stream_name: str,
    config: MegConfig,
    address: tuple[str, int],
    event_type: str | None,
    report_status: Callable[[str], None],
) -> Iterator[OutgoingMessage]:
    """Yield messages indefinitely, reconnecting as needed. Each new header or connection starts a new recording."""
    while True:
        try:
            with socket.create_connection(address, _SOCKET_TIMEOUT_S) as connection:
                client = FieldTripClient(connection)
                yield from _iter_connection_messages(stream_name, config, client, event_type, report_status)
        except OSError as error:
            host, port = address
            report_status(f"Waiting for a FieldTrip buffer at {host}:{port} ({error.strerror or error}).")
            time.sleep(_RETRY_INTERVAL_S)


def _iter_connection_messages(
    stream_name: str,
    config: MegConfig,
    client: FieldTripClient,
    event_type: str | None,
    report_status: Callable[[str], None],
) -> Iterator[OutgoingMessage]:
    is_first_request = True
    while True:
        if header := client.fetch_header():
            report_status(f"Sending {len(header.channels)} channels at {header.sfreq:g} Hz to {stream_name}.")
            # Skip data from before this connection, which may have been sent already under another recording name.
            consumed_counts = header.counts if is_first_request else BufferCounts(0, 0)
            start_s = time.time() - header.counts.sample_count / header.sfreq if header.sfreq > 0 else 0
            info_fields = _read_channel_fields(header, report_status)
            encoder = create_live_encoder(stream_name, config, "fieldtrip", start_s, sfreq=header.sfreq, **info_fields)
            yield from _iter_recording_messages(encoder, config, client, header, consumed_counts, event_type)
        else:
            report_status("Waiting for the acquisition to start.")
            time.sleep(_RETRY_INTERVAL_S)
        is_first_request = False


def _read_channel_fields(header: FieldTripHeader, report_status: Callable[[str], None]) -> dict[str, Any]:
    """Return the fields of a `RecordingInfo` that describe the channels. A Neuromag header adds to their names."""
    if header.neuromag_header:
        try:
            fif_header = parse_fif_header(header.neuromag_header)
            if len(fif_header.channels) != len(header.channels):
                raise ValueError(f"it has {len(fif_header.channels)} channels, and the buffer {len(header.channels)}")
            return fif_header._asdict()
        except (ValueError, struct.error) as error:
            report_status(f"Cannot read the Neuromag header ({error}), so its projectors and positions are not used.")
    return {"channels": header.channels}


def _iter_recording_messages(
    encoder: MessageEncoder,
    config: MegConfig,
    client: FieldTripClient,
    header: FieldTripHeader,
    consumed_counts: BufferCounts,
    event_type: str | None,
) -> Iterator[OutgoingMessage]:
    """Yield the data that follows `consumed_counts`, until the buffer is reset or its header changes."""
    yield encoder.encode_info()
    max_block_size = _MAX_VALUES_PER_BLOCK // len(header.channels)
    while True:
        counts = client.wait_for_data(consumed_counts, _POLL_TIMEOUT_MS)
        if counts is None or counts.sample_count < consumed_counts.sample_count:
            break
        if counts == consumed_counts and _has_header_changed(client, header):
            break
        if counts.event_count > consumed_counts.event_count and not config.trigger:
            for event in client.fetch_events(consumed_counts.event_count, counts.event_count) or []:
                if event.sample >= 0 and event_type in (None, event.type):
                    yield encoder.encode_marker(event.sample, event.value or event.type)
        for first_sample in range(consumed_counts.sample_count, counts.sample_count, max_block_size):
            samples = client.fetch_samples(first_sample, min(first_sample + max_block_size, counts.sample_count))
            if samples is None:
                # The buffer has overwritten these samples, so the stream records a gap.
                continue
            if samples.shape[1] != len(header.channels):
                return
            yield encoder.encode_block(first_sample, samples)
        consumed_counts = counts
    yield encoder.encode_end(consumed_counts.sample_count)


def _has_header_changed(client: FieldTripClient, header: FieldTripHeader) -> bool:
    current_header = client.fetch_header()
    return current_header is None or current_header.channels != header.channels or current_header.sfreq != header.sfreq
