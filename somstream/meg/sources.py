"""Message encoders for files and bridges. Each source is validated against the config before anything is sent."""

import math
import zlib
from datetime import UTC, datetime
from typing import Any

import numpy as np

from somstream.core.errors import ConfigError, format_suggestions
from somstream.core.pipeline import RejectedInput
from somstream.files.recordings import RecordingFile
from somstream.files.tables.cell_parsing import unify_spellings
from somstream.meg.channels import find_trigger_index, pick_channels
from somstream.meg.config import MegConfig, normalize_event_code
from somstream.meg.filters import validate_band
from somstream.meg.messages import MessageEncoder, RecordingInfo, create_info

# Two files are compared by the checksums of this many evenly spaced excerpts.
_EXCERPT_COUNT = 8
_EXCERPT_SAMPLES = 1000


def create_live_encoder(
    stream_name: str, config: MegConfig, source_name: str, start_s: float, **info_fields: Any
) -> MessageEncoder:
    """Return the encoder of a bridge's recording, which is named after `source_name` and its start time."""
    start_time = datetime.fromtimestamp(max(start_s, 0), UTC)
    recording_name = f"{source_name[:200]} {start_time:%Y-%m-%d %H:%M:%S}"
    info = create_info(source_name, recording=recording_name, start=start_s, **info_fields)
    return _create_validated_encoder(stream_name, config, info, time_offset_s=0.0)


def list_annotation_codes(config: MegConfig, recording: RecordingFile) -> list[str]:
    """Return the event code of each annotation, in the letter case that `config` has it."""
    return unify_spellings([normalize_event_code(text) for _, text, _ in recording.annotations], config.labels_by_code)


def create_file_encoder(
    stream_name: str, config: MegConfig, recording: RecordingFile, time_offset_s: float
) -> MessageEncoder:
    try:
        encoder = _create_validated_encoder(stream_name, config, build_file_info(recording), time_offset_s)
    except ConfigError as error:
        raise ConfigError(f"{recording.path}: {error}") from error
    annotation_codes = set(list_annotation_codes(config, recording))
    if not (config.trigger or config.sliding_s or annotation_codes & set(config.labels_by_code)):
        expected_code = next(iter(config.labels_by_code), "")
        suggestions = format_suggestions(expected_code, sorted(annotation_codes))
        raise ConfigError(
            f'{recording.path}: classes: no annotation "{expected_code}".{suggestions} '
            "If the events are in a channel, set trigger to its name; `somstream init meg --from FILE` finds it. "
            "If they are in another file, pass --events FILE."
        )
    return encoder


def build_file_info(recording: RecordingFile) -> RecordingInfo:
    """Describe a file. The `id` distinguishes undated recordings with one name, such as each subject's run1.csv."""
    return create_info(
        str(recording.path),
        recording=recording.name,
        start=recording.start_s,
        id=f"{_compute_excerpt_checksum(recording, 0):08x}",
        sfreq=recording.sfreq,
        channels=recording.channels,
        types=recording.channel_types,
        units=recording.units,
        positions=recording.positions,
        bad=recording.bad_channels,
        projectors=recording.projectors,
    )


def deduplicate_recordings(recordings: list[RecordingFile]) -> tuple[list[RecordingFile], list[RejectedInput]]:
    """Return the distinct recordings, without continuation files, and a rejection for each copy under another name.

    A model that is tested on trials that it has already learned finds a response even in pure noise.
    """
    continuation_paths = {path for recording in recordings for path in recording.continuation_paths}
    originals_by_fingerprint: dict[tuple, RecordingFile] = {}
    rejected_copies = []
    for recording in recordings:
        if recording.path.resolve() in continuation_paths:
            continue
        original = originals_by_fingerprint.setdefault(_compute_fingerprint(recording), recording)
        if not original.path.samefile(recording.path):
            reason = f"the file is a copy of {original.path}, which is used instead"
            rejected_copies.append(RejectedInput(str(recording.path), reason, b""))
    return list(originals_by_fingerprint.values()), rejected_copies


def _compute_fingerprint(recording: RecordingFile) -> tuple:
    excerpt_starts = range(0, recording.sample_count, math.ceil(recording.sample_count / _EXCERPT_COUNT))
    checksums = [_compute_excerpt_checksum(recording, start) for start in excerpt_starts]
    return recording.start_s, recording.sample_count, *recording.channels, *checksums


def _compute_excerpt_checksum(recording: RecordingFile, start: int) -> int:
    samples = recording.read_samples(start, min(recording.sample_count, start + _EXCERPT_SAMPLES))
    return zlib.crc32(np.asarray(samples, "<f4").tobytes())


def _create_validated_encoder(
    stream_name: str, config: MegConfig, info: RecordingInfo, time_offset_s: float
) -> MessageEncoder:
    # Each of these raises `ConfigError` if the recording does not match the config.
    trigger_index = find_trigger_index(config, info)
    pick_channels(config, info)
    validate_band(info.sfreq, config.band_hz)
    trigger = None if trigger_index is None else (trigger_index, config.trigger_mask)
    return MessageEncoder(stream_name, info, time_offset_s, trigger)
