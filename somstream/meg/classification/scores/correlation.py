"""Score a steady-state response: the canonical correlation between a trial and the harmonics of each class."""

from collections.abc import Sequence

import numpy as np

from somstream.meg.classification.scores.base import MAX_AVERAGED_TRIALS, ScoredTrial, Scorer, TrialFormat
from somstream.meg.classification.scores.subspace import PrincipalSubspace

MAX_COMPONENT_COUNT = 16
# The strength of the prior that all frequencies have the same baseline correlation.
BASELINE_PRIOR_TRIALS = 3


class CorrelationScorer(Scorer):
    """Needs no training, but learns each frequency's baseline: its log correlation in trials of other classes.

    `harmonics_hz` holds the frequencies of each class, and is empty for a class without a stimulus. Such a class scores
    0, which lies midway between a frequency's baseline and its mean response.
    """

    STATE = {
        "subspace": "_subspace",
        "baselines": "_baselines",
        "baseline_counts": "_baseline_counts",
        "mean_response": "_mean_response",
        "response_count": "_response_count",
    }

    def __init__(self, trial_format: TrialFormat, harmonics_hz: Sequence[Sequence[float]]) -> None:
        self._class_count = trial_format.class_count
        self._labels = np.flatnonzero([len(frequencies_hz) for frequencies_hz in harmonics_hz])
        sinusoids = [trial_format.build_sinusoids(np.array(harmonics_hz[label])) for label in self._labels.tolist()]
        self._references = [np.linalg.qr(rows.T)[0].T for rows in sinusoids]
        self._subspace = PrincipalSubspace(trial_format.channel_count, MAX_COMPONENT_COUNT)
        self._baselines = np.zeros(len(self._labels))
        self._baseline_counts = np.zeros(len(self._labels), np.int64)
        self._mean_response = 0.0
        self._response_count = 0

    def score_trial(self, data: np.ndarray, is_inactive_channel: np.ndarray) -> ScoredTrial:
        components = (data @ self._subspace.basis).astype(float)
        eigenvalues, eigenvectors = np.linalg.eigh(components.T @ components)
        whitened = components @ (eigenvectors / np.sqrt(eigenvalues.clip(0) + 1e-5 * eigenvalues[-1] + 1e-12))
        log_correlations = np.log([np.linalg.norm(reference @ whitened, 2) + 1e-3 for reference in self._references])
        prior_weights = BASELINE_PRIOR_TRIALS / (self._baseline_counts + BASELINE_PRIOR_TRIALS)
        responses = log_correlations - self._baselines - prior_weights * (log_correlations.mean() - self._baselines)
        scores = np.zeros((self._class_count, 1))
        scores[self._labels, 0] = responses - self._mean_response / 2
        return ScoredTrial(scores, (data, log_correlations, responses))

    def learn_trial(self, features: tuple[np.ndarray, np.ndarray, np.ndarray], label: int) -> None:
        data, log_correlations, responses = features
        self._subspace.update_basis(np.vstack(self._references) @ data)
        is_baseline = self._labels != label
        self._baseline_counts += is_baseline
        rates = is_baseline / self._baseline_counts.clip(1, MAX_AVERAGED_TRIALS)
        self._baselines += rates * (log_correlations - self._baselines)
        if not is_baseline.all():
            self._response_count += 1
            deviation = float(responses[~is_baseline][0]) - self._mean_response
            self._mean_response += deviation / min(self._response_count, MAX_AVERAGED_TRIALS)
