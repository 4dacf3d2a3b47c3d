"""The standard single-trial pipelines, from scikit-learn and pyRiemann."""

from typing import Any

import numpy as np
from mne import use_log_level
from mne.decoding import CSP
from pyriemann.estimation import Covariances, ERPCovariances, XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from scipy.linalg import subspace_angles
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from somstream.meg.classification.scaler import CLIP_LIMIT
from tests.support.meg_tasks import TaskResult, compute_blockwise_auc, compute_pooled_auc, count_unscored_trials

XDAWN_NAMES_BY_FILTER_COUNT = {count: f"xDAWN with {count} filters + tangent space" for count in (2, 4)}
# Beyond these sizes, shrinkage LDA and full ERP covariances need gigabytes or many minutes.
_MAX_LDA_FEATURES = 3000
_MAX_ERP_CHANNELS = 32


def create_peers() -> dict[str, Any]:
    """Return new, unfitted pipelines by name."""
    flatten = FunctionTransformer(lambda trials: trials.reshape(len(trials), -1))
    peers = {
        "shrinkage LDA": make_pipeline(flatten, LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
        "logistic, C=0.01": make_pipeline(flatten, StandardScaler(), LogisticRegression(C=0.01, max_iter=1000)),
    }
    for filter_count, name in XDAWN_NAMES_BY_FILTER_COUNT.items():
        peers[name] = make_pipeline(
            XdawnCovariances(filter_count, estimator="oas"), TangentSpace(), LogisticRegression()
        )
    peers["ERP covariances + tangent space"] = make_pipeline(
        ERPCovariances(estimator="oas"), TangentSpace(), LogisticRegression()
    )
    return peers


def prepare_peer_input(trials: np.ndarray) -> np.ndarray:
    """Return shape (trial_count, channel_count, sample_count), scaled by the unscored trials.

    Values are clipped as somstream clips them, which improves the peers' accuracy.
    """
    unscored_trials = trials[: count_unscored_trials(len(trials))]
    scales = np.median(unscored_trials.std(axis=1, dtype=float), axis=0)
    # A channel that the stream has left out is 0.
    is_used = scales > 0
    return (trials[..., is_used] / scales[is_used]).clip(-CLIP_LIMIT, CLIP_LIMIT).transpose(0, 2, 1)


def create_motor_peers() -> dict[str, Any]:
    return {
        "tangent space": make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression()),
        "CSP + LDA": make_pipeline(CSP(6, reg="oas"), LinearDiscriminantAnalysis()),
    }


def compute_peer_auc(peer: Any, result: TaskResult) -> float:
    trials = prepare_peer_input(result.trials)

    def predict_block(start: int, stop: int) -> np.ndarray:
        fitted_peer = clone(peer).fit(trials[:start], result.labels[:start])
        if result.probabilities.shape[1] > 2:
            return fitted_peer.predict_proba(trials[start:stop])
        return np.outer(fitted_peer.decision_function(trials[start:stop]), (-1, 1))

    with use_log_level("error"):
        return compute_blockwise_auc(result, predict_block)


def compute_evoked_peer_aucs(result: TaskResult) -> dict[str, float]:
    peers = create_peers()
    if result.trials[0].size > _MAX_LDA_FEATURES:
        del peers["shrinkage LDA"]
    if result.trials.shape[2] > _MAX_ERP_CHANNELS:
        del peers["ERP covariances + tangent space"]
    return {name: compute_peer_auc(peer, result) for name, peer in peers.items()}


def compute_motor_peer_aucs(result: TaskResult) -> dict[str, float]:
    return {name: compute_peer_auc(peer, result) for name, peer in create_motor_peers().items()}


def compute_cca_auc(result: TaskResult, frequencies_hz: list[float], sfreq: float) -> float:
    """Score each class by its canonical correlation with two harmonics, as a fraction of the sum over the classes."""
    times_s = np.arange(result.trials.shape[1]) / sfreq
    phases = [2 * np.pi * frequency_hz * np.outer(times_s, (1, 2)) for frequency_hz in frequencies_hz]
    references = [np.c_[np.sin(phase), np.cos(phase)] for phase in phases]
    angles = [[subspace_angles(trial, reference).min() for reference in references] for trial in result.trials]
    correlations = np.cos(angles)
    return compute_pooled_auc(result.labels, correlations / correlations.sum(axis=1, keepdims=True))
