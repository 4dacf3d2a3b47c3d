"""Buffer the last seconds of every channel, with a playhead that scrolls evenly although blocks arrive irregularly."""

import numpy as np

from somstream.core.view_schemas import SignalView

MAX_LAG_S = 0.6
_MAX_BUFFERED_VALUES = 2**23
_MAX_EVENTS_PER_BLOCK = 200


class SignalBuffer:
    """`signal` is the newest block, and `events` maps a sample number to its class index.

    The samples are in each channel's physical unit, because the scales differ between blocks.
    """

    def __init__(self, signal: SignalView, window_duration_s: float, max_duration_s: float) -> None:
        self.window_duration_s = window_duration_s
        self.signal = signal
        self.events: dict[int, int] = {}
        self._max_window_length = min(
            round(max_duration_s * signal.sfreq), _MAX_BUFFERED_VALUES // len(signal.channels)
        )
        self._max_lag_samples = int(MAX_LAG_S * signal.sfreq)
        capacity = self._max_window_length + self._max_lag_samples
        # `_samples` is a window that slides along `_storage`, so that a new block rarely moves the old samples.
        self._storage = np.full((len(signal.channels), capacity + capacity // 4), np.nan, np.float32)
        self._capacity = capacity
        self._storage_offset = 0
        self._first_sample = signal.first_sample
        self._end_sample = signal.first_sample
        self.append_block(signal)
        self._playhead_position = float(self._end_sample)

    @property
    def playhead(self) -> int:
        """The sample number at the right edge of the window."""
        return max(int(self._playhead_position), self._end_sample - self._max_lag_samples)

    @property
    def window_length(self) -> int:
        """The number of displayed samples. It is lower just after opening, so that the samples fill the width."""
        available_count = self.playhead - self._first_sample
        full_length = min(round(self.window_duration_s * self.signal.sfreq), self._max_window_length)
        return max(min(max(available_count, full_length // 4), full_length), 2)

    def can_append(self, signal: SignalView) -> bool:
        """Return whether `signal` continues the buffered recording."""
        return (
            signal.channels == self.signal.channels
            and signal.sfreq == self.signal.sfreq
            and signal.recording == self.signal.recording
            and signal.classes == self.signal.classes
            and signal.first_sample + signal.data.shape[1] >= self._end_sample
        )

    def append_block(self, signal: SignalView) -> None:
        """Append the new samples of a block. Blocks overlap, and samples that no block contained remain NaN."""
        capacity = self._capacity
        block_length = signal.data.shape[1]
        end_sample = signal.first_sample + block_length
        shift = min(end_sample - self._end_sample, capacity)
        if shift:
            self._shift_samples(shift)
            new_count = min(shift, block_length)
            if new_count:
                with np.errstate(invalid="ignore", over="ignore"):
                    self._samples[:, -new_count:] = signal.data[:, -new_count:] * signal.scales[:, None]
        self.signal = signal
        self._end_sample = end_sample
        events = self.events | dict(signal.events[-_MAX_EVENTS_PER_BLOCK:].tolist())
        self.events = {
            sample: label for sample, label in events.items() if end_sample - capacity <= sample < end_sample
        }

    @property
    def _samples(self) -> np.ndarray:
        return self._storage[:, self._storage_offset : self._storage_offset + self._capacity]

    def _shift_samples(self, shift: int) -> None:
        """Drop the oldest `shift` samples, and append as many NaN."""
        if self._storage_offset + shift + self._capacity <= self._storage.shape[1]:
            self._storage_offset += shift
        else:
            self._storage[:, : self._capacity - shift] = self._samples[:, shift:]
            self._storage_offset = 0
        self._samples[:, -shift:] = np.nan

    def advance_playhead(self, elapsed_s: float) -> None:
        """Ease the playhead toward the newest sample, to within `MAX_LAG_S`."""
        lag_samples = self._end_sample - self._playhead_position
        samples_per_second = max(lag_samples * 4, self.signal.sfreq / 2)
        self._playhead_position += min(lag_samples, samples_per_second * elapsed_s)
        self._playhead_position = max(self._playhead_position, self._end_sample - self._max_lag_samples)

    def get_window(self) -> np.ndarray:
        """Return the samples that end at the playhead, of shape (channels, window_length)."""
        stop = self._capacity - (self._end_sample - self.playhead)
        return self._samples[:, stop - self.window_length : stop]

    def to_relative_times_s(self, sample_numbers: np.ndarray | int) -> np.ndarray:
        """Convert sample numbers to seconds relative to the playhead, which are negative inside the window."""
        return (np.asarray(sample_numbers) - self.playhead) / self.signal.sfreq

    def decimate_window(self, channels: slice, point_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return times and values with about `point_count` points per channel.

        Each bin contributes its minimum and maximum, so that no spike is lost.
        """
        samples = self.get_window()[channels]
        first_sample = self.playhead - self.window_length
        bin_length = round(2 * self.window_length / point_count)
        if bin_length <= 2:
            return self.to_relative_times_s(np.arange(first_sample, self.playhead)), samples
        # Bins are aligned to sample numbers. Otherwise the trace would flicker as it scrolls.
        bin_starts = np.arange(-first_sample % bin_length, self.window_length, bin_length)
        minima = np.fmin.reduceat(samples, bin_starts, axis=1)
        maxima = np.fmax.reduceat(samples, bin_starts, axis=1)
        sample_numbers = (first_sample + bin_starts[:, None] + (0, bin_length / 2)).ravel()
        return self.to_relative_times_s(sample_numbers), np.stack([minima, maxima], axis=-1).reshape(len(samples), -1)
