"""What a recording's file declares beyond its samples: event files, bad spans, projectors and channel names."""

from itertools import cycle

import mne
import numpy as np
import pytest

from somstream.core.errors import ConfigError, InputError
from somstream.files.recordings import open_recording
from somstream.meg import stream
from somstream.meg.channels import infer_channel_types, pick_channels
from somstream.meg.messages import RecordingInfo
from somstream.meg.projection import apply_projection, build_projection_vectors
from somstream.meg.sources import build_file_info
from somstream.meg.topography import combine_planar_pairs
from tests.meg.pipeline_harness import (
    CHANNEL_COUNT,
    INFO,
    SFREQ,
    encode_recording,
    find_events,
    make_config,
    replay_files,
    run_pipeline,
    simulate_samples,
    write_fif,
)
from tests.support.requirements import DATA_DIRECTORY, require_real_data


def replay_with_events(config, recording_path, *event_paths):
    messages = stream.read_messages(
        "lab", config, [recording_path], lambda fraction_done: None, paced=False, event_paths=event_paths
    )
    return run_pipeline(list(messages), config)


@pytest.mark.parametrize("file_name", ["a-eve.fif", "a.eve", "a_events.tsv"])
def test_event_file_gives_the_results_of_the_trigger_channel(tmp_path, file_name):
    samples = simulate_samples()
    recording_path = write_fif(tmp_path / "a_raw.fif", samples, first_samp=700)
    event_path = tmp_path / file_name
    if file_name.endswith(".tsv"):
        spellings = cycle(["Cue {}", "CUE {} ", "cue {}"])
        rows = [f"{onset / SFREQ}\tn/a\t{next(spellings).format(code)}\t{code}" for onset, code in find_events(samples)]
        event_path.write_text("\n".join(["onset\tduration\ttrial_type\tvalue", *rows]))
        config = make_config(trigger=None, classes={"left": "cue 1", "right": 2})
    else:
        mne.write_events(event_path, np.array([[onset + 700, 0, code] for onset, code in find_events(samples)]))
        config = make_config(trigger=None)
    results = replay_with_events(config, recording_path, event_path).results
    expected = replay_files(make_config(), recording_path).results
    for name in ("onset_s", "label", "p_left"):
        np.testing.assert_array_equal(results[name], expected[name])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("onset\tvalue\n9000\t1\n", "1 of 1 events are outside"),
        ("onset\tvalue\nsoon\t1\n", 'line 2.* "soon" is not a number'),
        ("time\tcode\n1\t1\n", "expected onset, and trial_type or value"),
    ],
)
def test_invalid_event_file_is_rejected(tmp_path, text, expected_message):
    recording_path = write_fif(tmp_path / "a_raw.fif", simulate_samples())
    event_path = tmp_path / "events.tsv"
    event_path.write_text(text)
    with pytest.raises(InputError, match=expected_message):
        replay_with_events(make_config(trigger=None), recording_path, event_path)
    with pytest.raises(ConfigError, match="Repeat --events for each recording"):
        replay_with_events(make_config(trigger=None), recording_path, event_path, event_path)


def test_bad_annotations_flag_the_trials_that_mne_drops(tmp_path):
    annotations = mne.Annotations([2, 9.3, 15], [3.1, 1, 2], ["BAD_movement", "bad blink", "rest"])
    path = write_fif(tmp_path / "a_raw.fif", simulate_samples(), annotations)
    harness = replay_files(make_config(), path)
    raw = mne.io.read_raw(path, verbose="error")
    events = mne.find_events(raw, verbose="error")
    epochs = mne.Epochs(raw, events, tmin=0, tmax=0.2, baseline=None, preload=True, verbose="error")
    dropped_rows = [row for row, reasons in enumerate(epochs.drop_log) if reasons]
    assert harness.find_flagged_rows("annotated") == dropped_rows != []
    assert harness.counters["learned"] == np.count_nonzero(harness.results["flag"] == "")


def test_projection_equals_that_of_mne():
    require_real_data("meg/meg_sample_raw")
    path = DATA_DIRECTORY / "meg/meg_sample_raw/test_raw.fif"
    raw = mne.io.read_raw(path, verbose="error").crop(0, 0.1).pick("mag").load_data(verbose="error")
    raw.info["bads"] = raw.ch_names[:1]
    data = raw.get_data().T
    data[:, 0] = np.nan
    projected = apply_projection(data, build_projection_vectors(build_file_info(open_recording(path)), raw.ch_names))
    np.testing.assert_allclose(projected[:, 1:], raw.apply_proj(verbose="error").get_data().T[:, 1:], atol=1e-16)


def test_model_applies_its_projectors_to_a_source_without_any():
    pattern = np.random.default_rng(0).normal(size=CHANNEL_COUNT)
    projectors = [dict(zip(INFO.channels, pattern.tolist(), strict=False))]

    def classify_with_interference(amplitude):
        samples = simulate_samples()
        samples[:, :-1] += amplitude * np.outer(np.random.default_rng(1).normal(size=len(samples)), pattern)
        harness = run_pipeline(encode_recording(samples, projectors=projectors)).restart_pipeline()
        return harness.process_messages(encode_recording(samples, recording="live")).results["p_left"]

    np.testing.assert_allclose(classify_with_interference(1e-10), classify_with_interference(0), atol=0.02)


def test_ctf_channels_match_with_and_without_serial_number():
    live_names = [*(f"MLC{number}" for number in range(11, 21)), "G11", "BP2", INFO.channels[-1]]
    file_names = [f"{name}-606" for name in live_names[:-1]] + live_names[-1:]
    harness = run_pipeline(encode_recording(simulate_samples(), channels=file_names, types=None), freeze_after=20)
    harness.process_messages(encode_recording(simulate_samples(), recording="live", channels=live_names, types=None))
    assert harness.status["problems"] == []
    assert harness.status["bad_channels"] == {}
    assert pick_channels(harness.config, harness.pipeline.recording.info) == list(range(10))
    assert infer_channel_types(RecordingInfo(recording="a", start=0, sfreq=1, channels=["G11"])) == ["eeg"]


def test_planar_pairs_are_combined_by_rms():
    positions = np.array([[0, 0], [0, 0], [1, 0], [1, 0]])
    np.testing.assert_allclose(combine_planar_pairs(positions, np.array([2, -2, 1, 7])), [2, 2, 5, 5])
    np.testing.assert_array_equal(combine_planar_pairs(np.eye(2), np.array([2, -2])), [2, -2])


def test_row_with_only_a_marker_is_not_a_sample(tmp_path):
    rows = [f"{index / 64},{index % 7},{index % 5}," for index in range(192)]
    rows.insert(64, "1.0,,,/Marker/2")
    path = tmp_path / "muse.csv"
    path.write_text("\n".join(["time,TP9,AF7,Elements", *rows]))
    recording = open_recording(path)
    assert (recording.sample_count, recording.sfreq) == (192, 64)
    assert [x < 0 for x, _ in recording.positions] == [True, True]
    assert recording.annotations == [(64, "/Marker/2", 0)]


def test_table_without_header_asks_for_one(tmp_path):
    path = tmp_path / "brainflow.csv"
    np.savetxt(path, np.random.default_rng(0).normal(size=(50, 3)), "%.3f", "\t")
    with pytest.raises(InputError, match="Add a header row"):
        open_recording(path)
