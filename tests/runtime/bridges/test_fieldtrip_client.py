import contextlib

import mne
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from somstream.core.errors import InputError
from somstream.runtime.bridges.fieldtrip_client import parse_events, parse_header, parse_samples
from tests.runtime.bridges.mock_fieldtrip_buffer import CHUNK_CTF_RES4, GET_HDR, MockFieldTripBuffer
from tests.support.requirements import require_real_data


def test_channel_names_are_parsed_from_ctf_res4_chunk():
    directory = require_real_data("formats/neuro/somMDYO-18av.ds")
    expected_channels = mne.io.read_raw(directory, verbose="error").ch_names
    with MockFieldTripBuffer() as buffer:
        buffer.put_header(expected_channels, 1250, (CHUNK_CTF_RES4, (directory / "somMDYO-18av.res4").read_bytes()))
        _, response = buffer.build_response(GET_HDR, b"")
    assert parse_header(response).channels == expected_channels


@given(st.lists(st.integers(0, 12) | st.integers(0, 2**32 - 1), max_size=12), st.binary(max_size=40))
def test_corrupt_response_raises_only_input_error(integers, trailing_bytes):
    response = np.array(integers, "<u4").tobytes() + trailing_bytes
    for parse_response in (parse_header, parse_samples, parse_events):
        with contextlib.suppress(InputError):
            assert parse_response(response) is not None
