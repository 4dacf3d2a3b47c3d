"""Find flat and noisy channels in the filtered signal, one segment at a time.

A channel is an outlier in a segment if its amplitude is far above the expected one, and no other channel has the same
waveform. Blinks and brain responses reach several sensors and are brief; a sensor's own noise is neither.
"""

import numpy as np

from somstream.core.checkpoint import Checkpointable

SEGMENT_DURATION_S = 1.0
OUTLIER_AMPLITUDE_RATIO = 4
# Of the last `HISTORY_SEGMENTS`, a channel is an outlier in this many when it becomes noisy, and when it recovers.
HISTORY_SEGMENTS = 8
NOISY_OUTLIER_COUNT = 6
RECOVERED_OUTLIER_COUNT = 2
BASELINE_TIME_CONSTANT_SEGMENTS = 60
# A channel's expected amplitude is its baseline, limited to this range of multiples of its type's median.
EXPECTED_AMPLITUDE_RANGE = (0.4, 1.25)
# A channel without a past may be one of the quietest of its type, so it has a second limit: the larger of these
# multiples of its type's median amplitude, and of the lower quartile of the type's unshared amplitudes.
NEW_CHANNEL_MEDIAN_RATIO = 3
NEW_CHANNEL_UNSHARED_RATIO = 6
MIN_CHANNELS_OF_TYPE = 4
# If more of a type's channels differ from its median by this ratio, they have different units and are not compared.
MAX_MIXED_UNIT_FRACTION = 0.25
MIXED_UNIT_RATIO = 8


class ChannelMonitor(Checkpointable):
    """Compares each channel with its own past and with the other channels of its type.

    Attributes
    ----------
    is_flat, is_noisy : bool ndarray of shape (channel_count,)
    is_restored : bool ndarray of shape (channel_count,)
        The channels that an operator has restored. They are compared with their own past only.
    """

    STATE = {
        "log_baselines": "_log_baselines",
        "baseline_counts": "_baseline_counts",
        "outlier_history": "_outlier_history",
        "is_flat": "is_flat",
        "is_noisy": "is_noisy",
        "is_restored": "is_restored",
    }

    def __init__(self, channel_types: list[str]) -> None:
        channel_count = len(channel_types)
        self._type_masks = [np.array(channel_types) == name for name in set(channel_types)]
        self._log_baselines = np.zeros(channel_count)
        self._baseline_counts = np.zeros(channel_count, np.int64)
        self._outlier_history = np.zeros((HISTORY_SEGMENTS, channel_count), bool)
        self.is_flat = np.zeros(channel_count, bool)
        self.is_noisy = np.zeros(channel_count, bool)
        self.is_restored = np.zeros(channel_count, bool)

    def add_segment(self, samples: np.ndarray) -> None:
        """Add `samples` of shape (sample_count, channel_count), which are NaN where a channel has no signal."""
        self.is_flat = np.isnan(samples).all(axis=0)
        with np.errstate(invalid="ignore"):
            centered = samples - samples.mean(axis=0, dtype=float)
        amplitudes = np.sqrt(np.square(centered).mean(axis=0))
        is_valid = amplitudes > 0
        is_outlier = np.zeros(len(amplitudes), bool)
        for is_of_type in self._type_masks:
            channels = np.flatnonzero(is_of_type & is_valid)
            if channels.size:
                is_outlier[channels] = self._find_outliers(channels, centered[:, channels], amplitudes[channels])

        self._outlier_history = np.vstack([self._outlier_history[1:], is_outlier])
        outlier_counts = self._outlier_history.sum(axis=0)
        self.is_noisy = np.where(
            self.is_noisy, outlier_counts > RECOVERED_OUTLIER_COUNT, outlier_counts >= NOISY_OUTLIER_COUNT
        )
        self._update_baselines(np.flatnonzero(is_valid & ~is_outlier & ~self.is_noisy), amplitudes)

    def restore_channel(self, channel_index: int) -> None:
        """Accept the channel's present amplitude as its baseline."""
        self.is_restored[channel_index] = True
        self.is_noisy[channel_index] = False
        self._outlier_history[:, channel_index] = False
        self._baseline_counts[channel_index] = 0

    def _find_outliers(self, channels: np.ndarray, centered: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        """Return whether each of the valid `channels` of one type is an outlier in the segment `centered`."""
        median_amplitude = _compute_lower_median(amplitudes)
        is_compared_with_type = ~self.is_restored[channels] & _is_comparable_group(amplitudes, median_amplitude)
        expected_amplitudes = self._compute_expected_amplitudes(channels, amplitudes)
        limited_amplitudes = expected_amplitudes.clip(*np.multiply(EXPECTED_AMPLITUDE_RANGE, median_amplitude))
        limits = OUTLIER_AMPLITUDE_RATIO * np.where(is_compared_with_type, limited_amplitudes, expected_amplitudes)
        is_new = is_compared_with_type & (self._baseline_counts[channels] < HISTORY_SEGMENTS)
        new_channel_limit = NEW_CHANNEL_MEDIAN_RATIO * median_amplitude
        is_candidate = (amplitudes > limits) | (is_new & (amplitudes > new_channel_limit))
        if not is_candidate.any():
            return is_candidate
        unshared_amplitudes = _compute_unshared_amplitudes(centered, amplitudes)
        lower_quartile = np.quantile(unshared_amplitudes, 0.25, method="lower")
        new_channel_limit = max(new_channel_limit, NEW_CHANNEL_UNSHARED_RATIO * lower_quartile)
        return (unshared_amplitudes > limits) | (is_new & (unshared_amplitudes > new_channel_limit))

    def _compute_expected_amplitudes(self, channels: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        """Return the amplitude that each channel's past predicts, or its present one if it has no past."""
        expected_amplitudes = amplitudes.copy()
        has_baseline = self._baseline_counts[channels] > 0
        if has_baseline.any():
            baselines = np.exp(self._log_baselines[channels[has_baseline]])
            # A change in most channels, such as a movement or a new gain, is not one channel's noise.
            common_gain = _compute_lower_median(amplitudes[has_baseline] / baselines)
            expected_amplitudes[has_baseline] = common_gain * baselines
        return expected_amplitudes

    def _update_baselines(self, channels: np.ndarray, amplitudes: np.ndarray) -> None:
        self._baseline_counts[channels] += 1
        rates = 1 / self._baseline_counts[channels].clip(max=BASELINE_TIME_CONSTANT_SEGMENTS)
        self._log_baselines[channels] += rates * (np.log(amplitudes[channels]) - self._log_baselines[channels])


def _is_comparable_group(amplitudes: np.ndarray, median_amplitude: float) -> bool:
    """Return whether the channels of one type are numerous enough to compare, and have one unit."""
    has_other_unit = np.abs(np.log(amplitudes / median_amplitude)) > np.log(MIXED_UNIT_RATIO)
    return bool(len(amplitudes) >= MIN_CHANNELS_OF_TYPE and has_other_unit.mean() <= MAX_MIXED_UNIT_FRACTION)


def _compute_unshared_amplitudes(centered: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Return each channel's smallest amplitude: as it is, or after adding or subtracting any other channel."""
    variances = np.square(amplitudes)
    residual_variances = variances[:, None] + variances - 2 / len(centered) * np.abs(centered.T @ centered)
    np.fill_diagonal(residual_variances, variances)
    return np.sqrt(residual_variances.min(axis=1).clip(0))


def _compute_lower_median(values: np.ndarray) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])
