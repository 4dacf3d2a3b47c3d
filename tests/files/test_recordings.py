import pytest

from somstream.core.errors import ConfigError, InputError
from somstream.files.recordings import open_recording
from tests.meg.pipeline_harness import (
    simulate_samples,
    write_csv,
)


@pytest.fixture
def annotated_table(tmp_path):
    """300 samples of one channel and a text column, after a row of dashes."""
    cues_by_row = {20: "face", 21: "face", 60: "house"}
    rows = [f"{row / 256:.3f},{row % 7},{cues_by_row.get(row, '')}" for row in range(300)]
    path = tmp_path / "a.csv"
    path.write_text("\n".join(["time,Cz,cue", ",-,-", *rows]))
    return path


def test_text_column_becomes_annotations(annotated_table):
    recording = open_recording(annotated_table)
    assert recording.channels == ["Cz"]
    assert recording.annotations == [(20, "face", 0), (60, "house", 0)]


def test_leading_row_without_numbers_is_skipped(annotated_table):
    recording = open_recording(annotated_table)
    assert recording.sample_count == 300
    assert recording.sfreq == 256


@pytest.mark.parametrize("filename", ["a.fif", "a.edf", "a.bdf", "a.vhdr", "a.set", "a.xyz", "a.csv"])
@pytest.mark.parametrize("content", [b"", b"not a recording\n" * 50], ids=["empty", "text"])
def test_invalid_file_error_names_file(filename, content, tmp_path):
    (tmp_path / filename).write_bytes(content)
    with pytest.raises((InputError, ConfigError), match=filename):
        open_recording(tmp_path / filename)


def test_directory_without_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"is a directory.*\*\.csv"):
        open_recording(tmp_path)


def test_table_without_times_requires_sfreq_hz(tmp_path):
    path = write_csv(tmp_path / "a.csv", simulate_samples(3))
    with pytest.raises(ConfigError, match="Set sfreq_hz"):
        open_recording(path)
