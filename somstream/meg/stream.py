"""The `StreamType` implementation for MEG. It does all of the stream's file I/O."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from somstream.core.errors import ConfigError, InputError
from somstream.core.pipeline import (
    HistoryReader,
    MessageBatch,
    OutgoingMessage,
    PipelineOutput,
    ProgressCallback,
    RejectedInput,
)
from somstream.files.events import apply_event_file
from somstream.files.recordings import RecordingFile, open_recording
from somstream.meg.classification.classifier import warm_up_classifier
from somstream.meg.classification.model_manager import ModelManager
from somstream.meg.config import MegConfig
from somstream.meg.filters import warm_up_filter
from somstream.meg.pipeline import MegPipeline
from somstream.meg.sources import create_file_encoder, deduplicate_recordings, list_annotation_codes

PACED_BLOCK_DURATION_S = 0.02
_UNPACED_VALUES_PER_BLOCK = 2**15


def open_pipeline(name: str, config: MegConfig) -> MegPipeline:
    """Return a new pipeline, with the model of `model.file` if that is set, and with its kernels loaded."""
    model_manager = ModelManager(config)
    if model_path := config.model.file:
        try:
            model_manager.load_model_file(model_path.read_bytes())
        except (InputError, ConfigError) as error:
            raise ConfigError(f"streams.{name}.model.file: {model_path}: {error}") from error
    warm_up_filter()
    warm_up_classifier(config)
    return MegPipeline(config, model_manager)


def read_messages(
    name: str,
    config: MegConfig,
    files: Sequence[Path],
    progress: ProgressCallback,
    *,
    paced: bool,
    event_paths: Sequence[Path] = (),
) -> Iterator[OutgoingMessage | RejectedInput]:
    """Yield the messages of `files` in order of their start times. All files are validated before the first message.

    `event_paths` is empty, or has the event file of each of `files`.
    """
    recordings = _open_recordings(config, files, event_paths)
    recordings, rejected_copies = deduplicate_recordings(recordings)
    recordings.sort(key=lambda recording: recording.start_s or 0)
    encoders = []
    time_offset_s = 0.0
    for recording in recordings:
        encoders.append(create_file_encoder(name, config, recording, time_offset_s))
        time_offset_s += recording.sample_count / recording.sfreq
    yield from rejected_copies

    total_sample_count = sum(recording.sample_count for recording in recordings)
    sent_sample_count = 0
    for recording, encoder in zip(recordings, encoders, strict=True):
        yield encoder.encode_info()
        pending_markers = deque(_list_markers(config, recording))
        if paced:
            block_size = round(PACED_BLOCK_DURATION_S * recording.sfreq)
        else:
            block_size = _UNPACED_VALUES_PER_BLOCK // len(recording.channels)
        for first_sample, samples in recording.iter_blocks(max(1, block_size)):
            stop_sample = first_sample + len(samples)
            while pending_markers and pending_markers[0][0] < stop_sample:
                yield encoder.encode_marker(*pending_markers.popleft())
            yield encoder.encode_block(first_sample, samples, is_last=stop_sample == recording.sample_count)
            progress((sent_sample_count + stop_sample) / total_sample_count)
        sent_sample_count += recording.sample_count


def replay_files(
    name: str,
    config: MegConfig,
    files: Sequence[Path],
    progress: ProgressCallback,
    pipeline: MegPipeline,
    history: HistoryReader,
    event_paths: Sequence[Path] = (),
) -> Iterator[PipelineOutput]:
    for message in read_messages(name, config, files, progress, paced=False, event_paths=event_paths):
        if isinstance(message, RejectedInput):
            yield PipelineOutput(rejected=[message])
        else:
            yield pipeline.process_messages(MessageBatch([message.topic], [message.payload], [0.0]), history)


def save_model(pipeline: MegPipeline, path: Path) -> None:
    path.write_bytes(pipeline.model_manager.encode_model_file())


def _open_recordings(config: MegConfig, files: Sequence[Path], event_paths: Sequence[Path]) -> list[RecordingFile]:
    if event_paths and len(event_paths) != len(files):
        raise ConfigError(
            f"--events: {len(event_paths)} event file(s) for {len(files)} recording(s). "
            "Repeat --events for each recording, in the same order."
        )
    if event_paths and config.trigger:
        raise ConfigError(f'--events: the config reads events from "{config.trigger}". Omit trigger, or --events.')
    recordings = [open_recording(path, config.sfreq_hz, config.trigger) for path in files]
    return list(map(apply_event_file, recordings, event_paths)) if event_paths else recordings


def _list_markers(config: MegConfig, recording: RecordingFile) -> list[tuple[int, str, int | None]]:
    """Return the arguments of `encode_marker` for each annotation that the stream needs, in order of their samples."""
    labels_by_code = config.labels_by_code
    markers: list[tuple[int, str, int | None]] = []
    pairs = zip(recording.annotations, list_annotation_codes(config, recording), strict=True)
    for annotation, code in sorted(pairs, key=lambda pair: pair[0].sample):
        if annotation.is_bad_span and code not in labels_by_code:
            markers.append((annotation.sample, annotation.text, max(annotation.length, 1)))
        elif not config.trigger:
            markers.append((annotation.sample, code, None))
    return markers
