"""Kohonen's self-organizing map."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from somstream.core.errors import ConfigError
from somstream.models.codebook import Codebook, DistanceMetric
from somstream.models.incremental import BaseIncrementalMap
from somstream.models.lattice import Lattice
from somstream.models.parameter_constraints import POSITIVE_INTEGER, POSITIVE_NUMBER, StrOptions, validate_parameter
from somstream.models.schedules import LearningSchedule, ScheduleValues, compute_final_sigma, create_som_schedule
from somstream.models.subspace import run_subspace_epochs
from somstream.models.training import (
    INIT_METHODS,
    Epoch,
    ProgressCallback,
    compute_subset_size,
    create_decay_epochs,
    create_initial_weights,
    ignore_progress,
    run_epochs,
)
from somstream.models.training_set import TrainingSet

_METRICS_BY_NAME = {metric.name.lower(): metric for metric in DistanceMetric}

# Up to this many weights, a map fits in the L1 cache, and the online rule costs about as much as a mini-batch.
_MAX_ONLINE_WEIGHT_COUNT = 10_000
_MIN_MINIBATCH_ROWS = 32
_MIN_ONLINE_CHUNK_ROWS = 16_384

# `fit` also trains a map of up to this many neurons online, and keeps the best result.
_MAX_RESTART_NEURONS = 16
_RESTART_COUNT = 3
_MAX_RESTART_ROWS = 4096

_DECAY_EPOCH_COUNT = 38


class SOM(BaseIncrementalMap):
    """Self-organizing map: a lattice of neurons that learns to cover the data, with similar neurons adjacent.

    With 12 or more features, `fit` runs most epochs on the principal components that the map can resolve. `predict`
    skips the neurons that cannot win, and always returns the nearest one.

    Parameters
    ----------
    shape : int or (int, int), default=(10, 10)
        The numbers of rows and columns, or the length of a chain. Neuron `row * n_columns + column` is that row of
        `weights_`.
    lattice : {"rectangular", "hexagonal", "chain"}, default="rectangular"
        The arrangement of the neurons. Odd rows of a hexagonal lattice are shifted right.
    distance : {"euclidean", "manhattan", "chebyshev", "dot"}, default="euclidean"
        The distance between a sample and a neuron. "dot" compares directions: samples and weights have unit length.
    neighbourhood : {"gaussian", "bubble"}, default="gaussian"
        The neighborhood function. "bubble" is 1 within `sigma` and 0 beyond it.
    preparation : {"none", "max", "standardise", "log"} or a list with one for each feature, default="none"
        The scaling of each feature. "max" divides by the largest magnitude, "standardise" gives mean 0 and standard
        deviation 1, and "log" standardizes the logarithm. A stream fits it to its first 1,024 samples.
    feature_weights : array-like of shape (n_features,), optional
        Non-negative factors on each feature's term in the distance. A feature of weight 0 is learned but not matched.
    training : {"auto", "online", "minibatch", "batch"}, default="auto"
        The update rule. "auto" is batch in `fit`. In `partial_fit` it is online, or mini-batch on a map of more than
        10,000 weights.
    init : {"auto", "pca", "sample", "random"} or array-like of shape (n_neurons, n_features), default="auto"
        The initial weights, in the units of `X`. "auto" is PCA in `fit`, and the first sample in a stream.
    epochs : int, optional
        The number of passes of `fit` over all rows. By default there are 46, most of them over a random subset.
    sigma : float or (float, float), optional
        The neighborhood width in lattice units: a constant, or the initial and final values. The default depends on
        `shape`.
    learning_rate : float or (float, float), optional
        A constant, or the initial and final values. The default decays from 0.5 to 0.01 in `fit`, and to 0.03 in a
        stream.
    n_jobs : int, optional
        The number of threads in `fit` and `predict`: 1 by default, and -1 for all cores. It does not affect results.
    random_state : int, Generator or RandomState, optional
        The seed for initialization and sampling.

    Attributes
    ----------
    weights_ : ndarray of shape (n_neurons, n_features)
        A copy of the weights, in the units of `X`. A feature that never had a value is 0.
    scaled_weights_ : ndarray of shape (n_neurons, n_features)
        The weights in the prepared space, in which distances are measured.
    lattice_ : Lattice
        The positions and adjacency of the neurons.
    labels_ : ndarray of shape (n_samples,)
        The best-matching neuron of each row passed to `fit`.
    hits_ : ndarray of shape (n_neurons,)
        The number of those rows that each neuron won.
    error_curve_ : ndarray of shape (n_points, 2)
        The number of samples learned, and their quantization error since the previous point.
    n_samples_seen_ : int
        The number of learning steps.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from somstream import SOM
    >>> X = np.random.default_rng(0).random((1000, 2))
    >>> som = SOM(shape=(5, 5), random_state=0).fit(X)
    >>> som.weights_.shape
    (25, 2)
    >>> som.quantization_error(X) < 0.1
    True

    `learn_one` continues training, and returns the winner from before the update:

    >>> expected_winner = int(som.predict([[0.2, 0.7]])[0])
    >>> som.learn_one([0.2, 0.7]) == expected_winner
    True
    """

    # `_resolve_schedule` validates sigma and learning_rate.
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseIncrementalMap._parameter_constraints,
        "distance": [StrOptions(set(_METRICS_BY_NAME))],
        "neighbourhood": [StrOptions({"gaussian", "bubble"})],
        "training": [StrOptions({"auto", "online", "minibatch", "batch"})],
        "init": [StrOptions(set(INIT_METHODS)), "array-like"],
        "epochs": [POSITIVE_INTEGER, None],
    }

    def __init__(
        self,
        shape: int | tuple[int, int] = (10, 10),
        *,
        lattice: str = "rectangular",
        distance: str = "euclidean",
        neighbourhood: str = "gaussian",
        preparation: str | Sequence[str] = "none",
        feature_weights: ArrayLike | None = None,
        training: str = "auto",
        init: str | ArrayLike = "auto",
        epochs: int | None = None,
        sigma: float | tuple[float, float] | None = None,
        learning_rate: float | tuple[float, float] | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.shape = shape
        self.lattice = lattice
        self.distance = distance
        self.neighbourhood = neighbourhood
        self.preparation = preparation
        self.feature_weights = feature_weights
        self.training = training
        self.init = init
        self.epochs = epochs
        self.sigma = sigma
        self.learning_rate = learning_rate
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def error_curve_(self) -> np.ndarray:
        """Shape (n_points, 2): the number of samples learned, and their quantization error since the previous point."""
        self._require_fitted()
        return self._codebook.error_curve * [1, self._preprocessor.unit]

    def _get_metric(self) -> DistanceMetric:
        return _METRICS_BY_NAME[self.distance]

    def _create_codebook(self, sample_count: int | None) -> Codebook:
        lattice = Lattice(self.shape, self.lattice)
        is_bubble = self.neighbourhood == "bubble"
        codebook = Codebook(lattice, self.n_features_in_, metric=self._get_metric(), is_bubble=is_bubble)
        codebook.schedule = self._create_schedule(lattice, is_stream=sample_count is None)
        return codebook

    def _create_schedule(self, lattice: Lattice, is_stream: bool) -> LearningSchedule:
        stream_schedule = create_som_schedule(lattice)
        default_sigma = stream_schedule.sigma
        default_rate = stream_schedule.rate
        if not is_stream:
            final_sigma = compute_final_sigma(lattice)
            default_sigma = (default_sigma[0], max(default_sigma[1], final_sigma), final_sigma)
            default_rate = (0.5, 0.1, 0.01)
        if self.neighbourhood == "bubble":
            # A bubble narrower than one lattice unit contains no neighbors, so it gets twice the Gaussian's width.
            default_sigma = (2 * default_sigma[0], 2 * default_sigma[1], 2 * default_sigma[2])
        return stream_schedule._replace(
            sigma=_resolve_schedule("sigma", self.sigma, default_sigma),
            rate=_resolve_schedule("learning_rate", self.learning_rate, default_rate),
        )

    def _initialize_weights(self, codebook: Codebook, training_set: TrainingSet, rng: np.random.Generator) -> None:
        if isinstance(self.init, str):
            weights = create_initial_weights(self.init, codebook.lattice, training_set, rng)
        else:
            weights = self._encode_init_array(codebook.lattice)
        if self._preprocessor.is_unit_length:
            weights = weights / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-30)
        codebook.weights = np.where(self._preprocessor.is_feature_known, weights, np.nan)

    def _encode_init_array(self, lattice: Lattice) -> np.ndarray:
        weights = np.array(self.init, np.float64)
        expected_shape = (lattice.size, self.n_features_in_)
        grid_shape = (*lattice.shape, self.n_features_in_)
        if weights.shape not in (expected_shape, grid_shape) or not np.isfinite(weights).all():
            raise ConfigError(f"init must be finite weights of shape {expected_shape}, but has shape {weights.shape}")
        return np.nan_to_num(self._preprocessor.encode_rows(weights.reshape(expected_shape)))

    def _start_stream(self, X: np.ndarray) -> None:
        super()._start_stream(X)
        if isinstance(self.init, str) and self.init == "auto":
            return
        # The scaling must also cover an array of initial weights. `_encode_init_array` reports a wrong shape.
        scaling_rows = X
        if not isinstance(self.init, str) and np.size(self.init) % X.shape[1] == 0:
            scaling_rows = np.vstack([X, *self.init])  # type: ignore[misc]
        self._preprocessor.fit_preparation(scaling_rows)
        self._preprocessor.fit_encoding(scaling_rows)
        self._initialize_weights(self._codebook, TrainingSet(self._preprocessor.encode_rows(X)), self._create_rng())

    def _learn_batch(self, codebook: Codebook, Z: np.ndarray, sample_weights: np.ndarray | None) -> None:
        weight_count = codebook.lattice.size * codebook.feature_count
        is_minibatch_faster = weight_count > _MAX_ONLINE_WEIGHT_COUNT and len(Z) >= _MIN_MINIBATCH_ROWS
        if self.training == "online" or (self.training == "auto" and not is_minibatch_faster):
            codebook.learn_rows(Z, sample_weights)
        else:
            codebook.learn_minibatches(Z, sample_weights)

    def _train_map(self, training_set: TrainingSet, rng: np.random.Generator, progress: ProgressCallback) -> None:
        codebook = self._create_initialized_codebook(training_set, rng)
        if self.training in ("online", "minibatch"):
            self._train_incrementally(codebook, training_set, rng, progress)
        else:
            epochs = self._create_epochs(codebook, training_set.row_count)
            # A given number of epochs may be too few to converge.
            train = run_epochs if self.epochs else run_subspace_epochs
            codebook.error_curve = train(codebook, training_set, epochs, rng, self._get_thread_count(), progress)
        if self.training == "auto" and not self.epochs and codebook.lattice.size <= _MAX_RESTART_NEURONS:
            codebook = self._select_best_restart(codebook, training_set, rng)
        self._codebook = codebook
        self._enable_online_learning()

    def _create_initialized_codebook(self, training_set: TrainingSet, rng: np.random.Generator) -> Codebook:
        codebook = self._create_codebook(training_set.row_count)
        self._initialize_weights(codebook, training_set, rng)
        return codebook

    def _train_incrementally(
        self, codebook: Codebook, training_set: TrainingSet, rng: np.random.Generator, progress: ProgressCallback
    ) -> None:
        """Train on randomly drawn rows, by the online or the mini-batch rule."""
        row_count = training_set.row_count
        default_step_count = max(1000 + 500 * codebook.lattice.size, 2 * row_count)
        step_count = self.epochs * row_count if self.epochs else default_step_count
        ordering_steps = min(max(1000, step_count / 50), step_count / 4)
        convergence_steps = 0.7 * (step_count - ordering_steps)
        codebook.schedule = codebook.schedule._replace(
            ordering_steps=ordering_steps, convergence_steps=convergence_steps
        )
        chunk_size = max(row_count, _MIN_ONLINE_CHUNK_ROWS)
        for start in range(0, step_count, chunk_size):
            Z = training_set.draw_rows(min(chunk_size, step_count - start), rng)
            if self.training == "minibatch":
                codebook.learn_minibatches(Z)
            else:
                codebook.learn_rows(Z)
            progress((start + len(Z)) / step_count)

    def _create_epochs(self, codebook: Codebook, row_count: int) -> list[Epoch]:
        """Return the epochs of batch training on `row_count` rows."""
        initial_sigma, _, final_sigma = codebook.schedule.sigma
        if self.epochs:
            # Generated in reverse, so that a single epoch uses the final width.
            return [Epoch(sigma, row_count) for sigma in np.geomspace(final_sigma, initial_sigma, self.epochs)[::-1]]

        plateau_sigma = final_sigma
        last_sigma = final_sigma
        if self.sigma is None and self.neighbourhood == "gaussian":
            # Converging at a larger width and then taking one narrow step gives lower quantization and topographic
            # errors than any constant width.
            plateau_sigma = 1.35 * final_sigma
            last_sigma = 0.65 * final_sigma

        sigmas = np.geomspace(max(initial_sigma, plateau_sigma), plateau_sigma, _DECAY_EPOCH_COUNT)
        epochs = create_decay_epochs(codebook.lattice, sigmas)
        epochs += [Epoch(plateau_sigma, 5 * compute_subset_size(codebook.lattice))] * 5
        epochs += [Epoch(plateau_sigma, row_count)] * 2
        epochs.append(Epoch(last_sigma, row_count))
        return epochs

    def _select_best_restart(
        self, batch_codebook: Codebook, training_set: TrainingSet, rng: np.random.Generator
    ) -> Codebook:
        """Return the best of `batch_codebook` and several maps trained online.

        With few neurons, the batch map often ends in a local minimum, which the noise of the online rule escapes.
        """
        subset = training_set.limit_rows(_MAX_RESTART_ROWS, rng)
        candidates = [batch_codebook]
        for _ in range(_RESTART_COUNT):
            candidate = self._create_initialized_codebook(subset, rng)
            self._train_incrementally(candidate, subset, rng, ignore_progress)
            candidates.append(candidate)

        final_epochs = [Epoch(batch_codebook.schedule.sigma[-1], training_set.row_count)] * 2
        for candidate in candidates:
            run_epochs(candidate, training_set, final_epochs, rng, self._get_thread_count())

        def compute_mean_squared_error(codebook: Codebook) -> float:
            _, distances = codebook.find_nearest(subset.Z)
            return np.average(np.square(distances), weights=subset.sample_weights)

        return min(candidates, key=compute_mean_squared_error)


def _resolve_schedule(name: str, value: Any, default: ScheduleValues) -> ScheduleValues:
    """Expand the parameter `name`, a constant or (initial, final), to three schedule values.

    On a log scale, the middle value lies at the same fraction of the decay as in `default`.
    """
    if value is None:
        return default
    initial, final = value if np.shape(value) == (2,) else (value, value)
    validate_parameter(name, initial, [POSITIVE_NUMBER])
    validate_parameter(name, final, [POSITIVE_NUMBER])
    default_initial, default_middle, default_final = default
    decay_fraction = 0.5
    if default_final < default_initial:
        decay_fraction = np.log(default_middle / default_initial) / np.log(default_final / default_initial)
    return float(initial), float(initial * (final / initial) ** decay_fraction), float(final)
