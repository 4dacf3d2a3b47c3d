"""The active recording, and the sample offsets of earlier recordings, which deduplicate redelivered input."""

import math
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from somstream.core.checkpoint import RESIZABLE, Checkpointable, Stored
from somstream.core.errors import ConfigError, InputError
from somstream.meg.channel_monitor import SEGMENT_DURATION_S, ChannelMonitor
from somstream.meg.channels import (
    find_trigger_index,
    infer_channel_types,
    is_channel_selected,
    match_channel_names,
    pick_channels,
)
from somstream.meg.config import NO_LABEL, MegConfig
from somstream.meg.epochs import EpochExtractor, Trial, compute_decimation
from somstream.meg.messages import RecordingInfo
from somstream.meg.projection import apply_projection

MAX_TRACKED_RECORDINGS = 1000
# A block that skips more than this must be confirmed by a second block, within the confirmation window.
MAX_UNCONFIRMED_JUMP_S = 10
_CONFIRMATION_WINDOW_FACTOR = 100
_MIN_EVENTS_FOR_WARNING = 10


class _OffsetEntry(TypedDict):
    """The field names are stored keys. `start` is in Unix seconds."""

    name: str
    start: float
    next_sample: int


class RecordingOffsets(Checkpointable):
    """The next expected sample of each recording, so that input that is sent twice is learned once."""

    STATE = {"entries": "_entries", "undated_end_s": "_undated_end_s"}

    def __init__(self) -> None:
        self._entries: dict[str, _OffsetEntry] = {}
        # Recordings without a start time are placed one after another, from 1970.
        self._undated_end_s = 0

    def get_next_sample(self, info: RecordingInfo) -> int:
        entry = self._entries.get(_build_recording_key(info))
        return entry["next_sample"] if entry else 0

    def set_next_sample(self, info: RecordingInfo, next_sample: int) -> None:
        entry = self._entries[_build_recording_key(info)]
        entry["next_sample"] = next_sample
        if info.start is None:
            self._undated_end_s = max(self._undated_end_s, math.ceil(entry["start"] + next_sample / info.sfreq))

    def register_recording(self, info: RecordingInfo) -> tuple[str, float]:
        """Return the name and start time for the results. The name gets a number if another recording has both."""
        key = _build_recording_key(info)
        if key not in self._entries:
            key_prefix = key.removesuffix(repr(info.id))
            same_name_count = sum(other_key.startswith(key_prefix) for other_key in self._entries)
            self._entries[key] = {
                "name": f"{info.recording} ({same_name_count + 1})" if same_name_count else info.recording,
                "start": self._undated_end_s if info.start is None else info.start,
                "next_sample": 0,
            }
            if len(self._entries) > MAX_TRACKED_RECORDINGS:
                oldest_key = next(iter(self._entries))
                del self._entries[oldest_key]
        entry = self._entries[key]
        return entry["name"], entry["start"]


def _build_recording_key(info: RecordingInfo) -> str:
    return f"{info.recording!r} {info.start!r} {info.id!r}"


class ActiveRecording(Checkpointable):
    """The recording that is being received.

    Its trials have the columns `model_channels`.
    """

    STATE = {
        "epoch_extractor": "epoch_extractor",
        "channel_monitor": "_channel_monitor",
        "segment": Stored("_segment", RESIZABLE),
        "unconfirmed_jump_sample": "_unconfirmed_jump_sample",
    }

    def __init__(
        self,
        config: MegConfig,
        info: RecordingInfo,
        recording_offsets: RecordingOffsets,
        model_channels: list[str],
        times_s: np.ndarray,
    ) -> None:
        self._config = config
        self.info = info
        self.name, self.start_s = recording_offsets.register_recording(info)

        indices_by_name = {info.channels[index]: index for index in pick_channels(config, info)}
        channel_names = match_channel_names(indices_by_name, model_channels)
        # A missing channel reads column 0, and is then masked as bad.
        self.picks = [indices_by_name.get(name, 0) for name in channel_names]
        self.channel_names = channel_names
        self.is_missing = np.array([name not in indices_by_name for name in channel_names])
        self._is_declared_bad = np.array(
            [name in info.bad or is_channel_selected(name, config.bad) for name in channel_names]
        )
        self._is_marked_by_operator = np.zeros(len(channel_names), bool)
        channel_types = infer_channel_types(info)
        self.channel_types = [channel_types[pick] for pick in self.picks]
        self._channel_monitor = ChannelMonitor(self.channel_types)
        # The monitor's segments start at multiples of their length, and are decimated like trials.
        self._segment_step = compute_decimation(config, info.sfreq)
        self._segment_length = self._segment_step * math.ceil(SEGMENT_DURATION_S * info.sfreq / self._segment_step)
        self._segment = np.zeros((0, len(channel_names)), np.float32)
        self.sensor_positions = _select_sensor_positions(info, [indices_by_name.get(name) for name in channel_names])

        self._trigger_error_message = ""
        try:
            trigger_index = find_trigger_index(config, info)
        except ConfigError as error:
            trigger_index = None
            self._trigger_error_message = str(error)
        self.epoch_extractor = EpochExtractor(config, info.sfreq, times_s, self.picks, trigger_index)
        self._unconfirmed_jump_sample = -math.inf

    @property
    def is_marked(self) -> np.ndarray:
        """The channels that the recording, the config or an operator marks as bad."""
        return self._is_declared_bad & ~self._channel_monitor.is_restored | self._is_marked_by_operator

    @property
    def is_left_out(self) -> np.ndarray:
        return self.is_missing | self.is_marked | self._channel_monitor.is_noisy

    def add_samples(self, first_sample: int, samples: np.ndarray, projection_vectors: np.ndarray) -> Iterator[Trial]:
        """Yield the trials that `samples` complete, each before the monitor sees any later segment."""
        extractor = self.epoch_extractor
        if first_sample > extractor.next_sample:
            self._segment = self._segment[:0]
        while True:
            part = samples[: self._segment_length - first_sample % self._segment_length]
            yield from extractor.add_samples(first_sample, part)
            self._extend_segment(len(part), projection_vectors)
            first_sample += len(part)
            samples = samples[len(part) :]
            if not len(samples):
                return

    def _extend_segment(self, new_sample_count: int, projection_vectors: np.ndarray) -> None:
        """Append the newest filtered samples, and pass the segment to the monitor if they complete it without a gap."""
        _, new_rows = self.epoch_extractor.get_recent_samples(new_sample_count, self._segment_step)
        self._segment = np.concatenate([self._segment, new_rows])
        if self.epoch_extractor.next_sample % self._segment_length:
            return
        if len(self._segment) * self._segment_step == self._segment_length:
            segment = np.where(self.is_missing | self.is_marked, np.float32(np.nan), self._segment)
            self._channel_monitor.add_segment(apply_projection(segment, projection_vectors))
            self._channel_monitor.is_flat &= ~self.is_marked
        self._segment = self._segment[:0]

    def set_marked_channels(self, marked_channels: list[str]) -> None:
        """Set the channels that an operator has marked as bad."""
        marked_names = match_channel_names(self.channel_names, marked_channels)
        self._is_marked_by_operator = np.array([name in marked_names for name in self.channel_names])

    def restore_channel(self, channel_index: int) -> None:
        """Use a channel although it is noisy, or the recording or the config marks it as bad."""
        if self._is_declared_bad[channel_index] or self._channel_monitor.is_noisy[channel_index]:
            self._channel_monitor.restore_channel(channel_index)

    def mask_bad_channels(self, trial: Trial) -> np.ndarray:
        """Return the trial's data with NaN in marked, missing and noisy channels."""
        return np.where(self.is_left_out, np.float32(np.nan), self.epoch_extractor.get_trial_data(trial))

    def get_bad_channels(self) -> dict[str, str]:
        """Return the cause for each of the model's channels that is left out, by name."""
        monitor = self._channel_monitor
        masks = [self.is_missing, self.is_marked, monitor.is_flat, monitor.is_noisy]
        causes = np.select(masks, ["missing", "marked", "flat", "noisy"], "")
        return {name: cause for name, cause in zip(self.channel_names, causes.tolist(), strict=True) if cause}

    def list_mapped_types(self) -> list[str]:
        """Return the types of the channels that have one of `sensor_positions`."""
        if self.sensor_positions is None:
            return []
        return sorted({self.channel_types[index] for index in np.flatnonzero(np.isfinite(self.sensor_positions[:, 0]))})

    def get_warnings(self) -> list[str]:
        """Return the reasons, for the status, why the config does not suit this recording."""
        warnings = [self._trigger_error_message] if self._trigger_error_message else []
        extractor = self.epoch_extractor
        if sum(extractor.other_event_counts.values()) >= _MIN_EVENTS_FOR_WARNING and not extractor.onsets:
            received_codes = ", ".join(extractor.other_event_counts)
            warnings.append(
                f"classes: no event has matched; the received codes are {received_codes}. "
                "Check classes and trigger_mask."
            )
        baseline_label = self._config.baseline_label
        labels = [label for _, label in extractor.onsets[-_MIN_EVENTS_FOR_WARNING:] if label != NO_LABEL]
        if baseline_label is not None and len(labels) == _MIN_EVENTS_FOR_WARNING and baseline_label not in labels:
            warnings.append("classes: no baseline fits between the stimuli. Shorten window_s, or set baseline_s.")
        return warnings

    def validate_has_trials(self) -> None:
        """Raise `InputError` if the ended recording had no trial, because the next recording replaces the status."""
        extractor = self.epoch_extractor
        if extractor.onsets or self._config.sliding_s or self._trigger_error_message:
            return
        received_codes = ", ".join(extractor.other_event_counts) or "none"
        raise InputError(
            f"{self.name} produced no trial. Received event codes: {received_codes}. "
            "Check classes, trigger and trigger_mask."
        )

    def validate_sample_jump(self, first_sample: int) -> None:
        """Raise `InputError` for a block that is far ahead, unless it confirms the previous such block.

        If one corrupt sample number were accepted, all later blocks would be discarded as duplicates.
        """
        extractor = self.epoch_extractor
        max_jump = MAX_UNCONFIRMED_JUMP_S * self.info.sfreq
        if extractor.first_sample is not None and first_sample > extractor.next_sample + max_jump:
            previous_jump_sample = self._unconfirmed_jump_sample
            self._unconfirmed_jump_sample = first_sample
            if not previous_jump_sample < first_sample <= previous_jump_sample + _CONFIRMATION_WINDOW_FACTOR * max_jump:
                raise InputError(
                    f"the block at sample {first_sample} is far ahead of the expected sample {extractor.next_sample}. "
                    "If the next block follows this one, the stream resumes from there."
                )
        self._unconfirmed_jump_sample = -math.inf


def _select_sensor_positions(info: RecordingInfo, picks: list[int | None]) -> np.ndarray | None:
    """Return positions of shape (len(picks), 2), NaN for omitted sensors, or None if no sensor has a position.

    If there are magnetometers, the rest are omitted: a field and its gradients do not form one topographic map.
    """
    channel_types = infer_channel_types(info)
    positions = info.positions or [None] * len(info.channels)
    located_picks = {pick for pick in picks if pick is not None and positions[pick]}
    magnetometer_picks = {pick for pick in located_picks if channel_types[pick] == "mag"}
    selected_picks = magnetometer_picks or located_picks
    if not selected_picks:
        return None
    return np.array([positions[pick] if pick in selected_picks else (np.nan, np.nan) for pick in picks], np.float32)
