"""Flat, noisy and marked channels are named and left out. Blinks and responses are not noise."""

import numpy as np
import pytest

from somstream.core.commands import Command
from somstream.core.errors import InputError
from somstream.meg.channel_monitor import ChannelMonitor
from tests.meg.pipeline_harness import SFREQ, assert_tables_equal, encode_recording, run_pipeline, simulate_samples


def simulate_noisy_samples(start_s=0):
    """MEG003 gets noise of about 15 times its usual amplitude within the band."""
    samples = simulate_samples()
    noise = np.random.default_rng(0).normal(size=len(samples) - start_s * SFREQ)
    samples[start_s * SFREQ :, 2] += 30 * samples[:, 2].std() * noise
    return samples


def execute_command(harness, action, channel):
    return harness.pipeline.execute_command(Command(action=action, channel=channel), now=0)[0]


def measure_amplitude(signal_view, channel_index):
    return signal_view["data"][channel_index].astype(float).std() * signal_view["scales"][channel_index]


def find_noisy_channels(segments, channel_types=None):
    """Return the channels that are noisy after any of `segments` (segment_count, sample_count, channel_count)."""
    monitor = ChannelMonitor(channel_types or ["eeg"] * segments.shape[2])
    noisy_channels = set()
    for segment in segments:
        monitor.add_segment(segment)
        noisy_channels.update(np.flatnonzero(monitor.is_noisy).tolist())
    return noisy_channels


def generate_segments(channel_count, segment_count=20):
    return np.random.default_rng(0).normal(size=(segment_count, 64, channel_count))


def test_status_names_bad_channels_and_their_causes():
    samples = simulate_noisy_samples()
    samples[:, 1] = 0
    harness = run_pipeline(encode_recording(samples, bad=["MEG001"]))
    views = harness.get_views()
    harness.restart_pipeline()
    assert harness.status["bad_channels"] == {"MEG001": "marked", "MEG002": "flat", "MEG003": "noisy"}
    assert views["signal"]["bad_channels"] == harness.status["bad_channels"]
    assert not views["trials"]["averages"][:, :3].any()
    clean_views = run_pipeline(encode_recording(simulate_samples())).get_views()
    assert measure_amplitude(views["signal"], 2) > 8 * measure_amplitude(clean_views["signal"], 2)


@pytest.mark.parametrize("start_s", [0, 9])
def test_noisy_channel_is_named_within_ten_seconds_without_trials(start_s):
    samples = simulate_noisy_samples(start_s)[: (start_s + 10) * SFREQ]
    samples[:, -1] = 0
    assert run_pipeline(encode_recording(samples)).status["bad_channels"] == {"MEG003": "noisy"}


def test_detection_is_independent_of_blocks_and_restarts():
    samples = simulate_noisy_samples(start_s=5)
    messages = encode_recording(samples, block_size=37)
    harness = run_pipeline(messages[:50]).restart_pipeline().process_messages(messages[50:])
    assert_tables_equal(harness.results, run_pipeline(encode_recording(samples, block_size=3000)).results)


@pytest.mark.parametrize("channel_count", [2, 4, 32])
def test_channel_is_compared_with_its_own_past(channel_count):
    segments = generate_segments(channel_count)
    segments[:, :, 0] *= 0.3
    segments[10:, :, 0] *= 10
    assert find_noisy_channels(segments) == {0}


@pytest.mark.parametrize(("gain", "expected_channels"), [(10, {0}), (4, set())])
def test_quiet_channel_that_is_noisy_from_the_start(gain, expected_channels):
    """Ten times its usual amplitude is only four times the median, as for a frontal electrode of a headband."""
    segments = generate_segments(4) * [0.4 * gain, 0.4, 1, 1]
    assert find_noisy_channels(segments) == expected_channels


def test_channels_are_compared_within_their_type():
    segments = generate_segments(16) * np.repeat([1, 100], [14, 2])
    assert find_noisy_channels(segments, ["mag"] * 14 + ["grad"] * 2) == set()
    assert find_noisy_channels(segments) == {14, 15}


def test_noisy_channel_recovers():
    monitor = ChannelMonitor(["eeg"] * 8)
    segments = generate_segments(8)
    segments[:10, :, 0] *= 10
    states = []
    for segment in segments:
        monitor.add_segment(segment)
        states.append(monitor.is_noisy[0])
    assert np.flatnonzero(states).tolist() == list(range(5, 15))


@pytest.mark.parametrize(
    "waveform", [30 * np.exp(-(((np.arange(64) - 32) / 6) ** 2)), 12 * np.sin(np.arange(64))], ids=["blinks", "rhythm"]
)
def test_sustained_signal_in_neighboring_sensors_is_not_noise(waveform):
    segments = generate_segments(16)
    segments[5:, :, :4] += np.outer(waveform, [1, 0.8, -0.6, 0.3])
    assert find_noisy_channels(segments) == set()


def test_change_of_all_channels_is_not_noise():
    segments = generate_segments(3)
    segments[10:] *= 50
    assert find_noisy_channels(segments) == set()


def test_mark_persists_across_restarts_and_recordings_until_restored():
    harness = run_pipeline(encode_recording(simulate_samples()))
    assert execute_command(harness, "mark", "meg 005") == "MEG005 is left out: it is marked."
    harness.restart_pipeline().process_messages(encode_recording(simulate_samples(), recording="second"))
    assert harness.status["bad_channels"] == {"MEG005": "marked"}
    assert harness.find_flagged_rows("dropout") == []
    assert execute_command(harness, "restore", "MEG005") == "MEG005 is in use."
    assert harness.restart_pipeline().status["bad_channels"] == {}
    with pytest.raises(InputError, match=r'no channel "MEG0055".*MEG005'):
        execute_command(harness, "mark", "MEG0055")


def test_restored_channels_stay_in_use():
    messages = encode_recording(simulate_noisy_samples(), bad=["MEG001"])
    harness = run_pipeline(messages[:35])
    assert list(harness.status["bad_channels"]) == ["MEG001", "MEG003"]
    for channel in ("MEG001", "MEG003"):
        execute_command(harness, "restore", channel)
    harness.restart_pipeline().process_messages(messages[35:])
    assert harness.status["bad_channels"] == {}
    assert harness.get_views()["trials"]["averages"][:, [0, 2]].any(axis=(0, 2)).all()
