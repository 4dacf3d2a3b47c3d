import copy

import mne
import numpy as np
import pytest
from mne.decoding import Scaler, SlidingEstimator, cross_val_multiscore
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from somstream import EpochClassifier
from somstream.simulate.scanner import Scanner
from tests.meg.pipeline_harness import find_events


def generate_trials(trial_count=90, sample_count=30):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=trial_count)
    X = rng.normal(size=(trial_count, 6, sample_count))
    X[y == 1, :3, sample_count // 2 :] += 1.5
    return X, y


def create_epochs(X, y):
    """The trigger channel and a bad channel both reveal the class, so a model must not use them."""
    info = mne.create_info([*"abcdef", "noisy", "STI"], 64, [*["eeg"] * 7, "stim"])
    info["bads"] = ["noisy"]
    data = np.concatenate([X * 1e-6, np.broadcast_to(y[:, None, None], (len(y), 2, X.shape[2]))], axis=1)
    return mne.EpochsArray(data, info, np.c_[np.arange(len(y)) * 100, 0 * y, y + 1], verbose="error")


@parametrize_with_checks([EpochClassifier()])
def test_scikit_learn_conventions(estimator, check):
    if check.func.__name__ == "check_classifiers_train" and check.keywords:
        pytest.skip("the variants for read-only and float32 input repeat the slowest check")
    check(estimator)


def test_prediction_is_independent_of_units():
    X, y = generate_trials()
    estimator = EpochClassifier().fit(X, y)
    for gains in (0.3, np.repeat([1e13, 1e15], [4, 2])[:, None]):
        np.testing.assert_allclose(estimator.predict_proba(X * gains), estimator.predict_proba(X), atol=0.1)


def test_epochs_with_other_start_time_are_rejected():
    epochs = create_epochs(*generate_trials())
    estimator = EpochClassifier().fit(epochs)
    assert estimator.score(epochs) > 0.9
    with pytest.raises(ValueError, match=r"tmin=0\.25 s, but the model was fitted with tmin=0 s"):
        estimator.predict(epochs.shift_time(0.25))


def test_patterns_have_the_unit_and_the_timing_of_the_trials():
    X, y = generate_trials(sample_count=256)
    estimator = EpochClassifier().fit(X * 1e-6, y)
    difference = estimator.patterns_[1] - estimator.patterns_[0]
    expected = np.outer(np.arange(6) < 3, estimator.pattern_axis_ > 128) * 1.5e-6
    np.testing.assert_allclose(difference, expected, atol=0.5e-6)
    np.testing.assert_allclose(estimator.patterns_.sum(axis=0), 0, atol=1e-12)


def test_unreliable_trials_are_flagged():
    X, y = generate_trials()
    estimator = EpochClassifier().fit(X, y)
    X[0] = 0
    X[1, 2] *= 100
    assert estimator.flag_trials(X)[:3].tolist() == ["flat", "artefact", ""]
    assert estimator.predict_proba(X)[0, 1] == pytest.approx(y.mean(), abs=0.01)


def test_partial_fit_equals_fit():
    X, y = generate_trials()
    incremental = EpochClassifier().partial_fit(X[:1], y[:1], classes=[0, 1]).partial_fit(X[1:40], y[1:40])
    incremental = copy.deepcopy(incremental).partial_fit(X[40:], y[40:])
    np.testing.assert_array_equal(incremental.predict_proba(X), EpochClassifier().fit(X, y).predict_proba(X))


def test_trials_sorted_by_class_are_learned():
    X, y = generate_trials(200)
    order = np.argsort(y[:120])
    probabilities = EpochClassifier().fit(X[order], y[order]).predict_proba(X[120:])
    assert probabilities[np.arange(80), y[120:]].mean() > 0.9


def test_epochs_give_labels_and_channels():
    epochs = create_epochs(*generate_trials())
    classifier = EpochClassifier().fit(epochs)
    assert classifier.ch_names_ == list("abcdef")
    assert classifier.classes_.tolist() == [1, 2]
    reordered = epochs.copy().reorder_channels(epochs.ch_names[::-1])
    np.testing.assert_array_equal(classifier.predict_proba(reordered), classifier.predict_proba(epochs))
    assert cross_val_score(EpochClassifier(), epochs, epochs.events[:, 2], cv=2).min() > 0.9


def test_mne_decoding_tools():
    X, y = generate_trials(sample_count=2)
    scores = cross_val_multiscore(SlidingEstimator(EpochClassifier(), "roc_auc", verbose=False), X, y, cv=2)
    assert scores[:, 0].mean() < 0.7
    assert scores[:, 1].mean() > 0.85
    pipeline = make_pipeline(Scaler(scalings="mean"), EpochClassifier())
    assert cross_val_score(pipeline, *generate_trials(), cv=2).min() > 0.9


@pytest.mark.parametrize("settings", [{"paradigm": "motor"}, {"paradigm": "ssvep", "frequencies_hz": {1: 13, 2: 17}}])
def test_unfiltered_rhythms_are_classified(settings):
    samples = Scanner(24, 250, codes=(1, 2), paradigm=settings["paradigm"], interval_s=3, response=5).record(70)
    X = np.array([samples[onset : onset + 600, :-1].T for onset, _ in find_events(samples)])
    y = [code for _, code in find_events(samples)]
    assert EpochClassifier(sfreq=250, **settings).fit(X[:45], y[:45]).score(X[45:], y[45:]) > 0.85


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"paradigm": "motor"}, "requires sfreq"),
        ({"paradigm": "p300"}, "expected one of"),
        ({"paradigm": "ssvep", "sfreq": 128, "frequencies_hz": {"left": 13}}, 'no class "left"'),
    ],
)
def test_invalid_parameters_are_rejected(settings, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        EpochClassifier(**settings).fit(*generate_trials())


def test_other_trial_length_is_rejected():
    X, y = generate_trials(20)
    with pytest.raises(ValueError, match="X has 10 samples per trial, but the model was fitted on 30"):
        EpochClassifier().fit(X, y).predict(X[..., :10])
