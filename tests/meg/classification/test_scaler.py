"""Channel scaling and trial flags, through the pipeline."""

import numpy as np
import pytest

from tests.meg.pipeline_harness import (
    assert_tables_equal,
    encode_recording,
    find_events,
    run_pipeline,
    simulate_samples,
)


def test_results_are_independent_of_channel_units():
    samples = simulate_samples(60)
    rescaled_samples = samples.copy()
    rescaled_samples[:, :4] *= 2.0**7
    rescaled_samples[:, 4:8] *= 2.0**40
    expected = run_pipeline(encode_recording(samples)).results
    assert_tables_equal(run_pipeline(encode_recording(rescaled_samples)).results, expected)


@pytest.mark.parametrize("defect", ["flat", "NaN", "duplicate", "average reference", "bad in info", "bad in config"])
def test_uninformative_channel_does_not_prevent_learning(defect):
    samples = simulate_samples(100)
    if defect == "average reference":
        samples[:, :-1] -= samples[:, :-1].mean(axis=1, keepdims=True)
    else:
        heavy_tailed_noise = np.random.default_rng(0).standard_cauchy(len(samples))
        samples[:, 0] = {"flat": 3e-12, "NaN": np.nan, "duplicate": samples[:, 1]}.get(defect, heavy_tailed_noise)
    messages = encode_recording(samples, bad=["MEG001"] if defect == "bad in info" else [])
    harness = run_pipeline(messages, bad=["MEG001"] if defect == "bad in config" else [])
    assert harness.counters["learned"] >= 95
    assert harness.compute_accuracy(50) > 0.85
    expected_bad_count = 0 if defect in ("duplicate", "average reference") else 1
    assert harness.get_views()["signal"]["bad"].sum() == expected_bad_count


@pytest.mark.parametrize("value", [np.nan, 0.0])
def test_channel_dropout_is_flagged_once_then_imputed(value):
    samples = simulate_samples(120)
    onset, _ = find_events(samples)[70]
    samples[onset - 60 :, 5] = value
    harness = run_pipeline(encode_recording(samples))
    assert harness.find_flagged_rows("dropout") == [70]
    assert harness.compute_accuracy(45) > 0.85


def test_all_zero_recording_is_flagged_flat():
    samples = simulate_samples()
    samples[:, :-1] = 0
    results = run_pipeline(encode_recording(samples)).results
    assert set(results["flag"]) == {"flat"}
    assert set(results["p_left"]) == {0.5}


def test_artifact_is_flagged_and_predicted_but_not_learned():
    samples = simulate_samples(60)
    onset, _ = find_events(samples)[40]
    samples[onset + 10 : onset + 20, 2] += 2e-11
    harness = run_pipeline(encode_recording(samples))
    assert harness.results["flag"][40] == "artefact"
    assert 0 < harness.results["p_left"][40] < 1
    assert harness.counters["learned"] == len(harness.find_flagged_rows("")) >= 56


@pytest.mark.parametrize("paradigm", ["evoked", "motor"])
def test_frozen_model_is_independent_of_gain_of_new_recording(paradigm):
    def predict_at_gain(gain):
        samples = simulate_samples(seed=1)
        samples[:, :-1] *= gain
        messages = encode_recording(simulate_samples()) + encode_recording(samples, recording="next day")
        return run_pipeline(messages, paradigm=paradigm, freeze_after=20).results["p_left"]

    probabilities = predict_at_gain(0.33)
    np.testing.assert_allclose(probabilities, predict_at_gain(3), atol=0.01)
    assert np.abs(probabilities - predict_at_gain(1)).mean() < 0.03


def test_scales_adapt_to_unit_change_between_recordings():
    samples_in_femtotesla = simulate_samples(40, seed=1)
    samples_in_femtotesla[:, :-1] *= 1e15
    harness = run_pipeline(encode_recording(simulate_samples(80)))
    harness.process_messages(encode_recording(samples_in_femtotesla, recording="in femtotesla"))
    assert np.count_nonzero(harness.results["flag"][-30:]) <= 2
    assert harness.compute_accuracy(30) > 0.85
