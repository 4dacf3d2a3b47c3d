"""Van Hulle's kernel-based maximum entropy learning rule (kMER). N is the number of neurons."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from somstream.core.errors import ConfigError
from somstream.models.codebook import Codebook, LearningRule
from somstream.models.incremental import BaseIncrementalMap
from somstream.models.kmer_training import initialize_codebook, train_kmer
from somstream.models.lattice import Lattice
from somstream.models.map_arrays import MapArrays
from somstream.models.parameter_constraints import POSITIVE_INTEGER, POSITIVE_NUMBER, StrOptions
from somstream.models.preprocessing import compute_medians
from somstream.models.schedules import create_kmer_schedule
from somstream.models.training import ProgressCallback
from somstream.models.training_set import TrainingSet

_RULES_BY_NAME = {
    "optimised": LearningRule.KMER_OPTIMIZED,
    "online": LearningRule.KMER_ONLINE,
    "batch": LearningRule.KMER_BATCH,
}

# Automatic sizing aims for this many training samples to activate each neuron.
SAMPLES_PER_NEURON = 30
_MAX_AUTO_NEURON_COUNT = 400

# In multiples of the median deviation of a stream's first samples.
_OUTLIER_WEIGHT_DEVIATIONS = 20
_MAX_INLIER_DEVIATIONS = 5


class KMER(BaseIncrementalMap):
    """Kernel-based maximum entropy map, in which every neuron is active for the same fraction of samples.

    Each of the N neurons has a center and a radius, and is active for the samples within that radius. The radii adapt
    until each neuron's activation rate is `rho / N`, so the map follows the density of the data.

    Parameters
    ----------
    shape : int, (int, int) or "auto", default=(4, 4)
        The numbers of rows and columns, or the length of a chain. "auto" needs `fit`, and gives about
        `rho * n_samples / 30` neurons, up to about 400.
    rho : float or "auto", default=2.0
        The mean number of neurons that a sample activates, below N. "auto" gives `max(1, 30 * N / n_samples)`, up to
        N / 2.
    lattice : {"rectangular", "hexagonal", "chain"}, default="rectangular"
        The arrangement of the neurons.
    rule : {"optimised", "online", "batch"}, default="optimised"
        The update rule. In a stream, "batch" is replaced by "online".
    preparation : {"none", "max", "standardise", "log"} or a list with one for each feature, default="none"
        The scaling of each feature, as for `SOM`.
    feature_weights : array-like of shape (n_features,), optional
        Non-negative factors on each feature's term in the distance.
    steps : int, optional
        The number of training steps. The default is `max(6000, 100 * N)`. In `fit`, a map of more than 60 neurons
        is by default ordered by the batch map, and then takes `max(3000, 15 * N)` steps.
    n_jobs : int, optional
        The number of threads in `fit` and `predict`: 1 by default, and -1 for all cores. It does not affect results.
    random_state : int, Generator or RandomState, optional
        The seed for initialization and sampling.

    Attributes
    ----------
    weights_ : ndarray of shape (n_neurons, n_features)
        A copy of the centers, in the units of `X`. A feature that never had a value is 0.
    scaled_weights_ : ndarray of shape (n_neurons, n_features)
        The centers in the prepared space, in which distances are measured.
    radii_ : ndarray of shape (n_neurons,)
        The radii in the prepared space.
    rho_ : float
        The value of `rho` in use.
    density_, log_density_ : ndarray of shape (n_neurons,)
        The estimated probability density at each center in the prepared space, and its natural logarithm.
    rmse_curve_, error_curve_ : ndarray of shape (n_points, 2)
        The number of samples learned, and the RMSE of the recent activation rates from `rho / N`.
    lattice_ : Lattice
        The positions and adjacency of the neurons.
    labels_ : ndarray of shape (n_samples,)
        The best-matching neuron of each row passed to `fit`.
    hits_ : ndarray of shape (n_neurons,)
        The number of those rows that each neuron won.
    n_samples_seen_ : int
        The number of learning steps.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from somstream import KMER
    >>> X = np.random.default_rng(0).normal(size=(5000, 2))
    >>> kmer = KMER(shape=(4, 4), rho=2, random_state=0).fit(X)
    >>> active_counts = kmer.activations(X).sum(axis=1)
    >>> round(float(active_counts.mean()), 1)
    2.0
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseIncrementalMap._parameter_constraints,
        "rho": [POSITIVE_NUMBER, StrOptions({"auto"})],
        "rule": [StrOptions(set(_RULES_BY_NAME))],
        "steps": [POSITIVE_INTEGER, None],
    }

    _outlier_check_step = 64

    def __init__(
        self,
        shape: int | tuple[int, int] | str = (4, 4),
        *,
        rho: float | str = 2.0,
        lattice: str = "rectangular",
        rule: str = "optimised",
        preparation: str | Sequence[str] = "none",
        feature_weights: ArrayLike | None = None,
        steps: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.shape = shape
        self.rho = rho
        self.lattice = lattice
        self.rule = rule
        self.preparation = preparation
        self.feature_weights = feature_weights
        self.steps = steps
        self.n_jobs = n_jobs
        self.random_state = random_state

    def activations(self, X: ArrayLike) -> np.ndarray:
        """Return which neurons each sample activates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples. With NaN features, the distance is multiplied by `sqrt(n_features / n_present)`.

        Returns
        -------
        is_active : boolean ndarray of shape (n_samples, n_neurons)
            Whether the sample lies within the neuron's radius. A row may have any number of true values, including 0.
        """
        Z = self._validate_and_encode(X)
        return self._codebook.compute_activations(Z)

    def memberships(self, X: ArrayLike) -> np.ndarray:
        """Return each sample's fuzzy membership of each neuron.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input samples, as for `activations`.

        Returns
        -------
        memberships : ndarray of shape (n_samples, n_neurons)
            Equal values that sum to 1 over the active neurons, and 0 for the others.
        """
        is_active = self.activations(X)
        return is_active / np.maximum(is_active.sum(axis=1, keepdims=True), 1)

    @property
    def rho_(self) -> float:
        """The value of `rho` in use."""
        self._require_fitted()
        return self._codebook.rho

    @property
    def radii_(self) -> np.ndarray:
        """The radii (n_neurons,) in the prepared space."""
        self._require_fitted()
        return np.maximum(self._codebook.radii, 0, dtype=np.float64) * self._preprocessor.unit

    @property
    def log_density_(self) -> np.ndarray:
        """Shape (n_neurons,): the log of ρ/N divided by the volume of each neuron's ball in the prepared space."""
        radii = self.radii_
        dimension_count = int(self._preprocessor.is_feature_known.sum())
        log_unit_ball_volume = dimension_count / 2 * math.log(math.pi) - math.lgamma(dimension_count / 2 + 1)
        with np.errstate(divide="ignore"):
            return math.log(self.rho_ / len(radii)) - log_unit_ball_volume - dimension_count * np.log(radii)

    @property
    def density_(self) -> np.ndarray:
        """The probability density at each center. In many dimensions it can overflow float64: use `log_density_`."""
        return np.exp(self.log_density_)

    @property
    def rmse_curve_(self) -> np.ndarray:
        """Shape (n_points, 2): the number of samples learned, and the RMSE of the recent activation rates from ρ/N."""
        self._require_fitted()
        return self._codebook.error_curve

    error_curve_ = rmse_curve_

    def to_arrays(self) -> tuple[MapArrays, np.ndarray]:
        arrays, neuron_indices = super().to_arrays()
        return replace(arrays, kind="kmer", radii=self.radii_, rho=self.rho_), neuron_indices

    def _create_codebook(self, sample_count: int | None) -> Codebook:
        is_stream = sample_count is None
        lattice = Lattice(self._resolve_shape(sample_count), self.lattice)
        rho = self._resolve_rho(lattice, sample_count)
        codebook = Codebook(lattice, self.n_features_in_, _RULES_BY_NAME[self.rule], rho=rho)
        codebook.schedule = create_kmer_schedule(lattice, self.steps, is_stream)
        if is_stream:
            codebook.convert_batch_rule_to_online()
        return codebook

    def _resolve_shape(self, sample_count: int | None) -> Any:
        if not (isinstance(self.shape, str) and self.shape == "auto"):
            return self.shape
        if sample_count is None:
            raise ConfigError('shape="auto" needs the number of samples: use fit, or set a shape such as (4, 4)')
        rho = 1 if isinstance(self.rho, str) else self.rho
        neuron_count = min(max(rho * sample_count / SAMPLES_PER_NEURON, 2 * rho, 2), _MAX_AUTO_NEURON_COUNT)
        row_count = 1 if self.lattice == "chain" else int(neuron_count**0.5)
        return row_count, round(neuron_count / row_count)

    def _resolve_rho(self, lattice: Lattice, sample_count: int | None) -> float:
        if not isinstance(self.rho, str):
            return self.rho
        rho = SAMPLES_PER_NEURON * lattice.size / (sample_count or np.inf)
        return min(max(1, rho), lattice.size / 2)

    def _reinitialize_after_outlier(self, X: np.ndarray) -> None:
        """Reinitialize the map from `X` if its weights are far from those samples.

        The weights start at the first sample. If that is an outlier, updates of a bounded size take long to recover.
        """
        codebook = self._codebook
        preprocessor = self._preprocessor
        rows = preprocessor.prepare_rows(X)
        weights = preprocessor.prepare_rows(preprocessor.decode_rows(codebook.weights))
        medians = compute_medians(rows)
        row_deviations = np.fmax.reduce(np.abs(rows - medians), axis=1)
        median_deviation = np.median(row_deviations)
        if 0 < _OUTLIER_WEIGHT_DEVIATIONS * median_deviation < np.nanmax(np.abs(weights - medians)):
            preprocessor.fit_encoding(X)
            inliers, _ = preprocessor.try_encode_rows(X[row_deviations <= _MAX_INLIER_DEVIATIONS * median_deviation])
            initialize_codebook(codebook, TrainingSet(inliers), self._create_rng())
            codebook.radius_spreads = codebook.radii

    def _train_map(self, training_set: TrainingSet, rng: np.random.Generator, progress: ProgressCallback) -> None:
        codebook = train_kmer(partial(self._create_codebook, training_set.sample_count), training_set, rng, progress)
        codebook.convert_batch_rule_to_online()
        codebook.schedule = create_kmer_schedule(codebook.lattice)
        self._codebook = codebook
        self._enable_online_learning()
        progress(1.0)
