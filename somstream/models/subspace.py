"""Batch training in the principal subspace of the data.

N neurons encode log₂ N bits of a sample. By reverse water-filling, the optimal code spends them only on the directions
whose variance exceeds a certain level. The epochs can therefore run in a few dimensions, and only the last update needs
every feature.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somstream.models.codebook import Codebook, DistanceMetric
from somstream.models.principal_axes import compute_principal_axes, limit_blas_threads
from somstream.models.search.dispatch import find_nearest
from somstream.models.training import (
    Epoch,
    ProgressCallback,
    ignore_progress,
    run_epochs,
)
from somstream.models.training_set import TrainingSet

_MIN_FEATURE_COUNT = 12
_MAX_AXIS_COUNT = 24
_MAX_AXIS_FRACTION = 0.9
_SAMPLE_ROW_COUNT = 1024
# Data is not Gaussian, so the subspace also includes the directions down to this fraction of the level.
_MIN_RELATIVE_VARIANCE = 0.7
# If more than _MAX_AXIS_COUNT directions qualify, this many final epochs run on all features.
_FULL_EPOCH_COUNT = 3


class _Subspace(NamedTuple):
    """Orthonormal axes, the rows' mean and their mean distance from the subspace.

    It is complete if it has every direction whose variance is near or above the level.
    """

    axes: np.ndarray
    mean: np.ndarray
    mean_residual: float
    is_complete: bool


def run_subspace_epochs(
    codebook: Codebook,
    training_set: TrainingSet,
    epochs: Sequence[Epoch],
    rng: np.random.Generator,
    thread_count: int = 1,
    progress: ProgressCallback = ignore_progress,
) -> np.ndarray:
    """Do what `run_epochs` does, in a subspace if one is suitable. `epochs` must converge before the last few.

    The errors of the epochs in the subspace are estimates.
    """
    subspace = _find_subspace(codebook, training_set, rng)
    if subspace is None:
        return run_epochs(codebook, training_set, epochs, rng, thread_count, progress)
    split_index = len(epochs) - (0 if subspace.is_complete else _FULL_EPOCH_COUNT)
    *projected_epochs, lifting_epoch = epochs[:split_index]
    projected_fraction = split_index / len(epochs)

    projected_map = Codebook(codebook.lattice, len(subspace.axes), is_bubble=codebook.is_bubble)
    with limit_blas_threads():
        projected_map.weights = codebook.weights @ subspace.axes.T
        projected_set = training_set._replace(Z=training_set.Z @ subspace.axes.T)
    curve = run_epochs(
        projected_map,
        projected_set,
        projected_epochs,
        rng,
        thread_count,
        lambda done: progress(done * projected_fraction),
    )

    # The winners in the subspace update all features. A neuron with no row in its neighborhood stays in the subspace.
    with limit_blas_threads():
        codebook.weights = (projected_map.weights - subspace.axes @ subspace.mean) @ subspace.axes + subspace.mean
    winners, distances = find_nearest(projected_map, projected_set.Z, thread_count)
    codebook.apply_batch_update(training_set.Z, training_set.sample_weights, winners, float(lifting_epoch.sigma))
    lifting_error = np.average(distances, weights=training_set.sample_weights)
    curve = np.vstack([curve, [curve[-1, 0] + training_set.row_count, lifting_error]])
    curve[:, 1] = np.hypot(curve[:, 1], subspace.mean_residual)

    if not subspace.is_complete:
        full_curve = run_epochs(codebook, training_set, epochs[split_index:], rng, thread_count)
        curve = np.vstack([curve, full_curve + np.array([curve[-1, 0], 0])])
        progress(1.0)
    return curve


def _find_subspace(codebook: Codebook, training_set: TrainingSet, rng: np.random.Generator) -> _Subspace | None:
    """Return the subspace that `codebook` can resolve, or None if projecting is not valid or saves little."""
    feature_count = codebook.feature_count
    is_euclidean = codebook.metric == DistanceMetric.EUCLIDEAN
    if feature_count < _MIN_FEATURE_COUNT or not is_euclidean or np.isnan(training_set.Z.min()):
        return None
    rows = training_set.draw_rows(_SAMPLE_ROW_COUNT, rng)
    mean = rows.mean(axis=0)
    rows -= mean
    with limit_blas_threads():
        axes = compute_principal_axes(rows, min(_MAX_AXIS_COUNT, feature_count)).astype(np.float32)
        squared_coordinates = np.square(rows @ axes.T, dtype=np.float64)

    variances = squared_coordinates.mean(axis=0) + np.finfo(np.float64).tiny
    # If the first k directions share the bits, the level is the k-th of these. The highest is the consistent one.
    log_levels = (np.cumsum(np.log(variances)) - 2 * np.log(codebook.lattice.size)) / np.arange(1, len(axes) + 1)
    level = np.exp(log_levels.max())
    axis_count = int(np.count_nonzero(variances > _MIN_RELATIVE_VARIANCE * level))
    if axis_count > _MAX_AXIS_FRACTION * feature_count:
        return None
    squared_norms = np.einsum("nf,nf->n", rows, rows, dtype=np.float64)
    residuals = np.sqrt(np.abs(squared_norms - squared_coordinates[:, :axis_count].sum(axis=1)))
    return _Subspace(axes[:axis_count], mean, residuals.mean(), is_complete=axis_count < len(axes))
