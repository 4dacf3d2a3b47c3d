"""Convert scores to probabilities by logistic regression on scores computed before their trials were learned."""

from collections.abc import Sequence

import numpy as np

from somstream.core.checkpoint import Checkpointable
from somstream.meg.classification.scores.base import ScorePrior

# The prior standard deviation of a gain that multiplies all prior weights: a task may be much easier than assumed.
GAIN_STANDARD_DEVIATION = 4.0
INTERCEPT_PRECISION = 2.0
SCALE_TIME_CONSTANT_TRIALS = 200


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class ScoreNormalizer(Checkpointable):
    """Centers each score across classes, and divides it by the running RMS of its difference between two classes.

    The RMS includes the trial being scored, which bounds the scores of the first trials, whose scale is erratic.
    """

    STATE = {"mean_squares": "_mean_squares", "trial_counts": "_trial_counts"}

    def __init__(self, score_count: int) -> None:
        self._mean_squares = np.zeros(score_count)
        self._trial_counts = np.zeros(score_count, np.int64)

    def normalize_scores(self, scores: np.ndarray) -> np.ndarray:
        """Normalize `scores` of shape (class_count, score_count)."""
        return (scores - scores.mean(axis=0)) / np.sqrt(self._compute_mean_squares(scores) + 1e-20)

    def update_scales(self, scores: np.ndarray) -> None:
        self._mean_squares = self._compute_mean_squares(scores)
        # A scorer returns zeros until it has been fitted.
        self._trial_counts += scores.any(axis=0)

    def _compute_mean_squares(self, scores: np.ndarray) -> np.ndarray:
        # A trial's weight is proportional to its number, because the scale of a score changes as it is learned.
        rates = np.maximum(2 / (self._trial_counts + 2), 1 / SCALE_TIME_CONSTANT_TRIALS)
        squared_differences = 2 * np.square(scores - scores.mean(axis=0)).sum(axis=0) / max(len(scores) - 1, 1)
        return self._mean_squares + rates * (squared_differences - self._mean_squares)


class LogisticCalibrator(Checkpointable):
    """A multinomial logistic model with a non-negative weight for each score and an intercept for each class."""

    STATE = {"weights": "weights", "intercepts": "_intercepts"}

    def __init__(self, class_count: int, priors: Sequence[ScorePrior]) -> None:
        prior_weights, standard_deviations, self._min_weights = np.array(priors).T
        self.weights = prior_weights.copy()
        self._intercepts = np.zeros(class_count)
        self._prior_means = np.r_[prior_weights, self._intercepts]
        gain_covariance = GAIN_STANDARD_DEVIATION**2 * np.outer(prior_weights, prior_weights)
        self._prior_precision = INTERCEPT_PRECISION * np.eye(len(self._prior_means))
        weight_block = np.s_[: len(priors), : len(priors)]
        self._prior_precision[weight_block] = np.linalg.inv(np.diag(standard_deviations**2) + gain_covariance)

    def compute_evidence(self, scores: np.ndarray) -> np.ndarray:
        """Return each class's log likelihood, up to a constant, for `scores` (..., class_count, score_count)."""
        return np.tensordot(scores, self.weights, 1)

    def predict_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return shape (..., class_count) for `scores` of shape (..., class_count, score_count)."""
        return _compute_softmax(self.compute_evidence(scores) + self._intercepts)

    def run_newton_step(self, scores: np.ndarray, labels: np.ndarray, trial_weights: np.ndarray) -> None:
        """Take one step of Newton's method, which is enough to track the optimum after one new trial."""
        trial_count, class_count, score_count = scores.shape
        class_indicators = np.broadcast_to(np.eye(class_count), (trial_count, class_count, class_count))
        features = np.concatenate([scores, class_indicators], axis=2)
        probabilities = self.predict_probabilities(scores)
        expected_features = np.einsum("nk,nkf->nf", probabilities, features)

        gradient = trial_weights @ (features[np.arange(trial_count), labels] - expected_features)
        gradient -= self._prior_precision @ (np.r_[self.weights, self._intercepts] - self._prior_means)
        flat_features = features.reshape(trial_count * class_count, -1)
        second_moments = (flat_features.T * (probabilities * trial_weights[:, None]).ravel()) @ flat_features
        hessian = second_moments - (expected_features.T * trial_weights) @ expected_features + self._prior_precision

        # A weight at its lower bound stays there unless its gradient is positive.
        is_free_weight = (self.weights > self._min_weights) | (gradient[:score_count] > 0)
        is_free = np.r_[is_free_weight, np.ones(class_count, bool)]
        step = np.zeros(len(is_free))
        step[is_free] = np.linalg.solve(hessian[is_free][:, is_free], gradient[is_free])
        step /= max(1, 2 * np.abs(step).max())
        self.weights = np.maximum(self.weights + step[:score_count], self._min_weights)
        self._intercepts += step[score_count:]
