"""The pipeline of a MEG stream: messages in, and one row of results for each trial out.

An `info` message only describes a recording. The recording starts with its first new block or marker, so a retained
`info`, a redelivered block or a recording that is published twice has no effect.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState, Codec, Stored, get_format_version, migrate_state
from somstream.core.commands import Command
from somstream.core.errors import InputError, SomstreamError, format_suggestions
from somstream.core.pipeline import HistoryReader, MessageBatch, PipelineOutput, RejectedInput, View
from somstream.core.table import TIME_DTYPE, Table
from somstream.core.time_units import MICROSECONDS_PER_SECOND
from somstream.meg.channels import find_trigger_index, match_channel_names, pick_channels
from somstream.meg.classification.classifier import Prediction, TrialClassifier
from somstream.meg.classification.model_manager import ModelManager
from somstream.meg.config import SLIDING_EVENT, MegConfig, normalize_event_code
from somstream.meg.epochs import Trial, compute_trial_times
from somstream.meg.filters import validate_band
from somstream.meg.messages import (
    RecordingInfo,
    compute_tag,
    get_block_samples,
    get_marker_sample,
    parse_block,
    parse_info,
    parse_marker,
)
from somstream.meg.migrations import MIGRATIONS
from somstream.meg.projection import apply_projection, build_projection_vectors
from somstream.meg.recording import ActiveRecording, RecordingOffsets
from somstream.meg.views import build_model_views, build_signal_view

_MAX_CACHED_INFOS = 4
_SIGNAL_VIEW_RATE_HZ = 10


class _InfoMessage(NamedTuple):
    payload: bytes
    info: RecordingInfo


class _ResultRow(NamedTuple):
    time_us: int
    recording_name: str
    onset_s: float
    event: str
    label: int
    prediction: Prediction


def _encode_info_messages(messages_by_tag: dict[int, _InfoMessage]) -> list[bytes]:
    return [message.payload for message in messages_by_tag.values()]


def _decode_info_messages(payloads: list[bytes], _current_value: object) -> dict[int, _InfoMessage]:
    return {compute_tag(payload): _InfoMessage(payload, parse_info(payload)) for payload in payloads}


class MegPipeline(Checkpointable):
    """Implements `core.pipeline.Pipeline`: blocks and markers become trials, and each trial becomes a prediction."""

    # `get_state` adds the model and the recording, which are loaded only if the current config permits.
    STATE = {
        "recording_offsets": "_recording_offsets",
        "info_payloads": Stored("_info_messages_by_tag", Codec(_encode_info_messages, _decode_info_messages)),
        "active_info_payload": "_active_info_payload",
        "error_message": "_error_message",
        "rejected_tag": "_rejected_tag",
        "marked_channels": "_marked_channels",
    }

    def __init__(self, config: MegConfig, model_manager: ModelManager | None = None) -> None:
        self._config = config
        self._class_names = list(config.classes)
        self.model_manager = model_manager or ModelManager(config)
        self._recording_offsets = RecordingOffsets()
        # In order of last receipt.
        self._info_messages_by_tag: dict[int, _InfoMessage] = {}
        self.recording: ActiveRecording | None = None
        self._active_info_payload = b""
        # Why the latest recording was rejected, and that recording's tag.
        self._error_message = ""
        self._rejected_tag: int | None = None
        # The channels that an operator has marked as bad. They stay marked in later recordings.
        self._marked_channels: list[str] = []
        # The output of the current batch.
        self._result_rows: list[_ResultRow] = []
        self._counters: Counter[str] = Counter()
        # Most batches complete no trial, so their table is built once.
        self._empty_results = _build_results_table([], self._class_names)
        self._view_revisions: dict[str, object] = {}

    def process_messages(self, messages: MessageBatch, history: HistoryReader) -> PipelineOutput:
        output = PipelineOutput()
        self._counters = output.counts
        if self.model_manager.classifier:
            self.model_manager.classifier.apply_pending_update()
        for topic, payload in zip(messages.topics, messages.payloads, strict=True):
            last_level = topic.rpartition("/")[2]
            try:
                if last_level == "info":
                    self._process_info(payload)
                elif last_level == "markers":
                    self._process_marker(payload)
                else:
                    self._process_block(payload)
            except SomstreamError as error:
                output.rejected.append(RejectedInput(topic, str(error), payload))
        rows = self._result_rows
        self._result_rows = []
        output.tables["results"] = _build_results_table(rows, self._class_names) if rows else self._empty_results
        return output

    def get_time_to_next_result_s(self) -> float:
        """Return the duration of signal that the next pending trial still needs, or infinity."""
        if not self.recording or not self.recording.epoch_extractor.pending_trials:
            return math.inf
        extractor = self.recording.epoch_extractor
        due_sample = min(trial.due_sample for trial in extractor.pending_trials)
        return (due_sample + 1 - extractor.next_sample) / self.recording.info.sfreq

    def handle_tick(self, now: float, *, is_starting: bool = False) -> PipelineOutput:
        return PipelineOutput()

    def execute_command(self, command: Command, now: float) -> tuple[str, PipelineOutput]:
        if command.action == "freeze":
            return self.model_manager.freeze_learning(), PipelineOutput()
        if command.action == "resume":
            return self.model_manager.resume_learning(), PipelineOutput()
        if command.action in ("mark", "restore"):
            return self._set_channel_mark(command.channel or "", is_marked=command.action == "mark"), PipelineOutput()
        raise InputError(
            f"a MEG stream has no {command.action} command; it supports freeze, resume, mark and restore. Its labels "
            "come from its events. To return to an earlier model, set model.file to an exported model."
        )

    def _set_channel_mark(self, channel: str, *, is_marked: bool) -> str:
        """Mark or restore `channel`, and return the reply to the command."""
        recording = self.recording
        if recording is None:
            raise InputError("the stream has no recording yet, so it has no channels to mark or restore.")
        (name,) = match_channel_names(recording.channel_names, [channel])
        if name not in recording.channel_names:
            suggestions = format_suggestions(channel, recording.channel_names)
            raise InputError(f'the model has no channel "{channel}".{suggestions}')
        marked_channels = set(match_channel_names(recording.channel_names, self._marked_channels))
        self._marked_channels = sorted(marked_channels | {name} if is_marked else marked_channels - {name})
        recording.set_marked_channels(self._marked_channels)
        if not is_marked:
            recording.restore_channel(recording.channel_names.index(name))
        self._view_revisions.pop("signal", None)
        cause = recording.get_bad_channels().get(name)
        return f"{name} is left out: it is {cause}." if cause else f"{name} is in use."

    def get_changed_views(self, *, include_unchanged: bool = False) -> dict[str, View]:
        views: dict[str, View] = {}
        recording = self.recording
        manager = self.model_manager
        if recording and recording.epoch_extractor.first_sample is not None:
            frame_index = int(_SIGNAL_VIEW_RATE_HZ * recording.epoch_extractor.next_sample / recording.info.sfreq)
            has_changed = self._update_view_revision("signal", (recording.name, frame_index))
            if has_changed or include_unchanged:
                views["signal"] = build_signal_view(recording, manager)
        if manager.classifier:
            has_changed = self._update_view_revision("map", (manager.predicted_count, manager.is_frozen))
            if has_changed or include_unchanged:
                views |= build_model_views(manager, manager.classifier, recording)
        return views

    def create_view_renderer(self, *, include_unchanged: bool = False) -> None:
        return None

    def get_views_at(self, history: HistoryReader, time: np.datetime64) -> dict[str, View]:
        return {}

    def get_status(self) -> dict[str, Any]:
        status = self.model_manager.get_status()
        messages = [self._error_message, self.model_manager.warning_message]
        if recording := self.recording:
            status["recording"] = recording.name
            status["seconds"] = recording.epoch_extractor.next_sample / recording.info.sfreq
            status["other_events"] = dict(recording.epoch_extractor.other_event_counts)
            status["bad_channels"] = recording.get_bad_channels()
            messages += recording.get_warnings()
        status["problems"] = [message for message in dict.fromkeys(messages) if message]
        return status

    def get_state(self) -> CheckpointState:
        return super().get_state() | {
            "version": get_format_version(MIGRATIONS),
            "signal_config": self._serialize_signal_config(),
            "model": self.model_manager.get_state(),
            "recording": self.recording.get_state() if self.recording else None,
        }

    def load_state(self, state: CheckpointState) -> None:
        state = migrate_state(state, MIGRATIONS)
        is_model_resumed = self.model_manager.should_load_state(state["model"])
        if is_model_resumed:
            self.model_manager.load_state(state["model"])
        super().load_state(state)

        self.recording = None
        classifier = self.model_manager.classifier
        if not is_model_resumed or state["signal_config"] != self._serialize_signal_config():
            # The next block reopens its recording under the new config. The offsets still deduplicate earlier blocks.
            self._active_info_payload = b""
            self._clear_rejection()
        elif state["recording"] and classifier:
            self.recording = self._create_recording(parse_info(self._active_info_payload), classifier)
            self.recording.load_state(state["recording"])

    def _serialize_signal_config(self) -> str:
        """Return the settings on which the state of the active recording depends."""
        model_keys = {"model", "paradigm", "frequencies_hz", "freeze_after", "artefact_ratio"}
        return self._config.model_dump_json(exclude={*model_keys, "sfreq_hz"})

    def _update_view_revision(self, view_name: str, revision: object) -> bool:
        """Store `revision`, and return whether it differs from the view's previous revision."""
        has_changed = self._view_revisions.get(view_name) != revision
        self._view_revisions[view_name] = revision
        return has_changed

    def _process_info(self, payload: bytes) -> None:
        tag = compute_tag(payload)
        cache = self._info_messages_by_tag
        if tag in cache:
            # Move it to the end: markers without a tag belong to the last entry.
            cache[tag] = cache.pop(tag)
        elif payload:  # An empty payload only clears the retained message.
            info = parse_info(payload)
            cache[tag] = _InfoMessage(payload, info)
            if len(cache) > _MAX_CACHED_INFOS:
                del cache[next(iter(cache))]
            # This raises if the trigger channel is missing, which reports the error once for the recording.
            find_trigger_index(self._config, info)

    def _process_block(self, payload: bytes) -> None:
        block = parse_block(payload)
        info_message = self._get_info_message(block.tag)
        if info_message is None:
            return
        info = info_message.info
        samples = get_block_samples(block, info)
        expected_sample = self._recording_offsets.get_next_sample(info)
        stop_sample = block.first_sample + len(samples)
        is_active = info_message.payload == self._active_info_payload
        is_end_of_recording = block.is_last and is_active and stop_sample == expected_sample
        if stop_sample <= expected_sample and not is_end_of_recording:
            self._count_stale_block(block.first_sample, stop_sample, is_active)
            return

        recording = self._activate_recording(block.tag, info_message)
        if recording is None:
            return
        recording.validate_sample_jump(block.first_sample)
        extractor = recording.epoch_extractor
        if extractor.first_sample is not None and block.first_sample > expected_sample:
            self._counters.update(gaps=1, lost_samples=block.first_sample - expected_sample)
        self._counters["blocks"] += 1
        first_new_sample = max(block.first_sample, expected_sample)
        new_samples = samples[first_new_sample - block.first_sample :]
        assert self.model_manager.classifier
        projection_vectors = self.model_manager.classifier.projection_vectors
        self._predict_trials(recording, recording.add_samples(first_new_sample, new_samples, projection_vectors))
        self._recording_offsets.set_next_sample(info, stop_sample)
        if block.is_last:
            self._predict_trials(recording, extractor.flush_trials())
            recording.validate_has_trials()

    def _count_stale_block(self, first_sample: int, stop_sample: int, is_active: bool) -> None:
        """Count a block with no new samples: as reordered if it overlaps a gap, otherwise as a duplicate."""
        gaps = self.recording.epoch_extractor.gaps if self.recording and is_active else []
        is_reordered = any(gap_start < stop_sample and first_sample < gap_stop for gap_start, gap_stop in gaps)
        has_samples = stop_sample > first_sample
        self._counters["reordered" if is_reordered else "repeats"] += has_samples

    def _process_marker(self, payload: bytes) -> None:
        marker = parse_marker(payload)
        if marker.tag is None and not self._info_messages_by_tag:
            raise InputError("a marker arrived before any info. Start the scanner's publisher first.")
        tag = next(reversed(self._info_messages_by_tag)) if marker.tag is None else marker.tag
        info_message = self._get_info_message(tag)
        if info_message is None:
            return
        sample = get_marker_sample(marker, info_message.info)
        is_active = info_message.payload == self._active_info_payload
        if not is_active and sample < self._recording_offsets.get_next_sample(info_message.info):
            self._counters["repeats"] += 1
        elif recording := self._activate_recording(tag, info_message):
            if marker.bad_length:
                recording.epoch_extractor.add_bad_span(sample, sample + marker.bad_length)
                return
            trials = recording.epoch_extractor.add_marker(sample, normalize_event_code(marker.code))
            self._counters["repeats"] += trials is None
            self._predict_trials(recording, trials or [])

    def _get_info_message(self, tag: int) -> _InfoMessage | None:
        """Return the `info` with this tag. If there is none, reject the recording."""
        info_message = self._info_messages_by_tag.get(tag)
        if info_message is None:
            self._reject_recording(tag, f"no info has the CRC-32 {tag}. Publish the recording's info first, retained.")
        return info_message

    def _reject_recording(self, tag: int, error_message: str) -> None:
        """Count an unusable message. Raise only for the first of a recording, which may send 100 blocks a second."""
        self._counters["unusable"] += 1
        self._error_message = error_message
        if tag != self._rejected_tag:
            self._rejected_tag = tag
            raise InputError(error_message)

    def _clear_rejection(self) -> None:
        self._error_message = ""
        self._rejected_tag = None

    def _activate_recording(self, tag: int, info_message: _InfoMessage) -> ActiveRecording | None:
        """Return the recording of `info_message`, ending the previous one if they differ, or None if it is rejected."""
        if info_message.payload == self._active_info_payload:
            self._error_message = ""
            return self.recording
        info = info_message.info
        try:
            validate_band(info.sfreq, self._config.band_hz)
            channels = [info.channels[index] for index in pick_channels(self._config, info)]
            self.model_manager.validate_channels(info, channels)
        except SomstreamError as error:
            self._reject_recording(tag, str(error))
            return None
        if self.recording:
            self._predict_trials(self.recording, self.recording.epoch_extractor.flush_trials())
        classifier = self.model_manager.select_classifier(info, channels, compute_trial_times(self._config, info.sfreq))
        if info.projectors:
            classifier.projection_vectors = build_projection_vectors(info, classifier.channels)
        classifier.scaler.start_recording()
        self.recording = self._create_recording(info, classifier)
        self._active_info_payload = info_message.payload
        self._clear_rejection()
        return self.recording

    def _create_recording(self, info: RecordingInfo, classifier: TrialClassifier) -> ActiveRecording:
        recording = ActiveRecording(
            self._config, info, self._recording_offsets, classifier.channels, classifier.times_s
        )
        recording.set_marked_channels(self._marked_channels)
        return recording

    def _predict_trials(self, recording: ActiveRecording, trials: Iterable[Trial]) -> None:
        extractor = recording.epoch_extractor
        classifier = self.model_manager.classifier
        assert classifier
        for trial in trials:
            data = apply_projection(recording.mask_bad_channels(trial), classifier.projection_vectors)
            classifier.scaler.declare_inactive_channels(recording.is_left_out)
            is_sliding = trial.event == SLIDING_EVENT
            onset_s = trial.onset / recording.info.sfreq
            time_us = round(recording.start_s * MICROSECONDS_PER_SECOND) + round(onset_s * MICROSECONDS_PER_SECOND)
            if is_sliding:
                # The time is the row's key, and must differ from that of an event's trial at the same sample.
                time_us += 1
            prediction, is_learned = self.model_manager.predict_trial(
                data, trial, time_us, update_scales=extractor.is_independent_trial(trial)
            )
            self._result_rows.append(_ResultRow(time_us, recording.name, onset_s, trial.event, trial.label, prediction))
            self._counters["windows" if is_sliding else "trials"] += 1
            self._counters["learned"] += is_learned
            self._counters["flagged"] += bool(prediction.flag)
        if extractor.unreported_event_count:
            self._counters["other_events"] += extractor.unreported_event_count
            extractor.unreported_event_count = 0


def _build_results_table(rows: list[_ResultRow], class_names: list[str]) -> Table:
    # `NO_LABEL` is -1, so it selects the final empty name.
    names_by_label = np.array([*class_names, ""], object)
    probabilities = np.reshape([row.prediction.probabilities for row in rows], (-1, len(class_names)))
    evidence = np.reshape([row.prediction.evidence for row in rows], probabilities.shape)
    return {
        "time": np.array([row.time_us for row in rows], np.int64).view(TIME_DTYPE),
        "recording": np.array([row.recording_name for row in rows], object),
        "onset_s": np.array([row.onset_s for row in rows]),
        "label": names_by_label[[row.label for row in rows]],
        "predicted": names_by_label[probabilities.argmax(axis=1)],
        **{f"p_{name}": probabilities[:, label].copy() for label, name in enumerate(class_names)},
        "neuron": np.array([row.prediction.neuron for row in rows], np.int32),
        "flag": np.array([row.prediction.flag for row in rows], object),
        "event": np.array([row.event for row in rows], object),
        "novelty": np.array([row.prediction.novelty for row in rows]),
        "warming_up": np.array([row.prediction.is_warming_up for row in rows], np.int8),
        **{f"evidence_{name}": evidence[:, label].copy() for label, name in enumerate(class_names)},
    }
