"""Version 1 checkpoints and model files.

`version_1.pack` was written by somstream 0.1.0 with `CONFIG`. Never rewrite it. It holds a `checkpoint` taken inside
a trial of `encode_interrupted_recording`, with a gap, an earlier undated recording and an inactive model; a
`model_file` saved at that point; and the `results` and `model_file_results` that followed from each.
"""

from pathlib import Path

import numpy as np
import pytest

from somstream.core.checkpoint import get_format_version, migrate_state
from somstream.core.errors import ConfigError
from somstream.core.packing import pack, unpack
from somstream.meg.migrations import MIGRATIONS
from tests.meg.pipeline_harness import (
    CHANNEL_COUNT,
    INFO,
    MegPipelineHarness,
    encode_recording,
    find_events,
    make_config,
    run_pipeline,
    simulate_samples,
)

CONFIG = make_config()
LEARNED_COLUMNS = ("predicted", "p_left", "p_right", "neuron", "novelty")
OTHER_CHANNELS = [f"x{index}" for index in range(CHANNEL_COUNT)] + INFO.channels[-1:]


@pytest.fixture
def version_1():
    return unpack(Path(__file__).with_name("version_1.pack").read_bytes())


def encode_interrupted_recording():
    """Return the messages before and after the checkpoint, of the recording that was active then."""
    samples = simulate_samples(20, seed=1)
    messages = encode_recording(samples, block_size=1, recording="interrupted", channels=OTHER_CHANNELS)
    onset, _ = find_events(samples)[12]
    # The trigger's 5-sample pulse has just ended, and the trial is pending.
    checkpoint_index = 1 + onset + 6
    return messages[:300] + messages[310:checkpoint_index], messages[checkpoint_index:]


def assert_results_close(actual, expected):
    """The first trial is predicted as recorded. After it the calibration learns differently from that of 0.1.0."""
    for name, column in expected.items():
        if name in LEARNED_COLUMNS:
            continue
        np.testing.assert_array_equal(actual[name], column, name)
    assert actual["neuron"][0] == expected["neuron"][0]
    for name in ("p_left", "novelty"):
        assert actual[name][0] == pytest.approx(expected[name][0], abs=0.005)


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}/{key}" for key in value}
    return paths.union(*(list_key_paths(item, f"{prefix}/{key}") for key, item in value.items()))


def test_version_1_checkpoint_resumes_with_recorded_results(version_1):
    harness = MegPipelineHarness(CONFIG)
    harness.pipeline.load_state(version_1["checkpoint"])
    messages_before, messages_after = encode_interrupted_recording()
    harness.process_messages(messages_before[-20:] + messages_after)
    harness.process_messages(encode_recording(simulate_samples(10, seed=2), start=None, id="last"))
    assert_results_close(harness.results, version_1["results"])
    assert harness.status["learned"] == version_1["learned_count"]


def test_version_1_model_file_resumes_with_recorded_results(version_1, tmp_path):
    model_path = tmp_path / "version_1.model"
    model_path.write_bytes(version_1["model_file"])
    messages = encode_recording(simulate_samples(10, seed=2), channels=OTHER_CHANNELS)
    assert_results_close(run_pipeline(messages, model={"file": model_path}).results, version_1["model_file_results"])


def test_frozen_version_1_model_predicts_as_before(version_1, tmp_path):
    model_path = tmp_path / "version_1.model"
    model_path.write_bytes(version_1["model_file"])
    messages = encode_recording(simulate_samples(10, seed=2), channels=OTHER_CHANNELS)
    results = run_pipeline(messages, model={"file": model_path}, freeze_after=0).results
    # Computed with the classifier of 0.1.0.
    expected = [0.522, 0.676, 0.438, 0.571, 0.379, 0.671, 0.414, 0.566, 0.68, 0.445]
    np.testing.assert_allclose(results["p_left"], expected, atol=0.003)
    assert results["neuron"].tolist() == [4, 2, 12, 0, 13, 2, 13, 0, 2, 8]


def test_migrated_checkpoint_has_exactly_current_keys(version_1):
    migrated_state = migrate_state(version_1["checkpoint"], MIGRATIONS)
    harness = MegPipelineHarness(CONFIG)
    harness.pipeline.load_state(migrated_state)
    assert list_key_paths(migrated_state) == list_key_paths(harness.pipeline.get_state())


def test_migration_does_not_modify_its_input(version_1):
    expected = pack(version_1["checkpoint"])
    migrate_state(version_1["checkpoint"], MIGRATIONS)
    assert pack(version_1["checkpoint"]) == expected


def test_newer_checkpoint_is_rejected():
    pipeline = MegPipelineHarness().pipeline
    with pytest.raises(ConfigError, match="Upgrade somstream"):
        pipeline.load_state(pipeline.get_state() | {"version": get_format_version(MIGRATIONS) + 1})


def test_newer_model_file_is_rejected(version_1, tmp_path):
    model_path = tmp_path / "newer.model"
    model_path.write_bytes(pack(unpack(version_1["model_file"]) | {"version": get_format_version(MIGRATIONS) + 1}))
    with pytest.raises(ConfigError, match=r"newer\.model: .*Upgrade somstream"):
        MegPipelineHarness(model={"file": model_path})
