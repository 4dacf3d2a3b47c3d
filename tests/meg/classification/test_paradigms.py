from functools import cache

import numpy as np
import pytest
from pydantic import ValidationError

from somstream.core.errors import ConfigError
from somstream.meg.config import MegConfig
from somstream.meg.messages import MessageEncoder
from somstream.simulate.scanner import TRIGGER_CHANNEL, Scanner
from tests.meg.pipeline_harness import MegPipelineHarness, assert_tables_equal, run_pipeline

CLASSES = {"left": 1, "right": 2}
SSVEP_SETTINGS = {"paradigm": "ssvep", "frequencies_hz": {"left": 13, "right": 17}}
CONFIGS = {
    "motor": MegConfig(classes=CLASSES, trigger=TRIGGER_CHANNEL, paradigm="motor"),
    "ssvep": MegConfig(classes=CLASSES, trigger=TRIGGER_CHANNEL, **SSVEP_SETTINGS),
}


@cache
def simulate_messages(paradigm, channel_count, stimulus_count):
    # Fewer sensors need a larger response to separate it from the 40 background sources.
    scanner = Scanner(
        channel_count, 128, codes=(1, 2), paradigm=paradigm, interval_s=6, response=2 if channel_count > 16 else 8
    )
    encoder = MessageEncoder("lab", scanner.info())
    samples = scanner.record(stimulus_count)
    blocks = [encoder.encode_block(start, samples[start : start + 500]) for start in range(0, len(samples), 500)]
    return [encoder.encode_info(), *blocks]


@pytest.mark.parametrize(("paradigm", "channel_count"), [("motor", 12), ("motor", 80), ("ssvep", 8), ("ssvep", 80)])
def test_paradigm_is_learned_with_default_settings(paradigm, channel_count):
    harness = run_pipeline(simulate_messages(paradigm, channel_count, 50), CONFIGS[paradigm])
    assert harness.compute_accuracy(25) >= 0.8
    assert not harness.status["at_chance"]
    views = harness.get_views()
    assert set(views["map"]["labels"]) >= {0, 1}
    trials_view = views["trials"]
    assert trials_view["activations"].any(axis=0).all()
    assert trials_view["waveforms"].shape == (16, len(trials_view["frequencies_hz"]))
    assert trials_view["auc_curve"][0, 0] <= 10


@pytest.mark.parametrize("paradigm", CONFIGS)
def test_restart_equals_uninterrupted_run(paradigm):
    messages = simulate_messages(paradigm, 80, 50)[:20]
    restarted = run_pipeline(messages[:12], CONFIGS[paradigm]).restart_pipeline().process_messages(messages[12:])
    assert_tables_equal(restarted.results, run_pipeline(messages, CONFIGS[paradigm]).results)


def test_ssvep_is_predicted_before_any_training():
    results = run_pipeline(simulate_messages("ssvep", 8, 50)[:10], CONFIGS["ssvep"]).results
    assert results["warming_up"].all()
    np.testing.assert_array_equal(results["predicted"], results["label"])


def test_explicit_window_overrides_paradigm_default():
    config = MegConfig(classes=CLASSES, paradigm="motor", window_s=(0, 2))
    assert config.window_s == (0, 2)
    assert config.band_hz == (1, 30)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"paradigm": "ssvep"}, "requires the stimulus frequency"),
        ({"frequencies_hz": {"left": 13}}, 'Set paradigm = "ssvep"'),
        ({"paradigm": "ssvep", "frequencies_hz": {"lefty": 13}}, 'no class "lefty"'),
        ({"paradigm": "ssvep", "frequencies_hz": {"left": 60}}, "outside band_hz"),
    ],
)
def test_invalid_frequencies_are_rejected(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        MegConfig(classes=CLASSES, **settings)


def test_trained_model_rejects_other_frequencies():
    harness = MegPipelineHarness(CONFIGS["ssvep"]).process_messages(simulate_messages("ssvep", 8, 50)[:10])
    with pytest.raises(ConfigError, match="frequencies_hz: the model has"):
        harness.restart_pipeline(CONFIGS["ssvep"].model_copy(update={"frequencies_hz": {"left": 17, "right": 13}}))
