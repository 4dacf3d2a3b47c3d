"""Read the events of a recording from a separate file: an MNE event file, or a BIDS events.tsv."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from somstream.core.errors import InputError
from somstream.files.recordings import Annotation, RecordingFile, import_mne, translate_mne_errors
from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.reader import read_table

_MISSING_CODES = ("", "n/a")
_MAX_SECONDS = 1e9


def apply_event_file(recording: RecordingFile, path: Path) -> RecordingFile:
    """Return `recording` with the events of `path` in place of its own. Its bad spans are retained."""
    path.stat()
    events = _read_bids_events(path, recording) if path.suffix.lower() == ".tsv" else _read_mne_events(path, recording)
    if not events:
        raise InputError(f"{path}: the file has no events.")
    # BIDS permits events outside of the recording, so only a file that is mostly outside is an error.
    inside_events = [event for event in events if 0 <= event.sample < recording.sample_count]
    if len(inside_events) < len(events) / 2:
        raise InputError(
            f"{path}: {len(events) - len(inside_events)} of {len(events)} events are outside of {recording.path}, "
            f"which has {recording.sample_count} samples. Give the event file of that recording."
        )
    bad_spans = [annotation for annotation in recording.annotations if annotation.is_bad_span]
    return replace(recording, annotations=bad_spans + inside_events)


def _read_mne_events(path: Path, recording: RecordingFile) -> list[Annotation]:
    """MNE numbers events from the start of the acquisition, which may precede the file's first sample."""
    mne = import_mne(path)
    with translate_mne_errors(path, "Give an MNE event file (-eve.fif, .eve or .txt), or a BIDS events.tsv."):
        events = mne.read_events(path, verbose="error")
    return [Annotation(sample - recording.first_acquired_sample, str(code)) for sample, _, code in events.tolist()]


def _read_bids_events(path: Path, recording: RecordingFile) -> list[Annotation]:
    """Return an event for each row's `trial_type` and another for its `value`, so that classes can name either."""
    table = read_table(path, ["onset"])
    code_columns = list(filter(None, map(table.find_column, ("trial_type", "value"))))
    if not table.find_column("onset") or not code_columns:
        raise InputError(f"{path}: the columns are {table.column_names}; expected onset, and trial_type or value.")
    for location, reason, _ in table.rejected_rows[:1]:
        raise InputError(f"{location}: {reason.rstrip('.')}. Fix or remove this row.")
    onsets_s = _read_seconds(table, "onset")
    durations_s = (
        np.nan_to_num(_read_seconds(table, "duration")) if table.find_column("duration") else np.zeros(len(table))
    )
    return [
        Annotation(round(onset_s * recording.sfreq), code, max(0, round(duration_s * recording.sfreq)))
        for onset_s, duration_s, *codes in zip(
            onsets_s.tolist(), durations_s.tolist(), *map(table.get_names, code_columns), strict=True
        )
        for code in codes
        if not math.isnan(onset_s) and code.lower() not in _MISSING_CODES
    ]


def _read_seconds(table: TableChunk, column: str) -> np.ndarray:
    seconds = table.require_numbers(column)
    for row in np.flatnonzero(np.abs(seconds) > _MAX_SECONDS)[:1]:
        raise InputError(
            f"{table.format_location(row)}: {column} is {seconds[row]:g}, which is not a number of seconds."
        )
    return seconds
