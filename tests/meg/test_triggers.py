import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.files.recordings import open_recording
from somstream.meg.config import FULL_TRIGGER_MASK
from somstream.meg.triggers import TriggerDetector
from tests.support.requirements import require_real_data


def detect_events(values, block_size=100, mask=FULL_TRIGGER_MASK, settle_samples=1):
    detector = TriggerDetector(mask, settle_samples)
    values = np.array(values, np.float32)
    events = []
    for start in range(0, len(values), block_size):
        events += detector.detect_events(values[start : start + block_size], start)
    return events


@pytest.mark.parametrize("block_size", [1, 2, 3, 100])
@pytest.mark.parametrize(
    ("values", "mask", "expected"),
    [
        pytest.param([0, 5, 5, 5, 5, 0], None, [(1, 5)], id="pulse across blocks"),
        pytest.param([0, 16, 17, 17, 17, 0], None, [(1, 17)], id="transient on rising edge"),
        pytest.param([0, 17, 17, 17, 16, 0], None, [(1, 17)], id="transient on falling edge"),
        pytest.param([0, 16, 0, 0, 2, 0], None, [(1, 16), (4, 2)], id="pulse of one sample"),
        pytest.param([0, 1, 0, 1, 0], None, [(1, 1), (3, 1)], id="pulses one sample apart"),
        pytest.param([0, -32765, -32765, 0], None, [(1, 32771)], id="signed STI101"),
        pytest.param([-32768, -32768, -32765, -32765, -32768], 255, [(2, 3)], id="signed and masked"),
        pytest.param([0xFF00, 0xFF00, 0xFF02, 0xFF02, 0x7F00], 255, [(2, 2)], id="high bits"),
        pytest.param([0, 1, 1, 257, 257, 1, 1, 0], None, [(1, 1), (3, 257)], id="button during stimulus"),
        pytest.param([0, 2, 2, 1, 1, 0], None, [(1, 2), (3, 1)], id="no zero between codes"),
        pytest.param([4, 4, 4, 0, 4, 4], None, [(4, 4)], id="set before first sample"),
        pytest.param([np.nan, 1, np.nan, np.inf, 0], None, [(1, 1)], id="non-finite values"),
    ],
)
def test_detected_onsets_and_codes(values, mask, expected, block_size):
    events = detect_events(values, block_size, mask or FULL_TRIGGER_MASK)
    assert [(event.sample, event.code) for event in events] == expected


@given(st.lists(st.sampled_from([0, 0, 1, 2, 3]), min_size=1, max_size=40), st.integers(1, 5), st.integers(0, 3))
def test_events_are_independent_of_block_size(values, block_size, settle_samples):
    expected = detect_events(values, settle_samples=settle_samples)
    assert detect_events(values, block_size, settle_samples=settle_samples) == expected


def test_real_sti101_events_match_mne():
    path = require_real_data("meg/meg_triux_3ch/test_elekta_3ch_raw.fif")
    raw = mne.io.read_raw(path, allow_maxshield="yes", verbose="error")
    mne_events = mne.find_events(raw, "STI101", verbose="error")
    expected = [(sample - raw.first_samp, code) for sample, _, code in mne_events]
    recording = open_recording(path)
    samples = recording.read_samples(0, recording.sample_count)
    events = detect_events(samples[:, recording.channels.index("STI101")])
    assert len(events) == 162
    assert [(event.sample, event.code) for event in events] == expected
