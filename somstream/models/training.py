"""Training on a whole data set: the initial weights and the epochs of the batch map."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from somstream.models.codebook import Codebook
from somstream.models.lattice import Lattice
from somstream.models.preprocessing import compute_medians
from somstream.models.principal_axes import limit_blas_threads
from somstream.models.search.dispatch import find_nearest
from somstream.models.training_set import TrainingSet

# Called with the fraction of the work that is done.
ProgressCallback = Callable[[float], None]

INIT_METHODS = ("auto", "pca", "sample", "random")

_MAX_INITIALIZATION_VALUES = 2**17
_INITIALIZATION_ROW_RANGE = (256, 2048)
_PCA_ITERATION_COUNT = 8
_SUBSET_ROWS_PER_NEURON = 10
_MIN_EPOCH_ROWS = 2048


class Epoch(NamedTuple):
    """One batch update, with neighborhood width `sigma`, on a random subset of at most `max_row_count` rows."""

    sigma: float
    max_row_count: int


def ignore_progress(fraction_done: float) -> None:
    """The default `ProgressCallback`."""


def create_initial_weights(
    init: str, lattice: Lattice, training_set: TrainingSet, rng: np.random.Generator
) -> np.ndarray:
    """Return encoded weights (n_neurons, n_features).

    They are random rows for "sample", uniform in the bounding box of the rows for "random", and otherwise a regular
    grid over the first two principal components.
    """
    max_row_count = np.clip(_MAX_INITIALIZATION_VALUES // training_set.Z.shape[1], *_INITIALIZATION_ROW_RANGE)
    draw_count = min(4 * training_set.row_count, max_row_count)
    if init == "sample":
        draw_count = max(draw_count, lattice.size)
    rows = training_set.draw_rows(draw_count, rng).astype(np.float64)
    if np.isnan(rows.min()):
        rows = np.where(np.isnan(rows), np.nan_to_num(compute_medians(rows)), rows)
    if init == "sample":
        return rows[: lattice.size]
    if init == "random":
        return rng.uniform(rows.min(axis=0), rows.max(axis=0), (lattice.size, rows.shape[1]))
    mean = rows.mean(axis=0)
    components = _compute_principal_components(rows - mean, rng)
    # The lattice spans ±1.5 standard deviations, with its longer side along the first component.
    extents = np.ptp(lattice.positions, axis=0)
    coordinates = (lattice.positions - extents / 2) / np.maximum(extents / 3, 1e-9)
    lattice_axes = np.argsort(-extents, kind="stable")[: len(components)]
    return mean + coordinates[:, lattice_axes] @ components


def _compute_principal_components(centered_rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return up to two principal axes (n_components, n_features), each scaled by its standard deviation."""
    # Subspace iteration is cheap for any number of features.
    # The initial axes and their signs are derived from the rows, so the result is independent of the column order.
    row_count, feature_count = centered_rows.shape
    scores = rng.normal(size=(min(2, feature_count), row_count))
    with limit_blas_threads():
        for _ in range(_PCA_ITERATION_COUNT):
            Q, R = np.linalg.qr(np.column_stack([row_scores @ centered_rows for row_scores in scores]))
            axes = (Q * np.copysign(1, R.diagonal())).T.copy()
            scores = np.stack([centered_rows @ axis for axis in axes])
    return axes * scores.std(axis=1, keepdims=True)


def compute_subset_size(lattice: Lattice) -> int:
    """Return the number of rows that an epoch with a narrow neighborhood needs."""
    return max(_SUBSET_ROWS_PER_NEURON * lattice.size, _MIN_EPOCH_ROWS)


def create_decay_epochs(lattice: Lattice, sigmas: np.ndarray) -> list[Epoch]:
    """Return one epoch per width. A wide neighborhood averages over many neurons' rows, so it needs fewer rows."""
    subset_size = compute_subset_size(lattice)
    return [Epoch(sigma, max(int(subset_size * min(2 / sigma**2, 1)), _MIN_EPOCH_ROWS)) for sigma in sigmas]


def run_epochs(
    codebook: Codebook,
    training_set: TrainingSet,
    epochs: Sequence[Epoch],
    rng: np.random.Generator,
    thread_count: int = 1,
    progress: ProgressCallback = ignore_progress,
) -> np.ndarray:
    """Apply one batch update per epoch. Return the error curve: cumulative rows, and the error before each update."""
    cumulative_row_counts = np.cumsum([min(epoch.max_row_count, training_set.row_count) for epoch in epochs])
    mean_errors = []
    for index, epoch in enumerate(epochs):
        Z, sample_weights, _ = training_set.limit_rows(epoch.max_row_count, rng)
        winners, distances = find_nearest(codebook, Z, thread_count)
        mean_errors.append(np.average(distances, weights=sample_weights))
        is_sigma_decreasing = index + 1 < len(epochs) and epoch.sigma > epochs[index + 1].sigma
        if len(Z) < epoch.max_row_count and is_sigma_decreasing:
            # A set that is too small to subsample gets random weights in place of the sampling noise. Without noise,
            # rows that once share a winner may never be separated.
            noise = rng.uniform(0.5, 1.5, len(Z))
            sample_weights = noise if sample_weights is None else noise * sample_weights
        codebook.apply_batch_update(Z, sample_weights, winners, float(epoch.sigma))
        progress(cumulative_row_counts[index] / cumulative_row_counts[-1])
    return np.column_stack([cumulative_row_counts, mean_errors])
