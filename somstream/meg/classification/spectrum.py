"""The power spectrum of a trial, for display."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft

SEGMENT_DURATION_S = 2.0


class WelchSpectrum:
    """Welch's method with Hann windows that overlap by three quarters, at the `frequencies_hz` within `band_hz`."""

    def __init__(self, sample_count: int, sfreq: float, band_hz: tuple[float, float]) -> None:
        segment_length = int(np.clip(round(SEGMENT_DURATION_S * sfreq), 1, sample_count))
        window = np.hanning(segment_length + 2)[1:-1]
        self._window = (window / np.linalg.norm(window)).astype(np.float32)
        all_frequencies_hz = np.fft.rfftfreq(segment_length, 1 / sfreq)
        self._is_in_band = (all_frequencies_hz >= band_hz[0]) & (all_frequencies_hz <= band_hz[1])
        self.frequencies_hz = all_frequencies_hz[self._is_in_band]

    def compute_power_db(self, data: np.ndarray) -> np.ndarray:
        """Return shape (frequency_count, channel_count). White noise of unit variance has 0 dB."""
        segments = sliding_window_view(data, len(self._window), axis=0)[:: max(1, len(self._window) // 4)]
        powers = np.square(np.abs(rfft(segments * self._window)[..., self._is_in_band])).mean(axis=0)
        # A channel that is left out is all zeros, and counts as 0 dB.
        return 10 * np.log10(np.where(powers > 0, powers, 1)).T
