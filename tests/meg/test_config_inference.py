"""`init meg`, with and without `--from`."""

import tomllib

import numpy as np
import pytest

from somstream.meg.config import MegConfig
from somstream.meg.config_inference import generate_config
from tests.meg.pipeline_harness import (
    SFREQ,
    find_events,
    replay_files,
    simulate_samples,
    write_csv,
    write_fif,
)
from tests.support.requirements import require_real_data


def infer_config(path):
    return MegConfig(**tomllib.loads(generate_config(path))["streams"]["lab"])


@pytest.mark.parametrize(
    ("relative_path", "expected_trigger", "expected_codes", "min_channel_count"),
    [
        ("formats/neuro/somMDYO-18av.ds", "STIM", {"196608", "5859"}, 151),
        ("formats/neuro/test.bdf", "Status", {"128"}, 64),
        ("formats/neuro/test.edf", "Status", {"4096", "4100"}, 128),
        ("formats/neuro/test.vhdr", None, {"253", "255", "Event/254"}, 26),
        ("meg/meg_triux_3ch/test_elekta_3ch_raw.fif", "STI101", {str(2**bit) for bit in range(8)}, 3),
        ("meg/eeg_eeglab/eeglab_data.set", None, {"square", "rt"}, 30),
        ("meg/muse_n170_s1/data_2017-09-13-15.30.01.csv.gz", "Marker0", {"1", "2"}, 4),
    ],
)
def test_real_file_replays_with_inferred_config(relative_path, expected_trigger, expected_codes, min_channel_count):
    path = require_real_data(relative_path)
    config = infer_config(path)
    assert config.trigger == expected_trigger
    assert set(config.labels_by_code) == expected_codes
    harness = replay_files(config, path)
    assert not harness.rejected
    assert set(harness.results["event"]) >= expected_codes
    signal_view = harness.get_views()["signal"]
    assert min_channel_count <= len(signal_view["channels"]) <= min_channel_count + 10
    if path.suffix == ".ds":
        assert signal_view["bad"].sum() == 7


def test_high_trigger_bits_are_masked_before_float32_conversion(tmp_path):
    samples = simulate_samples().astype(float)
    samples[:, -1] += 2**30 + 2**16
    path = write_csv(tmp_path / "high.csv", samples, np.arange(len(samples)) / SFREQ)
    config = infer_config(path)
    assert config.trigger_mask == 0xFFFF
    assert set(config.labels_by_code) == {"1", "2"}
    assert replay_files(config, path).counters["trials"] == 30


def test_trigger_name_with_special_characters_is_detected_and_quoted(tmp_path):
    trigger_name = "cue ${HOME} \\ #"
    samples = simulate_samples()
    times_s = np.arange(len(samples)) / SFREQ
    path = write_csv(tmp_path / "a.csv", samples, times_s, channels=[*"abcdefghijkl", trigger_name])
    assert infer_config(path).trigger == trigger_name


def test_held_button_bits_are_excluded_from_inferred_codes(tmp_path):
    samples = simulate_samples()
    for onset, _ in find_events(samples)[::3]:
        samples[onset - 10 : onset + 20, -1] += 256
    path = write_fif(tmp_path / "button_raw.fif", samples)
    assert set(infer_config(path).labels_by_code) == {"1", "2", "256"}


def test_config_is_generated_without_file():
    assert infer_config(None).labels_by_code == {"1": 0, "2": 1}


def test_config_for_table_without_times_prompts_for_sampling_rate(tmp_path):
    assert "# sfreq_hz" in generate_config(write_csv(tmp_path / "a.csv", simulate_samples(3)))


def test_codes_that_are_not_stimuli_are_left_out_with_the_reason(tmp_path):
    codes = [32769, 99] + [*range(1, 21), 32779, 32780] * 3
    samples = np.resize(simulate_samples(), (20 * len(codes), 13))
    samples[:, -1] = 0
    samples[10::20, -1] = codes
    path = write_fif(tmp_path / "a_raw.fif", samples)
    assert list(infer_config(path).labels_by_code) == [str(code) for code in range(1, 17)]
    text = generate_config(path)
    assert 'start and stop codes: "32779", "32780", "32769".' in text
    assert 'seen only once: "99".' in text
    assert '"17", "18", "19", "20".' in text


@pytest.mark.parametrize(("paradigm", "expected_window_s"), [("motor", (0.5, 3.5)), ("ssvep", (1, 5))])
def test_paradigm_gives_its_window_and_no_invented_frequency(tmp_path, paradigm, expected_window_s):
    for path in (None, write_fif(tmp_path / "a_raw.fif", simulate_samples())):
        settings = tomllib.loads(generate_config(path, paradigm))["streams"]["lab"]
        if paradigm == "ssvep":
            with pytest.raises(ValueError, match="frequencies_hz"):
                MegConfig(**settings)
            settings["frequencies_hz"] = dict.fromkeys(settings["frequencies_hz"], 13)
        config = MegConfig(**settings)
        assert (config.paradigm, config.window_s) == (paradigm, expected_window_s)
