"""Filter one recording and cut it into trials.

All positions are sample numbers, so block boundaries change nothing. Each trial copies its decimated samples as they
arrive, so the ring buffer holds the full-rate signal only as far back as a new trial can start.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from somstream.core.checkpoint import Checkpointable, Stored, create_list_codec
from somstream.core.errors import InputError
from somstream.meg.config import BASELINE_EVENT, NO_LABEL, SLIDING_EVENT, MegConfig
from somstream.meg.filters import StreamingIirFilter, design_filter
from somstream.meg.triggers import TriggerDetector

DEFAULT_BASELINE_SHIFT_S = 1.0
FILTER_TRANSIENT_S = 0.25
SIGNAL_VIEW_DURATION_S = 2.0
MAX_PENDING_TRIALS = 10_000
_CHUNK_SAMPLES = 512
# The limit for the lists of onsets, gaps and bad spans.
_MAX_HISTORY_LENGTH = 1024
_MAX_OTHER_EVENT_CODES = 32


@dataclass
class Trial:
    """A trial is complete once `due_sample` has arrived.

    `data` has shape (sample_count, channel_count), and is NaN where no sample arrived. Its first `filled_count` rows
    are final.
    """

    onset: int
    event: str
    label: int
    due_sample: int
    filled_count: int = 0
    flag: str = ""
    data: np.ndarray | None = None


_TRIAL_LIST_CODEC = create_list_codec(
    Trial,
    {
        "onset": "onset",
        "event": "event",
        "label": "label",
        "due_sample": "due_sample",
        "filled_count": "filled_count",
        "flag": "flag",
        "data": "data",
    },
)


def compute_decimation(config: MegConfig, sfreq: float) -> int:
    """Return the integer factor that reduces `sfreq` to about `config.trial_rate_hz`."""
    decimation = max(1, round(sfreq / config.trial_rate_hz))
    if decimation > 1 and sfreq / decimation < 2 * config.band_hz[1]:
        # Rounding the factor up would alias the top of the band.
        decimation -= 1
    return decimation


def compute_trial_times(config: MegConfig, sfreq: float) -> np.ndarray:
    """Return the times of a trial's samples in seconds from its onset, as MNE's `Epochs` with the same `decim` does."""
    decimation = compute_decimation(config, sfreq)
    start_s, end_s = config.window_s
    offsets = np.arange(round(start_s * sfreq), round(end_s * sfreq) + 1)
    return offsets[offsets % decimation == 0] / sfreq


class EpochExtractor(Checkpointable):
    """Turns blocks and markers into trials that have the channels `picks` and the sample times `times_s`."""

    STATE = {
        "filter": "_filter",
        "trigger_detector": "_trigger_detector",
        "next_sample": "next_sample",
        "first_sample": "first_sample",
        "gaps": "gaps",
        "bad_spans": "_bad_spans",
        "onsets": "onsets",
        "other_event_counts": "other_event_counts",
        # This must follow `next_sample`, which locates the samples in the ring buffer.
        "lookback_samples": "_lookback_samples",
        "pending_trials": Stored("pending_trials", _TRIAL_LIST_CODEC),
    }

    def __init__(
        self, config: MegConfig, sfreq: float, times_s: np.ndarray, picks: list[int], trigger_index: int | None
    ) -> None:
        self._config = config
        self._sfreq = sfreq
        self._trigger_index = trigger_index
        self._labels_by_code = config.labels_by_code
        self._baseline_label = config.baseline_label
        self._filter = StreamingIirFilter(design_filter(sfreq, config.band_hz, config.notch_hz), picks, sfreq)
        self._trigger_detector = TriggerDetector(config.trigger_mask, config.trigger_settle_samples)

        # Offsets from a trial's onset, and durations, all in samples.
        self._offsets = np.rint(times_s * sfreq).astype(np.int64)
        self._first_offset = int(self._offsets[0])
        self._last_offset = int(self._offsets[-1])
        self._window_length = self._last_offset - self._first_offset + 1
        self._onset_delay = round(config.delay_s * sfreq)
        self._sliding_step = max(1, round((config.sliding_s or 0) * sfreq))
        self._baseline_shifts = self._compute_baseline_shifts()
        self._lookback_length = self._compute_lookback_length()

        buffer_length = max(self._lookback_length + _CHUNK_SAMPLES, round(SIGNAL_VIEW_DURATION_S * sfreq))
        self._ring_buffer = np.full((buffer_length, len(picks)), np.nan, np.float32)
        # None until the first block arrives.
        self.first_sample: int | None = None
        self.next_sample = 0
        # [start, stop] for each range of lost samples.
        self.gaps: list[list[int]] = []
        # [start, stop] for each range of samples that is marked as unusable.
        self._bad_spans: list[list[int]] = []
        # [onset, label] for each recent trial, other than sliding windows.
        self.onsets: list[list[int]] = []
        # Events that belong to no class: by code, and the number not yet added to the stream's counter.
        self.other_event_counts: dict[str, int] = {}
        self.unreported_event_count = 0
        self.pending_trials: list[Trial] = []

    def add_samples(self, first_sample: int, samples: np.ndarray) -> Iterator[Trial]:
        """Yield the trials that `samples`, of shape (sample_count, channel_count), complete.

        `first_sample` must be at least `next_sample`. Anything between them is a gap.
        """
        if self.first_sample is None or first_sample > self.next_sample:
            self._skip_to_sample(first_sample)
        for row in range(0, len(samples), _CHUNK_SAMPLES):
            chunk = samples[row : row + _CHUNK_SAMPLES]
            chunk_start = first_sample + row
            chunk_stop = chunk_start + len(chunk)
            self._filter.filter_samples(chunk, self._ring_buffer, chunk_start)
            if self._trigger_index is not None:
                self._add_trigger_events(chunk[:, self._trigger_index], chunk_start)
            if self._config.sliding_s:
                self._add_sliding_windows(chunk_start, chunk_stop)
            self.next_sample = chunk_stop
            yield from self._collect_complete_trials(oldest_sample=chunk_start - self._lookback_length)

    def add_marker(self, sample: int, code: str) -> list[Trial] | None:
        """Return the trials that a marker completes immediately, or None if the marker is a duplicate."""
        known_onsets = [onset for onset, _ in self.onsets]
        onset = sample + self._onset_delay
        is_older_than_history = len(known_onsets) == _MAX_HISTORY_LENGTH and onset < min(known_onsets)
        is_resent_other_event = code in self.other_event_counts and sample < self.next_sample - self._lookback_length
        if onset in known_onsets or is_older_than_history or is_resent_other_event:
            return None
        if len(self.pending_trials) >= MAX_PENDING_TRIALS:
            raise InputError(
                f"{MAX_PENDING_TRIALS:,} markers are already waiting for their samples: this marker is at sample "
                f"{sample}, and the signal is at sample {self.next_sample}. Check the markers' clock."
            )
        self._add_event(sample, code, confirmed_sample=sample)
        return self._collect_complete_trials(oldest_sample=self.next_sample - self._lookback_length)

    def add_bad_span(self, start: int, stop: int) -> None:
        """Flag the trials that overlap these samples, unless they are already complete."""
        if [start, stop] not in self._bad_spans:
            self._bad_spans = [*self._bad_spans[-_MAX_HISTORY_LENGTH + 1 :], [start, stop]]

    def flush_trials(self) -> list[Trial]:
        """Return the trials that the end of the recording truncates, and discard the other pending trials."""
        started_trials = [
            trial for trial in self.pending_trials if trial.event != SLIDING_EVENT and trial.onset < self.next_sample
        ]
        self.pending_trials = []
        return self._finalize_trials(started_trials)

    def get_trial_data(self, trial: Trial) -> np.ndarray:
        """Return `trial.data`, which is allocated on first use."""
        if trial.data is None:
            trial.data = np.full((len(self._offsets), self._ring_buffer.shape[1]), np.nan, np.float32)
        return trial.data

    def is_independent_trial(self, trial: Trial) -> bool:
        """Return False for a sliding window that mostly overlaps the previous one."""
        return trial.event != SLIDING_EVENT or trial.onset % self._window_length < self._sliding_step

    def get_recent_samples(self, sample_count: int, step: int = 1) -> tuple[int, np.ndarray]:
        """Return the first sample's number, and every `step`th of the last `sample_count` filtered samples."""
        start = _round_up(self.next_sample - sample_count, step)
        return start, self._ring_buffer[self._get_buffer_rows(start, self.next_sample, step)]

    @property
    def _lookback_samples(self) -> np.ndarray:
        """The part of the ring buffer that a future trial can need. A checkpoint stores only this part."""
        return self.get_recent_samples(self._lookback_length)[1]

    @_lookback_samples.setter
    def _lookback_samples(self, samples: np.ndarray) -> None:
        self._ring_buffer[self._get_buffer_rows(self.next_sample - self._lookback_length, self.next_sample)] = samples

    def _get_buffer_rows(self, start: int, stop: int, step: int = 1) -> np.ndarray:
        return np.arange(start, stop, step) % len(self._ring_buffer)

    def _compute_baseline_shifts(self) -> list[int]:
        """Return the candidate distances from a baseline's onset to its stimulus, largest and preferred first."""
        if self._config.baseline_s:
            return [round(-self._config.baseline_s * self._sfreq)]
        return [max(round(DEFAULT_BASELINE_SHIFT_S * self._sfreq), self._window_length), self._window_length]

    def _compute_lookback_length(self) -> int:
        """Return the maximum number of samples by which a new trial can start before `next_sample`."""
        if self._config.trigger:
            event_latency = self._trigger_detector.max_latency_samples
        else:
            event_latency = round(self._config.marker_wait_s * self._sfreq)
        baseline_shift = 0 if self._baseline_label is None else self._baseline_shifts[0]
        return event_latency + max(0, baseline_shift - self._first_offset - self._onset_delay)

    def _skip_to_sample(self, sample: int) -> None:
        if self.first_sample is None:
            self.first_sample = sample
        else:
            self.gaps = [*self.gaps[-_MAX_HISTORY_LENGTH + 1 :], [self.next_sample, sample]]
        first_cleared_sample = max(self.next_sample, sample - len(self._ring_buffer))
        self._ring_buffer[self._get_buffer_rows(first_cleared_sample, sample)] = np.nan
        self._filter.restart_channels()
        self._trigger_detector.restart_detection(sample)
        self.next_sample = sample

    def _add_trigger_events(self, trigger_values: np.ndarray, first_sample: int) -> None:
        for event in self._trigger_detector.detect_events(trigger_values, first_sample):
            code = str(event.code)
            if code not in self._labels_by_code:
                # Response buttons share the channel, and a button that is still pressed must not hide a stimulus.
                code = str(event.code - event.held_bits)
            self._add_event(event.sample, code, event.confirmed_sample)

    def _add_event(self, sample: int, code: str, confirmed_sample: int) -> None:
        label = self._labels_by_code.get(code)
        if label is None:
            self.unreported_event_count += 1
            if code in self.other_event_counts or len(self.other_event_counts) < _MAX_OTHER_EVENT_CODES:
                self.other_event_counts[code] = self.other_event_counts.get(code, 0) + 1
            return
        onset = sample + self._onset_delay
        if any(onset == other_onset for other_onset, _ in self.onsets):
            return
        if self._baseline_label is not None and label != NO_LABEL:
            self._add_baseline_trial(onset, self._baseline_label, confirmed_sample)
        self._add_trial(onset, code, label, confirmed_sample)

    def _add_baseline_trial(self, stimulus_onset: int, label: int, confirmed_sample: int) -> None:
        """Use the first shift at which the window is within the recording and overlaps no other trial."""
        for shift in self._baseline_shifts:
            onset = stimulus_onset - shift
            has_overlap = any(abs(onset - other_onset) < self._window_length - 1 for other_onset, _ in self.onsets)
            if not has_overlap and onset + self._first_offset >= (self.first_sample or 0):
                self._add_trial(onset, BASELINE_EVENT, label, confirmed_sample)
                return

    def _add_trial(self, onset: int, event: str, label: int, confirmed_sample: int) -> None:
        self.onsets = [*self.onsets[-_MAX_HISTORY_LENGTH + 1 :], [onset, label]]
        due_sample = max(confirmed_sample, onset + self._last_offset)
        self.pending_trials.append(Trial(onset, event, label, due_sample))

    def _add_sliding_windows(self, start: int, stop: int) -> None:
        for window_start in range(_round_up(start, self._sliding_step), stop, self._sliding_step):
            onset = window_start - self._first_offset
            self.pending_trials.append(Trial(onset, SLIDING_EVENT, NO_LABEL, due_sample=onset + self._last_offset))

    def _collect_complete_trials(self, oldest_sample: int) -> list[Trial]:
        """Copy new samples, from `oldest_sample` on, into the pending trials. Remove and return the complete ones."""
        next_sample = self.next_sample
        for trial in self.pending_trials:
            is_filled = trial.filled_count >= len(self._offsets)
            if not is_filled and trial.onset + self._offsets[trial.filled_count] < next_sample:
                self._fill_trial(trial, oldest_sample)
        complete_trials = [trial for trial in self.pending_trials if trial.due_sample < next_sample]
        if complete_trials:
            self.pending_trials = [trial for trial in self.pending_trials if trial.due_sample >= next_sample]
        return self._finalize_trials(complete_trials)

    def _fill_trial(self, trial: Trial, oldest_sample: int) -> None:
        sample_numbers = trial.onset + self._offsets
        start_row, stop_row = sample_numbers.searchsorted((oldest_sample, self.next_sample))
        if start_row > trial.filled_count:
            trial.flag = "late"
        start_row = max(start_row, trial.filled_count)
        buffer_rows = sample_numbers[start_row:stop_row] % len(self._ring_buffer)
        self.get_trial_data(trial)[start_row:stop_row] = self._ring_buffer[buffer_rows]
        trial.filled_count = int(stop_row)

    def _finalize_trials(self, trials: list[Trial]) -> list[Trial]:
        """Flag the trials that have missing samples, and sort them into an order that is independent of blocks."""
        for trial in trials:
            window_start = trial.onset + self._first_offset
            window_end = trial.onset + self._last_offset
            transient_length = FILTER_TRANSIENT_S * self._sfreq
            if any(start <= window_end and window_start < stop + transient_length for start, stop in self.gaps):
                trial.flag = "gap"
            elif window_start < (self.first_sample or 0) or window_end >= self.next_sample:
                trial.flag = "incomplete"
            elif any(start <= window_end and window_start < stop for start, stop in self._bad_spans):
                trial.flag = "annotated"
        return sorted(trials, key=lambda trial: (trial.due_sample, trial.onset, trial.event))


def _round_up(value: int, step: int) -> int:
    """Return the smallest multiple of `step` that is at least `value`."""
    return value + -value % step
