"""Prequential AUC, verdict and confusion matrix: each trial is scored before it is learned.

The AUC and the verdict use each trial's evidence, not its probabilities. Those include the running class frequencies,
which predict a label that comes in blocks without any signal.
"""

from typing import Any, NamedTuple

import numpy as np

from somstream.core.checkpoint import Checkpointable
from somstream.meg.classification.classifier import Prediction
from somstream.meg.classification.significance import count_class_changes, is_better_than_chance, is_blocked_design

WINDOW_TRIALS = 2000
MIN_TRIALS_PER_CLASS = 10
# For a 99% interval.
INTERVAL_Z_SCORE = 2.576
_CURVE_RESOLUTION = 20
# The curve starts before the verdict does, because most is learned from the first trials.
_CURVE_MIN_TRIALS_PER_CLASS = 2
_CALIBRATION_BIN_COUNT = 10


class AucEstimate(NamedTuple):
    value: float
    lower_bound: float
    upper_bound: float


def compute_auc(
    scores: np.ndarray, labels: np.ndarray, min_trials_per_class: int = MIN_TRIALS_PER_CLASS
) -> AucEstimate | None:
    """Return the mean one-versus-rest AUC with Hanley and McNeil's interval, or None if there are too few trials."""
    class_counts = np.bincount(labels, minlength=scores.shape[1])
    scored_labels = np.flatnonzero(class_counts >= min_trials_per_class)
    if len(scored_labels) < 2:
        return None
    if len(class_counts) == 2:
        # Two classes have the same AUC.
        scored_labels = scored_labels[:1]
    trial_count = len(labels)
    class_aucs = []
    standard_errors = []
    for label in scored_labels:
        positives = scores[labels == label, label]
        negatives = np.sort(scores[labels != label, label])
        doubled_ranks = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
        class_auc = doubled_ranks.mean() / 2 / len(negatives)
        class_aucs.append(class_auc)
        # Shrunk toward 0.5, so that a few perfectly ranked trials do not give an interval of zero width.
        shrunk_auc = (class_auc * trial_count + 2) / (trial_count + 4)
        pair_correlation = (1 - shrunk_auc) / (2 - shrunk_auc) + shrunk_auc / (1 + shrunk_auc)
        variance_inflation = 1 + (trial_count / 2 - 1) * pair_correlation
        variance = shrunk_auc * (1 - shrunk_auc) * variance_inflation / (len(positives) * len(negatives))
        standard_errors.append(np.sqrt(variance))
    mean_auc = float(np.mean(class_aucs))
    margin = INTERVAL_Z_SCORE * float(np.mean(standard_errors))
    return AucEstimate(mean_auc, max(0.0, mean_auc - margin), min(1.0, mean_auc + margin))


class CalibrationBins(NamedTuple):
    """For each non-empty bin: its mean predicted probability, the observed frequency, and its size."""

    probabilities: np.ndarray
    frequencies: np.ndarray
    counts: np.ndarray

    def compute_expected_error(self) -> float:
        return float(np.average(np.abs(self.probabilities - self.frequencies), weights=self.counts))


def compute_calibration_bins(probabilities: np.ndarray, labels: np.ndarray) -> CalibrationBins:
    """Bin the probability of every class in every trial, of shape (trial_count, class_count), at equal widths."""
    outcomes = np.eye(probabilities.shape[1])[labels].ravel()
    bin_indices = np.minimum(probabilities.ravel() * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(int)
    _, bin_indices, counts = np.unique(bin_indices, return_inverse=True, return_counts=True)
    mean_probabilities = np.bincount(bin_indices, probabilities.ravel()) / counts
    return CalibrationBins(mean_probabilities, np.bincount(bin_indices, outcomes) / counts, counts)


class PrequentialMetrics(Checkpointable):
    """The AUC of the last `WINDOW_TRIALS` trials, its history as [trial_count, auc] pairs, and the confusion matrix."""

    STATE = {
        "evidence": "_evidence",
        "labels": "_labels",
        "trial_count": "_trial_count",
        "confusion_matrix": "confusion_matrix",
        "auc_curve": "auc_curve",
    }

    def __init__(self, class_count: int) -> None:
        self._evidence = np.zeros((WINDOW_TRIALS, class_count), np.float32)
        self._labels = np.zeros(WINDOW_TRIALS, np.int8)
        self._trial_count = 0
        self.confusion_matrix = np.zeros((class_count, class_count), np.int64)
        self.auc_curve: list[list[float]] = []

    def add_prediction(self, prediction: Prediction, label: int) -> None:
        row = self._trial_count % WINDOW_TRIALS
        self._evidence[row] = prediction.evidence - np.logaddexp.reduce(prediction.evidence)
        self._labels[row] = label
        self._trial_count += 1
        self.confusion_matrix[label, prediction.probabilities.argmax()] += 1
        # The interval is a multiple of 5 that grows with the trial count, so the curve grows logarithmically.
        curve_interval = max(5, self._trial_count // _CURVE_RESOLUTION // 5 * 5)
        if self._trial_count % curve_interval == 0 and (
            auc := compute_auc(*self._get_window(), _CURVE_MIN_TRIALS_PER_CLASS)
        ):
            self.auc_curve.append([self._trial_count, auc.value])

    def build_summary(self) -> dict[str, Any]:
        """Return the keys that the status and the `trials` view share."""
        evidence, labels = self._get_window()
        auc = compute_auc(evidence, labels)
        is_significant = auc is not None and auc.value > 0.5 and is_better_than_chance(evidence, labels)
        is_confounded = not is_significant and is_blocked_design(labels)
        return {
            "auc": auc.value if auc else None,
            "auc_interval": [auc.lower_bound, auc.upper_bound] if auc else None,
            "at_chance": not is_significant,
            "confounded": is_confounded,
            "verdict": _format_verdict(auc, labels, is_significant=is_significant, is_confounded=is_confounded),
        }

    def _get_window(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the evidence and the labels of the latest trials, in time order."""
        rows = np.arange(max(0, self._trial_count - WINDOW_TRIALS), self._trial_count) % WINDOW_TRIALS
        return self._evidence[rows], self._labels[rows]


def _format_verdict(auc: AucEstimate | None, labels: np.ndarray, *, is_significant: bool, is_confounded: bool) -> str:
    if auc is None:
        return f"No AUC yet: it needs {MIN_TRIALS_PER_CLASS} trials of each of two classes."
    if is_significant:
        conclusion = "better than guessing"
    elif auc.lower_bound <= 0.5:
        conclusion = "at chance"
    else:
        conclusion = "inconclusive"
    interval_text = f"99% interval {auc.lower_bound:.3f} to {auc.upper_bound:.3f}"
    verdict = f"AUC {auc.value:.3f} ({interval_text}) on {len(labels):,} trials: {conclusion}."
    if is_confounded:
        verdict += (
            f" Class is confounded with time: the trials come in {count_class_changes(labels) + 1} blocks, so drift "
            "cannot be told from a response. Interleave the classes."
        )
    return verdict
