"""Training a kMER map on a whole data set: the centers by the update rule, and then the radii by calibration.

Centers are nearer to their training samples than to new ones, especially in many dimensions. The radii are therefore
set to the quantile of the training distances that contains ρ/N of held-out samples.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somstream.models.codebook import Codebook, LearningRule
from somstream.models.lattice import Lattice
from somstream.models.subspace import run_subspace_epochs
from somstream.models.training import ProgressCallback, create_decay_epochs, create_initial_weights
from somstream.models.training_set import TrainingSet

_MAX_INITIALIZATION_ROWS = 2048
_MAX_BATCH_ROWS = 512
_ONLINE_CHUNK_ROWS = 65_536

_ORDERING_EPOCH_COUNT = 16
_FINAL_ORDERING_SIGMA = 0.5

# Limits on the rows from which the final radii are calibrated. Activations are counted per neuron.
_MAX_CALIBRATION_DISTANCES = 20_000_000
_MIN_CALIBRATION_ACTIVATIONS = 30
_MAX_CALIBRATION_ACTIVATIONS = 20_000
_DISTANCE_CHUNK_ROWS = 256
# Bounds on the rank of a radius among the distances, in multiples of a neuron's activations and wins, and in rows.
_MAX_RANK_FACTOR = 2
_MAX_RANK_MARGIN = 32

_FOLD_COUNT = 5
_MAX_FOLD_ROWS = 8192
# Folds are added until the standard error of the mean activation rate is half that of one neuron, within these bounds.
_RELATIVE_ERROR_RANGE = (0.02, 0.08)
# Above this many rows, one fold adds little to the centers, and the map of the last fold is the result.
_MAX_RETRAINING_ROWS = 1000


class _FoldEvaluation(NamedTuple):
    """The distances of the calibration rows from a map that was trained without one fold of them."""

    # Each neuron's smallest distances to any row, in ascending order.
    smallest_distances: np.ndarray
    # For each of those distances that is to a held-out row, its quantile among the neuron's training distances.
    quantiles: np.ndarray
    # The number of neurons that each held-out row activates before the radii are corrected.
    active_counts: np.ndarray


def train_kmer(
    create_codebook: Callable[[], Codebook],
    training_set: TrainingSet,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> Codebook:
    """Return a trained and calibrated map. `create_codebook` returns an untrained one."""
    codebook = create_codebook()
    target_rate = codebook.rho / codebook.lattice.size
    row_count = training_set.row_count
    calibration_indices = _draw_calibration_indices(codebook, training_set, rng)
    calibration_rows = training_set.Z[calibration_indices]

    if row_count < 2 * _FOLD_COUNT:
        _train_centers(codebook, training_set, rng)
        _calibrate_radii(codebook, calibration_rows, target_rate)
        return codebook

    fold_count = max(min(row_count, len(calibration_rows)) // _MAX_FOLD_ROWS, _FOLD_COUNT)
    row_folds = rng.permutation(row_count) % fold_count
    calibration_folds = row_folds[calibration_indices]
    max_error = np.clip(0.5 / np.sqrt(target_rate * len(calibration_rows)), *_RELATIVE_ERROR_RANGE)
    evaluations = []
    for fold in np.unique(calibration_folds)[:_FOLD_COUNT]:
        codebook = create_codebook()
        _train_centers(codebook, training_set.select_rows(row_folds != fold), rng)
        evaluations.append(_evaluate_fold(codebook, calibration_rows, calibration_folds == fold))
        progress(len(evaluations) / (_FOLD_COUNT + 1))
        if _estimate_relative_error(evaluations, len(calibration_rows)) <= max_error:
            break

    quantile = _find_quantile(evaluations, codebook.rho)
    if row_count <= _MAX_RETRAINING_ROWS:
        codebook = create_codebook()
        _train_centers(codebook, training_set, rng)
        _calibrate_radii(codebook, calibration_rows, quantile)
    else:
        # The quantile applies to the training rows. Of the held-out rows, the radii contain ρ/N.
        held_out_count = len(evaluations[-1].active_counts)
        rank = quantile * (len(calibration_rows) - held_out_count + 1) + target_rate * held_out_count
        _set_radii(codebook, evaluations[-1].smallest_distances, rank)
    return codebook


def initialize_codebook(codebook: Codebook, training_set: TrainingSet, rng: np.random.Generator) -> None:
    """Set the centers to random samples, and the radii so that each contains ρ/N of the samples.

    If the schedule has no ordering phase, the batch map orders the centers.
    """
    Z = training_set.limit_rows(_MAX_INITIALIZATION_ROWS, rng).Z
    if codebook.schedule.ordering_steps:
        weights = create_initial_weights("sample", codebook.lattice, training_set, rng)
    else:
        weights = _create_ordered_weights(codebook.lattice, training_set, rng)
    codebook.weights = np.where(np.isnan(np.fmax.reduce(training_set.Z, axis=0)), np.nan, weights)
    codebook.initialize_feature_statistics(Z)
    _calibrate_radii(codebook, Z, codebook.rho / codebook.lattice.size)


def _create_ordered_weights(lattice: Lattice, training_set: TrainingSet, rng: np.random.Generator) -> np.ndarray:
    som = Codebook(lattice, training_set.Z.shape[1])
    som.weights = create_initial_weights("pca", lattice, training_set, rng)
    sigmas = np.geomspace(max(lattice.shape) / 4, _FINAL_ORDERING_SIGMA, _ORDERING_EPOCH_COUNT)
    run_subspace_epochs(som, training_set, create_decay_epochs(lattice, sigmas), rng)
    return som.weights


def _draw_calibration_indices(codebook: Codebook, training_set: TrainingSet, rng: np.random.Generator) -> np.ndarray:
    target_rate = codebook.rho / codebook.lattice.size
    min_row_count = int(_MIN_CALIBRATION_ACTIVATIONS / target_rate)
    max_row_count = max(_MAX_CALIBRATION_DISTANCES // codebook.lattice.size, min_row_count)
    # Weighted rows are oversampled, so that the draws can represent their weights.
    draw_count = training_set.row_count * (1 if training_set.sample_weights is None else 8)
    draw_count = min(draw_count, max_row_count, int(_MAX_CALIBRATION_ACTIVATIONS / target_rate))
    return training_set.draw_indices(draw_count, rng)


def _train_centers(codebook: Codebook, training_set: TrainingSet, rng: np.random.Generator) -> None:
    initialize_codebook(codebook, training_set, rng)
    schedule = codebook.schedule
    step_count = int(schedule.total_steps)
    if codebook.rule != LearningRule.KMER_BATCH:
        for start in range(0, step_count, _ONLINE_CHUNK_ROWS):
            codebook.learn_rows(training_set.draw_rows(min(_ONLINE_CHUNK_ROWS, step_count - start), rng))
        return

    # The mean update of a batch has little noise, so a tenth as many updates suffice, each five times as large.
    batch_size = min(training_set.row_count, _MAX_BATCH_ROWS)
    batch_count = max(step_count // 10, 1)
    schedule_scale = batch_count * batch_size / step_count
    codebook.schedule = schedule._replace(
        ordering_steps=schedule.ordering_steps * schedule_scale,
        convergence_steps=schedule.convergence_steps * schedule_scale,
    )
    sample_weights = np.full(batch_size, 5 / batch_size)
    for _ in range(batch_count):
        codebook.learn_rows(training_set.draw_rows(batch_size, rng), sample_weights)


def _compute_distances_by_neuron(codebook: Codebook, Z: np.ndarray) -> np.ndarray:
    """Return the distances (n_neurons, n_samples). They are transposed in chunks, which fit in the CPU cache."""
    distances = np.empty((codebook.lattice.size, len(Z)), np.float32)
    for start in range(0, len(Z), _DISTANCE_CHUNK_ROWS):
        chunk = slice(start, start + _DISTANCE_CHUNK_ROWS)
        distances[:, chunk] = codebook.compute_adjusted_distances(Z[chunk]).T
    return distances


def _calibrate_radii(codebook: Codebook, Z: np.ndarray, quantile: float) -> None:
    """Set each radius to the given `quantile` of the neuron's distances to `Z`."""
    rank = quantile * (len(Z) + 1)
    _set_radii(codebook, _select_smallest(_compute_distances_by_neuron(codebook, Z), int(rank) + 1), rank)


def _evaluate_fold(codebook: Codebook, Z: np.ndarray, is_held_out: np.ndarray) -> _FoldEvaluation:
    target_rate = codebook.rho / codebook.lattice.size
    distances = _compute_distances_by_neuron(codebook, Z)
    held_out_distances = distances.compress(is_held_out, axis=1)
    max_rank = int(_MAX_RANK_FACTOR * (target_rate + 1 / codebook.lattice.size) * len(Z)) + _MAX_RANK_MARGIN
    smallest_distances = _select_smallest(distances, max_rank)

    ranks = []
    for neuron_distances, neuron_smallest in zip(held_out_distances, smallest_distances, strict=True):
        near_distances = np.sort(neuron_distances[neuron_distances <= neuron_smallest[-1]])
        ranks.append(neuron_smallest.searchsorted(near_distances) - near_distances.searchsorted(near_distances))
    quantiles = (np.concatenate(ranks) + 0.5) / (np.count_nonzero(~is_held_out) + 1)
    radii = smallest_distances[:, int(target_rate * len(Z)), None]
    return _FoldEvaluation(smallest_distances, quantiles, np.count_nonzero(held_out_distances <= radii, axis=0))


def _estimate_relative_error(evaluations: list[_FoldEvaluation], row_count: int) -> float:
    """Return the relative standard error of the held-out rows' activation rate, as an estimate for all rows.

    In many dimensions it is large, because a few rows activate many neurons and most activate none.
    """
    active_counts = np.concatenate([evaluation.active_counts for evaluation in evaluations])
    if not active_counts.any():
        return np.inf
    return active_counts.std() / active_counts.mean() * np.sqrt(1 / len(active_counts) - 1 / row_count)


def _find_quantile(evaluations: list[_FoldEvaluation], rho: float) -> float:
    """Return the quantile of the training distances at which a held-out row activates `rho` neurons on average."""
    quantiles = np.concatenate([evaluation.quantiles for evaluation in evaluations])
    activation_count = rho * sum(len(evaluation.active_counts) for evaluation in evaluations)
    # Many quantiles are equal, so interpolation is between the middles of their runs.
    values, counts = np.unique(quantiles, return_counts=True)
    return float(np.interp(activation_count, np.cumsum(counts) - counts / 2, values)) if len(values) else 1.0


def _select_smallest(distances: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` smallest values of each row of `distances`, in ascending order. It reorders `distances`."""
    if count < distances.shape[1]:
        distances.partition(count, axis=1)
    return np.sort(distances[:, :count], axis=1)


def _set_radii(codebook: Codebook, smallest_distances: np.ndarray, rank: float) -> None:
    """Set each radius to the neuron's distance of the given `rank`, which counts from 1 and may be fractional."""
    last_index = smallest_distances.shape[1] - 1
    index, fraction = divmod(float(np.clip(rank - 1, 0, last_index)), 1)
    lower_distances = smallest_distances[:, int(index)].astype(np.float64)
    upper_distances = smallest_distances[:, min(int(index) + 1, last_index)]
    radii = lower_distances + fraction * (upper_distances - lower_distances)
    # Slightly larger, so that a neuron at a frequently repeated sample is active for that sample.
    codebook.radii = np.maximum(radii * (1 + 1e-6), 1e-30)
