import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.meg.pipeline_harness import (
    encode_recording,
    find_events,
    run_pipeline,
    simulate_samples,
)


@pytest.mark.parametrize("model_kind", ["kmer", "som"])
@pytest.mark.parametrize("codes", [(1, 2), (1, 2, 3, 4)])
def test_classes_are_learned(model_kind, codes):
    messages = encode_recording(simulate_samples(40 * len(codes), codes=codes, response=5))
    harness = run_pipeline(messages, classes={str(code): code for code in codes}, model={"kind": model_kind})
    assert harness.compute_accuracy(20 * len(codes)) > 0.85
    assert not harness.status["at_chance"]
    assert harness.get_views()["map"]["model"] == model_kind


def test_default_map_is_4_by_4_kmer():
    map_view = run_pipeline(encode_recording(simulate_samples(3)), model={"seed": 1}).get_views()["map"]
    assert map_view["model"] == "kmer"
    assert map_view["shape"] == [4, 4]


def test_prediction_is_independent_of_trial_label():
    samples = simulate_samples()
    relabeled_samples = samples.copy()
    onset, code = find_events(samples)[-1]
    relabeled_samples[onset : onset + 5, -1] = 3 - code
    results = run_pipeline(encode_recording(samples)).results
    relabeled_results = run_pipeline(encode_recording(relabeled_samples)).results
    assert results["label"][-1] != relabeled_results["label"][-1]
    np.testing.assert_array_equal(results["p_left"], relabeled_results["p_left"])


def test_signal_without_response_is_at_chance():
    harness = run_pipeline(encode_recording(simulate_samples(400, response=0)))
    assert harness.status["verdict"].endswith("at chance.")
    assert np.abs(harness.results["p_left"][100:] - 0.5).mean() < 0.08


def test_probabilities_are_calibrated_for_rare_class():
    messages = encode_recording(simulate_samples(900, codes=(1, 2, 3, 4), response=1.2))
    results = run_pipeline(messages, classes={"common": [1, 2, 3], "rare": 4}).results
    probabilities = results["p_rare"][300:]
    is_rare = results["label"][300:] == "rare"
    for tercile_rows in np.array_split(np.argsort(probabilities), 3):
        assert is_rare[tercile_rows].mean() == pytest.approx(probabilities[tercile_rows].mean(), abs=0.08)
    assert roc_auc_score(is_rare, probabilities) > 0.7


def test_power_difference_alone_is_learned():
    samples = simulate_samples(200, response=0)
    rng = np.random.default_rng(0)
    for onset, code in find_events(samples):
        amplitude = 1e-12 if code == 1 else 0
        samples[onset : onset + 40, :3] += amplitude * rng.normal(size=(40, 3))
    assert run_pipeline(encode_recording(samples)).compute_accuracy(100) > 0.85


def test_unlabeled_trials_are_predicted_but_not_learned():
    samples = simulate_samples(120)
    true_classes = []
    for onset, code in find_events(samples)[80:]:
        samples[onset : onset + 5, -1] = 99
        true_classes.append("left" if code == 1 else "right")
    harness = run_pipeline(encode_recording(samples), unlabelled=[99])
    assert set(harness.results["label"][80:]) == {""}
    assert harness.counters["learned"] <= 80
    assert np.mean(harness.results["predicted"][80:] == true_classes) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_first_trials_are_not_confidently_wrong(seed):
    results = run_pipeline(encode_recording(simulate_samples(30, seed=seed))).results
    true_class_probabilities = np.where(results["label"] == "left", results["p_left"], results["p_right"])
    assert true_class_probabilities[:10].min() > 0.05
    assert results["warming_up"][:10].all()
    assert not results["warming_up"][-1]
