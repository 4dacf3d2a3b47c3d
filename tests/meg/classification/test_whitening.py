import numpy as np
import pytest

from somstream.meg.classification.whitening import NoiseWhitener

pytestmark = pytest.mark.parametrize(("sample_count", "channel_count"), [(40, 306), (48, 32), (48, 4)])


def generate_noise_trials(sample_count, channel_count):
    return np.random.default_rng(0).normal(size=(20, sample_count, channel_count)).astype(np.float32)


def whiten_trial(trial):
    is_inactive_channel = np.zeros(trial.shape[1], bool)
    return NoiseWhitener(*trial.shape).whiten_trial(trial, is_inactive_channel).whitened


def test_white_noise_is_unchanged(sample_count, channel_count):
    trials = generate_noise_trials(sample_count, channel_count)
    assert np.median([np.abs(whiten_trial(trial) - trial).mean() for trial in trials]) < 0.02


def test_blink_is_suppressed(sample_count, channel_count):
    noise = generate_noise_trials(sample_count, channel_count)[0]
    blink = np.outer(np.hanning(sample_count), np.full(channel_count, 10)).astype(np.float32)
    assert abs(np.vdot(whiten_trial(noise + blink), blink)) < 0.05 * np.vdot(blink, blink)
