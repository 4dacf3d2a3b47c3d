import mne
import numpy as np
import pytest

from somstream.meg.epochs import EpochExtractor, compute_trial_times
from somstream.simulate.scanner import Scanner
from tests.meg.pipeline_harness import (
    SFREQ,
    encode_recording,
    find_events,
    make_config,
    replay_files,
    run_pipeline,
    simulate_samples,
    write_fif,
)


@pytest.mark.parametrize("block_size", [1, 7, 65, 100_000])
@pytest.mark.parametrize(
    ("window_s", "band_hz", "decimation"), [((-0.02, 0.12), (1, 40), 5), ((-0.1, 0.75), (1, 20), 10)]
)
def test_trials_match_mne_epochs(block_size, window_s, band_hz, decimation):
    scanner = Scanner(5, 650, codes=(1, 2))
    samples = scanner.record(8)
    info = scanner.info()
    relative_samples = samples.astype(float) - samples[0]
    raw = mne.io.RawArray(relative_samples.T, mne.create_info(info.channels, 650, info.types), verbose="error")
    iir_params = {"order": 4, "ftype": "butter", "output": "sos"}
    raw.filter(*band_hz, method="iir", phase="forward", iir_params=iir_params, verbose="error")
    events = mne.find_events(raw, verbose="error")
    expected = mne.Epochs(raw, events, None, *window_s, baseline=None, decim=decimation, picks="mag", verbose="error")

    config = make_config(window_s=window_s, band_hz=band_hz)
    times_s = compute_trial_times(config, 650)
    extractor = EpochExtractor(config, 650, times_s, picks=list(range(5)), trigger_index=5)
    trials = []
    for start in range(0, len(samples), block_size):
        trials += extractor.add_samples(start, samples[start : start + block_size])
    np.testing.assert_allclose([trial.data.T for trial in trials], expected.get_data(), rtol=1e-6, atol=1e-20)
    np.testing.assert_allclose(times_s, expected.times, atol=1e-12)
    assert [trial.onset for trial in trials] == expected.events[:, 0].tolist()


def test_trial_completes_with_last_sample_of_window():
    samples = simulate_samples(2)
    onset, _ = find_events(samples)[0]
    info, *blocks = encode_recording(samples, block_size=1)
    last_sample = onset + 40
    harness = run_pipeline([info, *blocks[:last_sample]])
    assert not len(harness.results["time"])
    assert harness.pipeline.get_time_to_next_result_s() == 1 / SFREQ
    harness.process_messages([blocks[last_sample]])
    assert harness.results["onset_s"].tolist() == [onset / SFREQ]


def test_trials_beyond_recording_bounds_are_flagged_incomplete():
    samples = simulate_samples(4)
    onsets = [onset for onset, _ in find_events(samples)]
    results = run_pipeline(encode_recording(samples[onsets[0] - 5 : onsets[-1] + 10]), window_s=(-0.1, 0.2)).results
    assert results["flag"].tolist() == ["incomplete", "", "", "incomplete"]
    np.testing.assert_allclose(results["p_left"] + results["p_right"], 1)


@pytest.mark.parametrize(("interval_samples", "expected_shift_s"), [(500, 1.0), (200, 0.205), (60, None)])
def test_baseline_does_not_overlap_any_stimulus(interval_samples, expected_shift_s):
    samples = simulate_samples()
    samples[:, -1] = 0
    samples[300::interval_samples, -1] = 1
    harness = run_pipeline(encode_recording(samples), classes={"on": 1, "off": "baseline"})
    has_warning = any("no baseline fits" in warning for warning in harness.status["problems"])
    assert has_warning == (expected_shift_s is None)
    results = harness.results
    stimulus_onsets_s = results["onset_s"][results["label"] == "on"]
    baseline_onsets_s = results["onset_s"][results["label"] == "off"]
    expected = [0.5, *(stimulus_onsets_s[1:] - expected_shift_s)] if expected_shift_s else [0.5, 0.8, 1.1]
    np.testing.assert_allclose(baseline_onsets_s, expected)


def test_delay_shifts_onsets():
    messages = encode_recording(simulate_samples(3))
    onsets_s = run_pipeline(messages, delay_s=0).results["onset_s"]
    delayed_onsets_s = run_pipeline(messages, delay_s=0.02).results["onset_s"]
    np.testing.assert_allclose(delayed_onsets_s - onsets_s, 0.02)


@pytest.fixture
def held_button_file(tmp_path):
    """A recording in which a response button, code 256, is held during every third stimulus."""
    samples = simulate_samples()
    for onset, _ in find_events(samples)[::3]:
        samples[onset - 10 : onset + 20, -1] += 256
    return write_fif(tmp_path / "button_raw.fif", samples)


def test_held_button_does_not_hide_stimulus(held_button_file):
    harness = replay_files(make_config(), held_button_file)
    expected_codes = [code for _, code in find_events(simulate_samples())]
    assert [int(code) for code in harness.results["event"]] == expected_codes
    assert harness.counters["other_events"] == 10


def test_configured_code_may_include_held_button_bits(held_button_file):
    config = make_config(classes={"released": [1, 2], "held": [257, 258]})
    assert replay_files(config, held_button_file).results["label"].tolist().count("held") == 10
