"""Freezing, saving and loading a model, and applying it to other recordings and configs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somstream.core.commands import Command
from somstream.core.errors import ConfigError, InputError
from somstream.core.packing import pack, unpack
from somstream.meg import stream
from somstream.simulate.scanner import Scanner
from tests.meg.pipeline_harness import (
    CHANNEL_COUNT,
    INFO,
    SFREQ,
    MegPipelineHarness,
    assert_tables_equal,
    encode_recording,
    find_events,
    make_config,
    run_pipeline,
    simulate_samples,
)

FIRST_DAY_MESSAGES = encode_recording(simulate_samples(100))
NEXT_DAY_MESSAGES = encode_recording(simulate_samples(40, seed=1), recording="next day")
OTHER_CHANNELS_MESSAGES = encode_recording(
    simulate_samples(), recording="other", channels=[f"x{index}" for index in range(CHANNEL_COUNT)] + INFO.channels[-1:]
)
INCOMPATIBLE_SETTINGS = [("window_s", (0, 0.3)), ("classes", {"a": 1, "b": 2}), ("mode", "explore")]


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "day1.model"
    stream.save_model(run_pipeline(FIRST_DAY_MESSAGES).pipeline, path)
    return path


def test_learning_stops_at_freeze_after():
    harness = run_pipeline(FIRST_DAY_MESSAGES, freeze_after=60)
    assert harness.counters["learned"] == 60
    assert harness.status["frozen"]
    assert harness.compute_accuracy(35) > 0.85


def test_resume_command_overrides_freeze_after_across_restart():
    harness = run_pipeline(FIRST_DAY_MESSAGES, freeze_after=60)
    harness.pipeline.execute_command(Command(action="resume"), 0)
    harness.restart_pipeline().process_messages(NEXT_DAY_MESSAGES)
    assert harness.counters["learned"] > 95


def test_frozen_model_is_unchanged_across_restart():
    def pack_learned_state():
        # The scaler adapts even in a frozen model.
        return pack(harness.pipeline.model_manager.classifier.get_state() | {"scaler": None})

    harness = run_pipeline(encode_recording(simulate_samples()))
    harness.pipeline.execute_command(Command(action="freeze"), 0)
    expected = pack_learned_state()
    harness.restart_pipeline().process_messages(NEXT_DAY_MESSAGES)
    assert pack_learned_state() == expected


def test_loaded_model_equals_uninterrupted_run(model_path):
    uninterrupted_results = run_pipeline(FIRST_DAY_MESSAGES + NEXT_DAY_MESSAGES).results
    harness = run_pipeline(NEXT_DAY_MESSAGES[:30], model={"file": model_path})
    harness.restart_pipeline().process_messages(NEXT_DAY_MESSAGES[30:])
    assert_tables_equal(harness.results, {name: column[100:] for name, column in uninterrupted_results.items()})


def test_new_model_file_replaces_checkpointed_model(model_path):
    harness = run_pipeline(encode_recording(simulate_samples(5)))
    harness.restart_pipeline(make_config(model={"file": model_path}, freeze_after=0))
    harness.process_messages(NEXT_DAY_MESSAGES)
    assert harness.compute_accuracy(40) > 0.85
    assert harness.status["learned"] == 0


def test_model_applies_to_reordered_and_missing_channels_at_other_rate(model_path):
    samples = Scanner(CHANNEL_COUNT, 500, codes=(1, 2), response=3.0, seed=1).record(40)
    columns = [12, *range(11, 0, -1)]
    channel_fields = {
        key: [getattr(INFO, key)[column] for column in columns] for key in ("channels", "types", "units", "positions")
    }
    messages = encode_recording(samples[:, columns], sfreq=500, **channel_fields)
    assert run_pipeline(messages, model={"file": model_path}, freeze_after=0).compute_accuracy(40) > 0.85


def test_different_channels_start_new_model():
    harness = run_pipeline(encode_recording(simulate_samples()) + OTHER_CHANNELS_MESSAGES)
    assert harness.counters["trials"] == 60
    assert "a new model was started" in harness.status["problems"][0]


def test_inactive_model_is_reactivated_when_its_channels_return():
    harness = run_pipeline(encode_recording(simulate_samples()) + OTHER_CHANNELS_MESSAGES)
    harness.restart_pipeline().process_messages(NEXT_DAY_MESSAGES)
    assert harness.status["learned"] > 60


def test_model_from_file_rejects_different_channels(model_path):
    harness = run_pipeline(OTHER_CHANNELS_MESSAGES, model={"file": model_path})
    assert "lacks 12 of the model's 12 channels" in harness.rejection_reasons[0]


@pytest.mark.parametrize(("key", "value"), INCOMPATIBLE_SETTINGS)
def test_checkpoint_error_names_incompatible_setting(key, value):
    harness = run_pipeline(encode_recording(simulate_samples(5)))
    with pytest.raises(ConfigError, match=f"{key}: .*model reset"):
        harness.restart_pipeline(make_config(**{key: value}))


@pytest.mark.parametrize(("key", "value"), INCOMPATIBLE_SETTINGS)
def test_model_file_error_names_incompatible_setting(key, value, model_path):
    with pytest.raises(ConfigError, match=f"model.file: .*{key}: "):
        MegPipelineHarness(model={"file": model_path}, **{key: value})


def test_trigger_change_retains_model_and_sample_offset():
    messages = encode_recording(simulate_samples(60))
    harness = run_pipeline(messages[:80])
    learned_count = harness.status["learned"]
    harness.restart_pipeline(make_config(trigger_mask=255)).process_messages(messages)
    assert harness.status["learned"] > learned_count
    assert 58 <= len(set(harness.results["time"])) == len(harness.results["time"])


def test_saving_untrained_model_raises(tmp_path):
    with pytest.raises(InputError, match="no trial has been learned"):
        stream.save_model(MegPipelineHarness().pipeline, tmp_path / "empty.model")


def assert_model_file_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(ConfigError, match=path.name):
        MegPipelineHarness(model={"file": path})


@given(st.data())
def test_model_file_with_missing_key_is_rejected(model_path, data):
    state = unpack(model_path.read_bytes())
    parent = state
    while True:
        key = data.draw(st.sampled_from(sorted(parent)))
        if key == "map" or not isinstance(parent[key], dict) or not parent[key]:
            break
        parent = parent[key]
    del parent[key]
    assert_model_file_rejected(model_path.with_name("corrupt.model"), pack(state))


@given(size=st.integers(0, 5000))
def test_truncated_model_file_is_rejected(model_path, size):
    assert_model_file_rejected(model_path.with_name("truncated.model"), model_path.read_bytes()[:size])


def test_sliding_windows_detect_responses_without_trigger(tmp_path):
    classes = {"stimulus": 1, "rest": "baseline"}
    training_messages = encode_recording(simulate_samples(150, codes=(1,), response=5))
    model_path = tmp_path / "stimulus.model"
    stream.save_model(run_pipeline(training_messages, classes=classes, baseline_s=-0.3).pipeline, model_path)

    samples = simulate_samples(20, seed=1, codes=(1,), response=5)
    config = make_config(classes=classes, trigger=None, sliding_s=0.02, model={"file": model_path})
    harness = run_pipeline(encode_recording(samples), config)
    results = harness.results
    onsets_s = np.array([onset for onset, _ in find_events(samples)]) / SFREQ
    distances_s = np.abs(results["onset_s"][:, None] - onsets_s).min(axis=1)
    assert set(results["event"]) == {"sliding"}
    assert harness.counters["learned"] == 0
    assert results["p_stimulus"][distances_s <= 0.01].mean() > 0.8
    assert results["p_stimulus"][distances_s > 0.2].mean() < 0.2


@pytest.mark.parametrize("unit_factor", [1e-15, 1e3])
def test_frozen_model_adapts_to_other_unit_from_first_trial(model_path, unit_factor):
    config = make_config(model={"file": model_path}, freeze_after=0)
    samples = simulate_samples(40, seed=1)
    samples[:, :-1] *= unit_factor
    expected = run_pipeline(NEXT_DAY_MESSAGES, config).results
    results = run_pipeline(encode_recording(samples), config).results
    assert results["flag"].tolist() == expected["flag"].tolist()
    assert np.count_nonzero(results["predicted"][:10] != expected["predicted"][:10]) <= 1


def test_model_channels_match_regardless_of_spaces_and_case(model_path):
    config = make_config(model={"file": model_path})
    channels = [f"{name[:3].lower()} {name[3:]}" for name in INFO.channels]
    messages = encode_recording(simulate_samples(40, seed=1), recording="next day", channels=channels)
    harness = run_pipeline(messages, config)
    assert_tables_equal(harness.results, run_pipeline(NEXT_DAY_MESSAGES, config).results)
    assert harness.status["problems"] == []
