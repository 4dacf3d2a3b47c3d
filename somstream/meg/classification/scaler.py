"""Scale each channel by its typical amplitude, so that T, T/m and V have equal weight, and flag artifacts."""

from typing import NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable

CLIP_LIMIT = 5.0
_HISTORY_TRIALS = 64
# This many consecutive outliers are a lasting level shift, such as a change of gain or unit.
_LEVEL_SHIFT_TRIALS = 8
# The logarithm of the gain that one trial of a new recording shows by chance. It shrinks with more trials.
_LOG_GAIN_TOLERANCE = 0.5


class ScaledTrial(NamedTuple):
    """`data` has shape (sample_count, channel_count), and is 0 in inactive channels. `flag` is "" for a valid trial."""

    data: np.ndarray
    is_inactive_channel: np.ndarray
    flag: str


class ChannelScaler(Checkpointable):
    """A channel's scale is the median of its RMS over recent trials. Scales are updated even in a frozen model."""

    STATE = {
        "rms_history": "_rms_history",
        "scales": "scales",
        "prior_scales": "_prior_scales",
        "recording_trial_count": "_recording_trial_count",
        "outlier_run_lengths": "_outlier_run_lengths",
        "is_inactive_channel": "_was_inactive_channel",
        "trial_count": "_trial_count",
    }

    def __init__(self, channel_count: int, artifact_ratio: float) -> None:
        self._artifact_ratio = artifact_ratio
        self._rms_history = np.full((channel_count, _HISTORY_TRIALS), np.nan, np.float32)
        self.scales = np.full(channel_count, np.nan, np.float32)
        # The scales at the start of the recording, and its number of trials.
        self._prior_scales = self.scales.copy()
        self._recording_trial_count = 0
        self._outlier_run_lengths = np.zeros(channel_count, np.int64)
        self._was_inactive_channel = np.zeros(channel_count, bool)
        self._trial_count = 0

    def scale_trial(self, data: np.ndarray, *, update_scales: bool) -> ScaledTrial:
        """Scale and clip `data`, of shape (sample_count, channel_count).

        Any NaN makes its channel inactive for this trial. Only a newly inactive channel flags the trial.
        """
        with np.errstate(all="ignore"):
            rms = np.sqrt(np.square(data, dtype=float).mean(axis=0)).astype(np.float32)
            is_inactive = ~(np.isfinite(rms) & (rms > 0))
            rms[is_inactive] = np.nan
            if update_scales:
                self._adapt_to_recording_gain(rms)
            ratios = rms / self.scales
            flag = self._compute_flag(ratios, is_inactive, allow_level_shift=update_scales)
            if update_scales:
                self._update_scales(rms, ratios, is_inactive)
            scaled_data = (data / np.where(self.scales > 0, self.scales, rms)).clip(-CLIP_LIMIT, CLIP_LIMIT)
        scaled_data[:, is_inactive] = 0
        return ScaledTrial(scaled_data, is_inactive, flag)

    def start_recording(self) -> None:
        """Let the next trials correct the scales at once, because a new recording may have any gain or unit."""
        self._prior_scales = self.scales.copy()
        self._recording_trial_count = 0

    def declare_inactive_channels(self, is_left_out: np.ndarray) -> None:
        """Accept that these channels have no signal, so that leaving one out does not flag a trial as a dropout."""
        self._was_inactive_channel = self._was_inactive_channel | is_left_out

    def estimate_gains(self, amplitudes: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Return each channel's gain from `scales` to `amplitudes`: the median gain, or its own if that is far off.

        Sensors of one type share a gain, but a change of units differs between types.
        """
        with np.errstate(all="ignore"):
            gains = amplitudes / scales
        valid_gains = np.sort(gains[np.isfinite(gains) & (gains > 0)])
        common_gain = valid_gains[len(valid_gains) // 2] if valid_gains.size else 1
        is_far_off = (gains > common_gain * self._artifact_ratio) | (gains < common_gain / self._artifact_ratio)
        return np.where(is_far_off & (gains > 0), gains, common_gain).astype(np.float32)

    def _adapt_to_recording_gain(self, rms: np.ndarray) -> None:
        """Convert the history of earlier recordings to this one's gain, if its trials up to `rms` show another."""
        self._recording_trial_count += 1
        if self._recording_trial_count > _HISTORY_TRIALS:
            return
        ages = (self._trial_count - 1 - np.arange(_HISTORY_TRIALS)) % _HISTORY_TRIALS
        is_of_recording = ages < self._recording_trial_count - 1
        amplitudes = _compute_lower_medians(np.column_stack([self._rms_history[:, is_of_recording], rms]))
        gains = self.estimate_gains(amplitudes, self._prior_scales)
        gains[np.abs(np.log(gains)) < _LOG_GAIN_TOLERANCE / np.sqrt(self._recording_trial_count)] = 1
        if (gains != 1).any():
            self._prior_scales *= gains
            self._rms_history[:, ~is_of_recording] *= gains[:, None]
            self.scales = _compute_lower_medians(self._rms_history)

    def _compute_flag(self, ratios: np.ndarray, is_inactive: np.ndarray, *, allow_level_shift: bool) -> str:
        if is_inactive.all():
            return "flat"
        if (is_inactive & ~self._was_inactive_channel & (self.scales > 0)).any():
            return "dropout"
        is_too_large = ratios > self._artifact_ratio
        if not is_too_large.any():
            return ""
        has_shifted = is_too_large & (self._outlier_run_lengths >= _LEVEL_SHIFT_TRIALS - 1)
        if allow_level_shift and has_shifted[ratios > 0].all():
            return ""
        return "artefact"

    def _update_scales(self, rms: np.ndarray, ratios: np.ndarray, is_inactive: np.ndarray) -> None:
        self._was_inactive_channel = is_inactive
        is_outlier = (ratios > self._artifact_ratio) | (ratios < 1 / self._artifact_ratio)
        self._outlier_run_lengths = (self._outlier_run_lengths + 1) * is_outlier
        # Without this reset, a level shift would flag every trial until it filled half of the history.
        self._rms_history[self._outlier_run_lengths >= _LEVEL_SHIFT_TRIALS] = np.nan
        self._rms_history[:, self._trial_count % _HISTORY_TRIALS] = rms
        self._trial_count += 1
        self.scales = _compute_lower_medians(self._rms_history)


def _compute_lower_medians(rms_history: np.ndarray) -> np.ndarray:
    """Return the lower median of each row's valid values, or NaN if it has none."""
    valid_counts = np.count_nonzero(rms_history > 0, axis=1)
    # NaN sorts last.
    return np.sort(rms_history, axis=1)[np.arange(len(valid_counts)), np.maximum(valid_counts - 1, 0) // 2]
