"""Read MEG and EEG recordings: any format that MNE supports, in chunks, and tables with a column for each channel."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from somstream.core.errors import ConfigError, InputError, SomstreamError
from somstream.core.time_units import MICROSECONDS_PER_SECOND

if TYPE_CHECKING:
    from somstream.files.tables.chunk import TableChunk

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx"}
_TIME_COLUMN_PATTERN = re.compile(r"(lsl[ _]?)?(time|timestamps?|times|t|seconds)([ _(\[].*)?", re.IGNORECASE)
_INDEX_COLUMN_PATTERN = re.compile(r"samples?([ _]?(index|number))?|index|unnamed.*|column \d+|", re.IGNORECASE)
_MILLISECOND_COLUMN_PATTERN = re.compile(r"[ _(\[]ms\b")
_ELECTRODE_NAME_PATTERN = re.compile(r"[a-z]{1,3}(z|\d{1,2}h?)")
_STANDARD_RATES_HZ = (64, 100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 600, 625, 650, 1000, 1024, 1200, 2048)
_STANDARD_RATE_TOLERANCE = 0.002
UNITS_BY_TYPE = {"mag": "T", "ref_meg": "T", "grad": "T/m", "eeg": "V", "eog": "V", "ecg": "V", "emg": "V"}
# The start of the year 2000. A smaller timestamp is a relative time, not a date.
_MIN_UNIX_TIME_S = 946_684_800
_VALUES_PER_READ = 2**20
_STANDARD_HEAD_CENTER_M = (0, -0.017, 0)
_RECORDING_REMEDY = "Give a continuous recording, with its companion files in the same directory."


class Annotation(NamedTuple):
    """An event that starts at `sample` and lasts `length` samples."""

    sample: int
    text: str
    length: int = 0

    @property
    def is_bad_span(self) -> bool:
        """Whether the annotation marks samples as unusable, by MNE's convention."""
        return self.text.lower().startswith("bad")


@dataclass
class RecordingFile:
    """An open recording.

    Attributes
    ----------
    start_s : float or None
        The time of sample 0 in Unix seconds, if the file has a date.
    read_samples : callable
        `read_samples(start, stop)` returns an array of shape (stop - start, channel_count).
    projectors : list of dict
        The SSP vectors, each as weights by channel name.
    first_acquired_sample : int
        The number of sample 0, counted from the start of the acquisition: MNE's `first_samp`.
    continuation_paths : list of Path
        The later files of a split recording, which `read_samples` includes.
    """

    path: Path
    start_s: float | None
    sfreq: float
    channels: list[str]
    sample_count: int
    read_samples: Callable[[int, int], np.ndarray]
    annotations: list[Annotation] = field(default_factory=list)
    channel_types: list[str] | None = None
    units: list[str] | None = None
    positions: list[tuple[float, float] | None] | None = None
    bad_channels: list[str] = field(default_factory=list)
    projectors: list[dict[str, float]] = field(default_factory=list)
    first_acquired_sample: int = 0
    continuation_paths: list[Path] = field(default_factory=list)

    @property
    def name(self) -> str:
        return Path(self.path.name.removesuffix(".gz")).stem

    def iter_blocks(self, block_size: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the first sample's number and the samples, for each block of `block_size` samples."""
        read_size = block_size * max(1, _VALUES_PER_READ // len(self.channels) // block_size)
        for start in range(0, self.sample_count, read_size):
            samples = self.read_samples(start, min(start + read_size, self.sample_count))
            for offset in range(0, len(samples), block_size):
                yield start + offset, samples[offset : offset + block_size]


def open_recording(path: Path, sfreq_hz: float | None = None, trigger: str | None = None) -> RecordingFile:
    """Open a recording. For a table, `sfreq_hz` overrides the inferred rate, and `trigger` helps locate the header."""
    # Raise `OSError` for a missing file, before a reader can report it less clearly.
    path.stat()
    # CTF's .ds and EGI's .mff recordings are directories with a suffix.
    if path.is_dir() and not path.suffix:
        raise InputError(f"{path}: the path is a directory. Name the recordings in it, such as {path / '*.csv'}.")
    if path.suffix.lower() == ".mat":
        raise InputError(f"{path}: a MATLAB file does not describe its channels. Save it as FIF, EDF or CSV.")
    if re.search(r"[-_]epo\.fif(\.gz)?$", path.name):
        raise InputError(f"{path}: the file holds epochs, not a continuous signal. Use EpochClassifier in Python.")
    is_table = Path(path.name.lower().removesuffix(".gz")).suffix in TABLE_SUFFIXES
    recording = _open_table(path, sfreq_hz, trigger) if is_table else _open_with_mne(path)
    if not recording.sample_count:
        raise InputError(f"{path}: the file has no samples.")
    return recording


@contextmanager
def translate_mne_errors(path: Path, remedy: str = _RECORDING_REMEDY) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # MNE's readers raise many exception types for a corrupt file.
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(f"{path}: MNE cannot read the file: {reason}. {remedy}") from error


def import_mne(path: Path) -> Any:
    try:
        import mne
    except ImportError:
        raise SomstreamError(f"{path}: reading this format requires MNE. Run: pip install 'somstream[meg]'") from None
    return mne


def _open_with_mne(path: Path) -> RecordingFile:
    mne = import_mne(path)
    with translate_mne_errors(path):
        # By default MNE rejects unprocessed data recorded with internal active shielding, as live data always is.
        options = {"allow_maxshield": "yes"} if ".fif" in path.suffixes else {}
        raw = mne.io.read_raw(path, verbose="error", **options)

    def read_samples(start: int, stop: int) -> np.ndarray:
        with translate_mne_errors(path):
            return raw.get_data(start=start, stop=stop, verbose="error").T

    sfreq = raw.info["sfreq"]
    measurement_date = raw.info["meas_date"]
    channel_types = raw.get_channel_types()
    onsets = np.rint((raw.annotations.onset - raw.first_time) * sfreq).astype(int).tolist()
    lengths = np.rint(np.nan_to_num(raw.annotations.duration) * sfreq).astype(int).tolist()
    annotations = zip(onsets, raw.annotations.description, lengths, strict=True)
    return RecordingFile(
        path,
        start_s=measurement_date.timestamp() + raw.first_time if measurement_date else None,
        sfreq=sfreq,
        channels=raw.ch_names,
        sample_count=int(raw.n_times),
        read_samples=read_samples,
        annotations=[Annotation(onset, str(text)[:256], length) for onset, text, length in annotations if onset >= 0],
        channel_types=channel_types,
        units=[UNITS_BY_TYPE.get(channel_type, "") for channel_type in channel_types],
        positions=project_sensor_positions(_locate_sensors(raw.info["chs"])),
        bad_channels=list(raw.info["bads"]),
        projectors=[
            dict(zip(projector["data"]["col_names"], vector.tolist(), strict=True))
            for projector in raw.info["projs"]
            for vector in projector["data"]["data"]
        ],
        first_acquired_sample=int(raw.first_samp),
        continuation_paths=[Path(filename).resolve() for filename in raw.filenames[1:]],
    )


def _locate_sensors(channels: list[dict[str, Any]]) -> np.ndarray:
    """Return shape (channel_count, 3). If the file has no position, electrodes with 10-05 names get standard ones."""
    locations = np.nan_to_num([channel["loc"][:3] for channel in channels])
    if locations.any():
        return locations
    return _find_standard_locations([channel["ch_name"] for channel in channels])


def _find_standard_locations(channels: list[str]) -> np.ndarray:
    """Return shape (channel_count, 3), with zeros for a channel that is not an electrode of the 10-05 system."""
    names = [channel.lower().removeprefix("eeg").strip(" .") for channel in channels]
    # A few matches may be a coincidence: BioSemi names its electrodes A1 to H32.
    min_match_count = len(names) // 2 + 1
    # The pattern spares most tables the import of MNE.
    if sum(bool(_ELECTRODE_NAME_PATTERN.fullmatch(name)) for name in names) >= min_match_count and find_spec("mne"):
        standard_locations = _load_standard_locations()
        if sum(name in standard_locations for name in names) >= min_match_count:
            return np.array([standard_locations.get(name, np.zeros(3)) for name in names])
    return np.zeros((len(names), 3))


@cache
def _load_standard_locations() -> dict[str, np.ndarray]:
    import mne

    # Newer versions of MNE have renamed this montage.
    montage_name = "colin27_1005" if "colin27_1005" in mne.channels.get_builtin_montages() else "standard_1005"
    locations = mne.channels.make_standard_montage(montage_name).get_positions()["ch_pos"]
    return {name.lower(): location - _STANDARD_HEAD_CENTER_M for name, location in locations.items()}


def project_sensor_positions(locations: np.ndarray) -> list[tuple[float, float] | None]:
    """Return an azimuthal equidistant projection, nose up, with the head's equator at a radius of 1."""
    x, y, z = locations.T
    axis_distances = np.hypot(x, y)
    scales = np.arctan2(axis_distances, z) / (np.pi / 2) / np.maximum(axis_distances, 1e-12)
    positions = np.c_[x * scales, y * scales].round(3).tolist()
    has_position = axis_distances + abs(z) > 0
    return [(right, front) if has_position[index] else None for index, (right, front) in enumerate(positions)]


def _open_table(path: Path, sfreq_hz: float | None, trigger: str | None) -> RecordingFile:
    from somstream.files.tables.reader import read_table

    table = read_table(path, expected=[trigger] if trigger else [])
    if table.rejected_rows:
        location, reason, _ = table.rejected_rows[0]
        raise InputError(f"{location}: {reason.rstrip('.')}. Every row is a sample, so fix or remove this row.")
    time_column = next((name for name in table.column_names if _TIME_COLUMN_PATTERN.fullmatch(name)), None)
    columns = [name for name in table.column_names if name != time_column and not _INDEX_COLUMN_PATTERN.fullmatch(name)]
    text_columns = [name for name in columns if not table.is_numeric(name) and table.parse_numbers(name).errors]
    channels = [name for name in columns if name not in text_columns]
    samples = np.array([table.require_numbers(name) for name in channels]).reshape(len(channels), len(table)).T

    has_values = np.isfinite(samples).any(axis=1)
    if not channels and all(map(_INDEX_COLUMN_PATTERN.fullmatch, table.column_names)):
        raise InputError(f"{path}: the columns have no names. Add a header row that names the time and each channel.")
    if has_values.sum() < 2:
        raise InputError(f"{path}: the file has no samples. Give a column for each channel and a row for each sample.")
    annotations = [annotation for name in text_columns for annotation in _extract_annotations(table.get_cells(name))]
    # A row without values is a lost sample, unless it precedes all values or holds a marker for the next sample.
    is_sample = np.maximum.accumulate(has_values)
    for name in text_columns:
        is_sample &= has_values | np.array([not cell.strip() for cell in table.get_cells(name)])
    sample_numbers = (is_sample.cumsum() - is_sample).tolist()
    annotations = [Annotation(sample_numbers[annotation.sample], annotation.text) for annotation in annotations]
    samples = samples[is_sample]
    times_s = _read_times_s(table, time_column)[is_sample] if time_column else None
    return RecordingFile(
        path,
        start_s=float(times_s[0]) if times_s is not None and times_s[0] > _MIN_UNIX_TIME_S else None,
        sfreq=sfreq_hz or _infer_sampling_rate(path, times_s),
        channels=channels,
        sample_count=len(samples),
        read_samples=lambda start, stop: samples[start:stop],
        annotations=annotations,
        positions=project_sensor_positions(_find_standard_locations(channels)),
    )


def _extract_annotations(cells: list[str]) -> list[Annotation]:
    """Return an annotation for each non-blank cell of a text column that differs from the previous cell."""
    return [
        Annotation(row, cell)
        for row, (previous_cell, cell) in enumerate(pairwise(["", *map(str.strip, cells)]))
        if cell and cell.casefold() != previous_cell.casefold()
    ]


def _read_times_s(table: "TableChunk", time_column: str) -> np.ndarray:
    if not table.is_numeric(time_column):
        return table.require_times([time_column]).astype(np.int64) / MICROSECONDS_PER_SECOND
    times = table.require_numbers(time_column)
    is_milliseconds = times[-1] > 1000 * _MIN_UNIX_TIME_S or _MILLISECOND_COLUMN_PATTERN.search(time_column)
    return times / 1000 if is_milliseconds else times


def _infer_sampling_rate(path: Path, times_s: np.ndarray | None) -> float:
    """Timestamps jitter and jump backward, so they give only the rate. A sample's position is its row number."""
    rate_hz = np.nan if times_s is None else _estimate_rate(times_s)
    if not 10 <= rate_hz <= 100_000:
        raise ConfigError(f"{path}: no time column in seconds gives the sampling rate. Set sfreq_hz in the config.")
    nearest_rate_hz = min(_STANDARD_RATES_HZ, key=lambda standard_rate_hz: abs(standard_rate_hz - rate_hz))
    if abs(rate_hz / nearest_rate_hz - 1) < _STANDARD_RATE_TOLERANCE:
        return float(nearest_rate_hz)
    return float(round(rate_hz, 2))


def _estimate_rate(times_s: np.ndarray) -> float:
    """Average the spans that are near the median span, which excludes pauses and clock resets. NaN if there is none."""
    span_length = max(1, len(times_s) // 16)
    spans_s = times_s[span_length:] - times_s[:-span_length]
    spans_s = np.sort(spans_s[spans_s > 0])
    if not len(spans_s):
        return np.nan
    is_near_median = np.abs(spans_s / spans_s[len(spans_s) // 2] - 1) < 0.05
    return span_length / spans_s[is_near_median].mean()
