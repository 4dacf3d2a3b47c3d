"""The FieldTrip bridge passes on what a Neuromag header says, as reading the file with MNE does."""

import struct

import numpy as np
import pytest

from somstream.files.fif_header import parse_fif_header
from somstream.files.recordings import open_recording
from somstream.meg.messages import parse_info
from somstream.runtime.bridges.fieldtrip import iter_fieldtrip_messages
from tests.meg.pipeline_harness import make_config
from tests.runtime.bridges.mock_fieldtrip_buffer import CHUNK_NEUROMAG_HEADER, MockFieldTripBuffer
from tests.support.requirements import require_real_data

RAW_PATH = "meg/meg_sample_raw/test_raw.fif"
STRING_TYPE = 10
CHANNEL_INFO_TYPE = 30
DATA_BUFFER_TAG = 300


def swap_words(content):
    return np.frombuffer(content, ">u4").astype("<u4").tobytes()


def convert_to_little_endian_header(content):
    """Return the tags before the first samples, as an Intel acquisition computer writes them."""
    header = b""
    while True:
        tag_kind, data_type, size = struct.unpack_from(">iii", content, len(header))
        if tag_kind == DATA_BUFFER_TAG:
            return header
        tag = content[len(header) : len(header) + 16 + size]
        numeric_size = {STRING_TYPE: 16, CHANNEL_INFO_TYPE: len(tag) - 16}.get(data_type, len(tag) // 4 * 4)
        header += swap_words(tag[:numeric_size]) + tag[numeric_size:]


def receive_info(channel_count, header):
    status_messages = []
    with MockFieldTripBuffer() as buffer:
        buffer.put_header([""] * channel_count, 600, (CHUNK_NEUROMAG_HEADER, header))
        bridge = iter_fieldtrip_messages(
            "lab", make_config(trigger=None), buffer.server_address, None, status_messages.append
        )
        return parse_info(next(bridge).payload), status_messages


@pytest.fixture(scope="module")
def content():
    return require_real_data(RAW_PATH).read_bytes()


def test_bridge_sends_projectors_types_and_positions(content):
    header = convert_to_little_endian_header(content)
    assert parse_fif_header(header) == parse_fif_header(content)
    expected = open_recording(require_real_data(RAW_PATH))
    info, _ = receive_info(len(expected.channels), header)
    assert info.channels == expected.channels
    assert info.types == expected.channel_types
    assert info.units == expected.units
    assert info.positions == expected.positions
    assert len(info.projectors) >= 3
    assert info.projectors == expected.projectors


@pytest.mark.parametrize("length", [3, 5000, None], ids=["no tag", "truncated", "other channels"])
def test_unusable_header_is_reported_and_ignored(content, length):
    info, status_messages = receive_info(2, content[:length])
    assert info.channels == ["1", "2"]
    assert "Cannot read the Neuromag header" in status_messages[-1]
