import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.console.model.signal_buffer import MAX_LAG_S, SignalBuffer
from somstream.core.view_schemas import SignalView

SFREQ = 100


def make_block(samples, start, stop):
    return SignalView(
        channels=["a"],
        units=[""],
        scales=np.ones(1),
        bad=np.zeros(1, bool),
        sfreq=SFREQ,
        first_sample=start,
        classes=[],
        data=samples[None, start:stop],
        events=np.empty((0, 2), int),
    )


@given(st.lists(st.integers(0, 700), min_size=1, max_size=12))
def test_window_has_newest_samples_and_nan_for_dropped_blocks(steps):
    samples = np.arange(10_000.0)
    buffer = SignalBuffer(make_block(samples, 500, 700), 4, 6)
    is_received = np.zeros(len(samples), bool)
    is_received[500:700] = True
    for stop in 700 + np.cumsum(steps):
        buffer.append_block(make_block(samples, stop - 200, stop))
        is_received[stop - 200 : stop] = True
        buffer.advance_playhead(0.03)
        assert 0 <= stop - buffer.playhead <= MAX_LAG_S * SFREQ
        expected = np.where(is_received, samples, np.nan)[buffer.playhead - buffer.window_length : buffer.playhead]
        np.testing.assert_array_equal(buffer.get_window()[0], expected)


def test_decimation_preserves_single_sample_spike():
    samples = np.zeros(400)
    samples[233] = 9
    times_s, values = SignalBuffer(make_block(samples, 0, 400), 4, 4).decimate_window(slice(1), 40)
    assert values.size <= 44
    assert values.max() == 9
    assert times_s[values.argmax()] == pytest.approx(-1.67, abs=0.2)
