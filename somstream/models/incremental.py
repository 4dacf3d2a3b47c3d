"""Continual learning for SOM and KMER: `learn_one` and `partial_fit`.

The unit and offset of a stream are not known in advance, so the scaling is updated as samples arrive: at a feature's
first value, and at scheduled step counts. Updates depend only on the samples, never on batch boundaries.

During a *warm-up* the input samples are also buffered, to fit the preparation and to detect an initial outlier.
"""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
from numpy import asarray
from numpy.typing import ArrayLike

from somstream.core.checkpoint import CheckpointState
from somstream.core.errors import InputError
from somstream.models.base import BaseMapEstimator
from somstream.models.codebook import Codebook
from somstream.models.kernels.online_update import SCALING_UPDATE_REQUIRED, learn_kmer_sample, learn_som_sample
from somstream.models.lattice import Lattice
from somstream.models.map_arrays import MapArrays
from somstream.models.preprocessing import reject_infinite_values
from somstream.models.validation import fill_masked_values, validate_sample_weight

# A `Codebook` method that learns encoded rows with optional sample weights.
LearningMethod = Callable[[Codebook, np.ndarray, np.ndarray | None], Any]

# A preparation is fitted to this many initial samples.
WARM_UP_SAMPLE_COUNT = 1024
_MAX_SCALING_UPDATE_INTERVAL = 16_384

# Module constants, because each attribute lookup in `np` costs `learn_one` a few percent.
_FLOAT64 = np.dtype(np.float64)
_UNLABELED_SAMPLE_TYPES = (np.ndarray, list, tuple)


class BaseIncrementalMap(BaseMapEstimator):
    """Base class of the estimators that can also learn from a stream."""

    # The shape of a sample that `learn_one` may pass directly to a kernel, or None while that path is disabled.
    _fast_path_shape: tuple[int] | None = None
    # The buffered input samples during a warm-up, and None at other times.
    _warm_up_samples: list[np.ndarray] | None
    # The step count at which `_reinitialize_after_outlier` is called, or 0 for never.
    _outlier_check_step = 0

    def learn_one(self, x: ArrayLike) -> int:
        """Learn one sample.

        Parameters
        ----------
        x : array-like of shape (n_features,)
            The sample, in any unit. NaN features are neither matched nor learned.

        Returns
        -------
        winner : int
            The best-matching neuron before the sample was learned, or -1 if every feature is NaN.

        Raises
        ------
        InputError
            If `x` has the wrong shape, or is non-numeric, infinite or out of range. The estimator is unchanged.
        """
        try:
            sample = asarray(x, _FLOAT64, "C") if type(x) in _UNLABELED_SAMPLE_TYPES else self._convert_sample(x)
        except (TypeError, ValueError) as error:
            raise InputError(f"x must hold one number per feature: {error}") from None
        if sample.shape == self._fast_path_shape:
            # The kernel is called directly, because an additional Python call would be a measurable overhead.
            codebook = self._codebook
            learn_sample = learn_kmer_sample if codebook.is_kmer else learn_som_sample
            winner = learn_sample(
                sample,
                self._encoding_buffer,
                self._preprocessor.scaling_table,
                codebook.neuron_blocks,
                codebook.feature_statistics,
                codebook.parameters,
            )
            if winner != SCALING_UPDATE_REQUIRED:
                return winner
        if sample.ndim != 1:
            raise InputError(
                f"x has shape {sample.shape}, but learn_one takes one sample. For a batch, use partial_fit"
            )
        return int(self._validate_and_learn(sample[None], None, Codebook.learn_rows)[0])

    def partial_fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn a batch of samples in order, continuing from the current state.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Samples, in any unit. NaN and masked values are missing.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative factors on the learning rate of each sample.

        Returns
        -------
        self : object
            The updated estimator.

        Raises
        ------
        InputError
            If `X` has the wrong shape, or is non-numeric, infinite or out of range. The estimator is unchanged.
        """
        self._validate_and_learn(X, sample_weight, self._learn_batch)
        return self

    @property
    def lattice_(self) -> Lattice:
        """The positions and adjacency of the neurons."""
        self._require_fitted()
        return self._codebook.lattice

    @property
    def n_samples_seen_(self) -> int:
        """The number of learning steps. `fit` may learn a row several times."""
        self._require_fitted()
        return self._codebook.step_count

    def to_arrays(self) -> tuple[MapArrays, np.ndarray]:
        """Export the map as NumPy arrays.

        Returns
        -------
        arrays : MapArrays
            The weights, scaling, hits and error curve.
        neuron_indices : ndarray of shape (n_neurons,)
            For each neuron of `arrays`, its row in `weights_`.
        """
        arrays = self._build_map_arrays(self._codebook, getattr(self, "hits_", None), self.error_curve_)
        return arrays, np.arange(self.lattice_.size)

    @classmethod
    def from_arrays(cls, arrays: MapArrays) -> Self:
        """Create a fitted estimator from NumPy arrays.

        Parameters
        ----------
        arrays : MapArrays
            A trained map of this estimator's kind.

        Returns
        -------
        estimator : object
            An estimator that continues learning at the final width and rate of its schedule.
        """
        kmer_parameters = {"rho": arrays.rho} if arrays.kind == "kmer" else {}
        model = cls(arrays.shape, lattice=arrays.lattice, **kmer_parameters)
        model._validate_parameters()
        model.n_features_in_ = arrays.weights.shape[1]
        model._preprocessor = model._create_preprocessor()
        model._preprocessor.set_scaling(*arrays.get_scaling())
        model._preprocessor.fit_encoding(arrays.weights)
        encoded_weights = model._preprocessor.encode_rows(np.array(arrays.weights, np.float64, order="C"))
        model._codebook = model._create_codebook(None)
        model._codebook.weights = encoded_weights
        model._codebook.initialize_feature_statistics(encoded_weights)
        if arrays.radii is not None:
            model._codebook.radii = arrays.radii / model._preprocessor.unit
        if arrays.hits is not None:
            model.hits_ = arrays.hits
        model._enable_online_learning()
        return model

    def get_state(self) -> CheckpointState:
        return super().get_state() | {"early": self._warm_up_samples}

    @classmethod
    def from_state(cls, state: CheckpointState) -> Self:
        model = super().from_state(state)
        model._warm_up_samples = state["early"]
        model._update_fast_path()
        return model

    @abstractmethod
    def _create_codebook(self, sample_count: int | None) -> Codebook:
        """Return an untrained codebook for a data set of `sample_count` samples, or for a stream if it is None."""

    def _learn_batch(self, codebook: Codebook, Z: np.ndarray, sample_weights: np.ndarray | None) -> None:
        """The `LearningMethod` of `partial_fit`."""
        codebook.learn_rows(Z, sample_weights)

    def _reinitialize_after_outlier(self, X: np.ndarray) -> None:
        """Hook that receives the first `_outlier_check_step` samples of a stream."""

    def _start_stream(self, X: np.ndarray) -> None:
        """Create an untrained map for a stream whose first batch is `X`."""
        self._validate_parameters()
        self._preprocessor = self._create_preprocessor()
        self._codebook = self._create_codebook(None)
        self._codebook.choose_initial_center(self._create_rng())
        self._warm_up_samples = None
        self._fast_path_shape = None

    def _enable_online_learning(self) -> None:
        """Let a trained map continue at the end of its schedule, with its current scaling."""
        self._codebook.finish_schedule()
        self._codebook.steps_until_scaling_update = _MAX_SCALING_UPDATE_INTERVAL
        # Counts above the length of a warm-up keep a later warm-up from rescaling these features.
        self._codebook.value_counts[:] = 4 * WARM_UP_SAMPLE_COUNT * self._preprocessor.is_feature_known
        self._warm_up_samples = None
        self._update_fast_path()

    def _update_fast_path(self) -> None:
        """Enable the single-sample kernels if possible. They neither buffer samples nor apply log transforms."""
        self._encoding_buffer = np.empty((1, self.n_features_in_), np.float32)
        is_enabled = self._warm_up_samples is None and not self._preprocessor.has_log_features
        self._fast_path_shape = (self.n_features_in_,) if is_enabled else None

    def _convert_sample(self, x: Any) -> np.ndarray:
        """Convert a Series, a masked array or another array-like to float64, checking its labels if it has any."""
        feature_names = getattr(self, "feature_names_in_", None)
        if feature_names is not None and hasattr(x, "keys") and list(x.keys()) != feature_names.tolist():
            raise InputError(f"x has the features {list(x.keys())}; expected {feature_names.tolist()}")
        return np.array(fill_masked_values(x), np.float64)

    def _validate_and_learn(self, X: Any, sample_weight: ArrayLike | None, learn: LearningMethod) -> Any:
        """Learn all of `X`, or raise and leave the estimator unchanged. Return the last result of `learn`."""
        if self.__sklearn_is_fitted__():
            X = self._validate_rows(X)
            sample_weights = validate_sample_weight(sample_weight, len(X))
            if sample_weights is None and len(X) <= self._codebook.steps_until_scaling_update:
                Z, unencodable_count = self._preprocessor.try_encode_rows(X)
                if not unencodable_count:
                    # Nothing can fail from here on, so no copy is needed.
                    return self._learn_encoded_rows(X, Z, None, learn)
            reject_infinite_values(X)
            candidate = self._copy_estimator()
            candidate._codebook = copy(self._codebook)
            candidate._preprocessor = copy(self._preprocessor)
        else:
            candidate = self._copy_unfitted()
            X = candidate._validate_rows(X, reset=True)
            sample_weights = validate_sample_weight(sample_weight, len(X))
            reject_infinite_values(X)
            candidate._start_stream(X)
        winners = candidate._learn_with_scaling_updates(X, sample_weights, learn)
        self.__dict__ = candidate.__dict__
        return winners

    def _learn_encoded_rows(
        self, X: np.ndarray, Z: np.ndarray, sample_weights: np.ndarray | None, learn: LearningMethod
    ) -> Any:
        if self._warm_up_samples is not None:
            learned_rows = X[~np.isnan(Z).all(axis=1)].astype(np.float64)
            # A new list, because a shallow copy of the estimator may share the current one.
            self._warm_up_samples = [*self._warm_up_samples, *learned_rows]
        return learn(self._codebook, Z, sample_weights)

    def _learn_with_scaling_updates(
        self, X: np.ndarray, sample_weights: np.ndarray | None, learn: LearningMethod
    ) -> Any:
        """Learn `X` in chunks, each of which ends at a scheduled scaling update or before an unencodable row."""
        row_indices = np.arange(len(X))
        if sample_weights is not None or np.isnan(X[:, 0]).any():
            is_learnable = ~np.isnan(X).all(axis=1)
            if sample_weights is not None:
                is_learnable &= sample_weights > 0
                sample_weights = sample_weights[is_learnable]
            X = X[is_learnable]
            row_indices = row_indices[is_learnable]

        winners = [-1]
        start = 0
        while start < len(X):
            first_row = X[start : start + 1]
            _, unencodable_count = self._preprocessor.try_encode_rows(first_row)
            if unencodable_count or self._codebook.steps_until_scaling_update <= 0:
                self._update_scaling(X[start].astype(np.float64))
                # Raises if the row is still out of range.
                self._preprocessor.encode_rows(first_row, row_indices[start])
            rows = X[start : start + self._codebook.steps_until_scaling_update]
            Z, unencodable_count = self._preprocessor.try_encode_rows(rows)
            row_count = len(rows)
            if unencodable_count:
                row_count = int(self._preprocessor.find_unencodable_values(rows).any(axis=1).argmax())
            chunk_weights = None if sample_weights is None else sample_weights[start : start + row_count]
            winners = self._learn_encoded_rows(rows[:row_count], Z[:row_count], chunk_weights, learn)
            start += row_count
        return winners

    def _update_scaling(self, sample: np.ndarray) -> None:
        """Fit the scaling to the map and to `sample`, which is learned next. Then schedule the next update."""
        step_count = self._codebook.step_count
        is_new_feature = ~np.isnan(sample) & ~self._preprocessor.is_feature_known
        is_warming_up = self._warm_up_samples is not None
        is_fitting_preparation = self.preparation != "none" and (is_new_feature.any() or is_warming_up)
        needs_outlier_check = self._outlier_check_step > 0 and step_count == 0
        if not is_warming_up and (is_fitting_preparation or needs_outlier_check):
            self._warm_up_samples = []

        # Rescaling rounds the weights, so it is skipped while they are well within the encoded range.
        weights = self._codebook.get_first_block_weights()
        extent = float(np.ptp(weights, axis=0).max())
        if is_new_feature.any() or is_fitting_preparation or not self._is_well_scaled(weights, extent, sample):
            self._rescale_map(sample, is_new_feature, is_single_point=extent == 0)

        if self._warm_up_samples and step_count == self._outlier_check_step:
            self._reinitialize_after_outlier(np.array(self._warm_up_samples))
        warm_up_length = WARM_UP_SAMPLE_COUNT if is_fitting_preparation else self._outlier_check_step
        if self._warm_up_samples is not None and len(self._warm_up_samples) >= warm_up_length:
            self._warm_up_samples = None

        self._schedule_scaling_update(is_fitting_preparation)
        self._update_fast_path()

    def _is_well_scaled(self, weights: np.ndarray, extent: float, sample: np.ndarray) -> bool:
        """Return whether the `extent` of the encoded `weights` is moderate, and not small against their offset."""
        if extent == 0:
            # All neurons are still at one point, so the distance of `sample` from it substitutes for the extent.
            Z, _ = self._preprocessor.try_encode_rows(sample[None])
            extent = float(np.fmax.reduce(np.abs(Z[0] - weights[0])))
        offset = float(np.abs(weights).max())
        return offset / 16 <= extent and 1e-6 < extent < 1e6

    def _schedule_scaling_update(self, is_fitting_preparation: bool) -> None:
        """Between updates, the sample count doubles while a preparation is being fitted, and else grows 32-fold."""
        step_count = self._codebook.step_count
        if is_fitting_preparation and self._warm_up_samples is not None:
            interval = max(len(self._warm_up_samples), 1)
        else:
            interval = min(31 * step_count + 1, _MAX_SCALING_UPDATE_INTERVAL)
        if step_count < self._outlier_check_step:
            interval = min(interval, self._outlier_check_step - step_count)
        self._codebook.steps_until_scaling_update = interval

    def _rescale_map(self, sample: np.ndarray, is_new_feature: np.ndarray, is_single_point: bool) -> None:
        """Refit the preprocessor, and convert the codebook to the new encoding."""
        codebook = self._codebook
        preprocessor = self._preprocessor
        old_factors = preprocessor.encoding_factors
        was_feature_known = preprocessor.is_feature_known

        # The last row holds the feature means, which are converted together with the weights.
        points = preprocessor.decode_rows(np.vstack([codebook.weights, codebook.feature_means]))
        points[:, is_new_feature] = sample[is_new_feature]
        weights = points[:-1]

        if self._warm_up_samples is not None and self.preparation != "none":
            # Features with values from before this warm-up keep their scaling.
            is_scaling_fixed = codebook.value_counts > len(self._warm_up_samples) + 1
            warm_up_rows = np.vstack([*self._warm_up_samples, sample])
            preprocessor.fit_preparation(np.where(is_scaling_fixed, np.nan, warm_up_rows))
        preprocessor.fit_encoding(np.vstack([weights, sample]) if is_single_point else weights)

        encoded_points, _ = preprocessor.try_encode_rows(points)
        encoded_points = np.nan_to_num(encoded_points)
        is_rescaled = was_feature_known & (not preprocessor.is_unit_length)
        scale_ratios = np.where(is_rescaled, preprocessor.encoding_factors / old_factors, 1)
        codebook.apply_rescaling(encoded_points[:-1], encoded_points[-1], scale_ratios, preprocessor.is_feature_known)
