"""A sequential test of whether the signal predicts the class, and a check for class being confounded with time.

Only neighboring trials are compared, so class frequencies, label order and slow drift give no evidence. A comparison
group is a run of trials of one class and the trial of another class that ends the run. If the signal carries no
information, each trial of a group is equally likely to be the one that favors the other class. The likelihood ratio
against that hypothesis is an e-value, so the product over groups reaches 1 / alpha with a probability of at most alpha,
however often it is read (Ville's inequality).
"""

import numpy as np

SIGNIFICANCE_LEVEL = 0.01
MAX_GROUP_TRIALS = 8
# Fewer groups can differ consistently for another reason, such as a sensor that moved between two runs.
MIN_GROUP_COUNT = 10
# A design is blocked if its class changes less often than this fraction of a random order's expectation.
MAX_BLOCKED_CHANGE_RATIO = 0.25
_MIN_EXPECTED_CHANGES = 8
# The e-value is averaged over these multiples of the evidence, in case the evidence is miscalibrated.
_EVIDENCE_GAINS = np.array([0.5, 1.0, 2.0])


def is_better_than_chance(evidence: np.ndarray, labels: np.ndarray) -> bool:
    """Test `evidence` (trial_count, class_count), in time order, each row computed before its trial was learned."""
    first_indices, last_indices = _find_groups(labels)
    if len(last_indices) < MIN_GROUP_COUNT:
        return False
    # Column 0 is the trial that ends the run.
    indices = last_indices[:, None] - np.arange(MAX_GROUP_TRIALS)
    is_member = indices >= first_indices[:, None]
    differences = evidence[indices, labels[last_indices, None]] - evidence[indices, labels[last_indices - 1, None]]
    relative_differences = (differences - differences[:, :1]).clip(-30, 30)
    odds = np.exp(_EVIDENCE_GAINS[:, None, None] * relative_differences) * is_member
    log_e_values = np.log(is_member.sum(axis=1) / odds.sum(axis=2)).sum(axis=1)
    return bool(np.logaddexp.reduce(log_e_values) >= np.log(len(_EVIDENCE_GAINS) / SIGNIFICANCE_LEVEL))


def count_class_changes(labels: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(labels)))


def is_blocked_design(labels: np.ndarray) -> bool:
    """Return whether the classes come in long blocks, so that anything that drifts also differs between classes."""
    expected_change_count = len(labels) - np.square(np.bincount(labels)).sum() / max(len(labels), 1)
    if expected_change_count < _MIN_EXPECTED_CHANGES:
        return False
    return bool(count_class_changes(labels) < MAX_BLOCKED_CHANGE_RATIO * expected_change_count)


def _find_groups(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last index of each group. No trial is in two groups."""
    boundaries = [-1]
    for index in (np.flatnonzero(np.diff(labels)) + 1).tolist():
        if index > boundaries[-1] + 1:
            boundaries.append(index)
    return np.array(boundaries[:-1], int) + 1, np.array(boundaries[1:], int)
