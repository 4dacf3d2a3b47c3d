"""The base class of SOM, KMER and GHSOM: training from scratch, and the saved state."""

from abc import abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from somstream.core.checkpoint import CheckpointState
from somstream.core.errors import InputError
from somstream.models.codebook import Codebook, DistanceMetric
from somstream.models.map_arrays import MapArrays
from somstream.models.parameter_constraints import Interval, StrOptions
from somstream.models.preprocessing import PREPARATIONS, FeaturePreprocessor, reject_infinite_values
from somstream.models.queries import QueryableMap
from somstream.models.training import ProgressCallback, ignore_progress
from somstream.models.training_set import TrainingSet, build_training_set
from somstream.models.validation import validate_sample_weight


class BaseMapEstimator(QueryableMap):
    """Base class of the map estimators.

    A call that raises leaves the estimator unchanged: training works on a copy, whose attributes replace the
    estimator's on success. Weights are in the units of `X`. Distances and errors are in the prepared space, which is
    the same unless `preparation` or `feature_weights` is set.
    """

    # `Lattice` validates shape and lattice, and `FeaturePreprocessor` validates feature_weights.
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "preparation": [StrOptions(set(PREPARATIONS)), list, tuple],
        "n_jobs": [Interval(Integral, -1, None, closed="left"), None],
    }

    preparation: str | Sequence[str]
    feature_weights: ArrayLike | None

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        progress: ProgressCallback | None = None,
    ) -> Self:
        """Train the map from scratch.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples, in any unit. NaN and masked values are missing.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. Samples with more weight attract more neurons. Integers count as repetitions.
        progress : callable, optional
            Called with the fraction of the training that is done, from 0 to 1.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        InputError
            If `X` is empty, non-numeric, infinite or out of range.
        ConfigError
            If a parameter of the estimator is invalid.
        """
        self._validate_parameters()
        candidate = self._copy_unfitted()
        X = candidate._validate_rows(X, reset=True)
        reject_infinite_values(X)
        candidate._preprocessor = candidate._create_preprocessor()
        training_set = build_training_set(X, validate_sample_weight(sample_weight, len(X)), candidate._preprocessor)
        candidate._train_map(training_set, candidate._create_rng(), progress or ignore_progress)
        candidate.labels_ = candidate._find_winners(X)
        # The offset of 1 gives unmatched rows, whose label is -1, a bin that is then dropped.
        candidate.hits_ = np.bincount(candidate.labels_ + 1, minlength=candidate._n_features_out + 1)[1:]
        self.__dict__ = candidate.__dict__
        return self

    def fit_predict(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """Train the map from scratch, and return the best-matching neuron for each training sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training samples. NaN and masked values are missing.
        y : ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights, as for `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Row indices into `weights_`, or -1 where every feature is NaN.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def move_neuron(self, neuron: int, x: ArrayLike) -> None:
        """Set the weights of one neuron, so that it represents a case that training had too few samples of.

        Parameters
        ----------
        neuron : int
            A row index into `weights_`.
        x : array-like of shape (n_features,)
            The new weights, in the units of `X`. A NaN leaves that weight unchanged.
        """
        Z = self._validate_and_encode(np.reshape(x, (1, -1)))
        if not 0 <= neuron < self._n_features_out:
            raise InputError(f"neuron {neuron} is out of range: the map has {self._n_features_out} neurons")
        self._codebook.set_neuron_weights(neuron, Z[0])

    def get_state(self) -> CheckpointState:
        """Return the parameters and the learned state. `files.models.save_model` writes them to a file.

        Returns
        -------
        state : dict
            Values that `core.packing.pack` accepts. It may share arrays with the estimator.
        """
        self._require_fitted()
        parameters = self.get_params()
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        return {
            "parameters": {name: np.asarray(value).tolist() for name, value in parameters.items()},
            "names": list(getattr(self, "feature_names_in_", [])),
            "hits": getattr(self, "hits_", None),
            "frame": self._preprocessor.get_state(),
            "codebook": self._codebook.get_state(),
        }

    @classmethod
    def from_state(cls, state: CheckpointState) -> Self:
        """Create a fitted estimator from a saved state.

        Parameters
        ----------
        state : dict
            The result of `get_state`.

        Returns
        -------
        estimator : object
            An estimator with the saved parameters, except that `n_jobs` is None.
        """
        parameters = {
            name: tuple(value) if isinstance(value, list) else value for name, value in state["parameters"].items()
        }
        model = cls(**parameters)
        model.n_jobs = None
        model._validate_parameters()
        model._codebook = Codebook.from_state(state["codebook"])
        model.n_features_in_ = model._codebook.feature_count
        model._preprocessor = model._create_preprocessor()
        model._preprocessor.load_state(state["frame"])
        if state["names"]:
            model.feature_names_in_ = np.array(state["names"], object)
        if state["hits"] is not None:
            model.hits_ = np.asarray(state["hits"], np.int64).reshape(model._n_features_out)
        return model

    @abstractmethod
    def _train_map(self, training_set: TrainingSet, rng: np.random.Generator, progress: ProgressCallback) -> None:
        """Create and train `_codebook`. `_preprocessor` is already fitted."""

    def _get_metric(self) -> DistanceMetric:
        return DistanceMetric.EUCLIDEAN

    def _build_map_arrays(self, codebook: Codebook, hits: np.ndarray | None, curve: np.ndarray | None) -> MapArrays:
        center, spread, log_floor = self._preprocessor.get_scaling()
        return MapArrays(
            kind="som",
            shape=codebook.lattice.shape,
            lattice=codebook.lattice.kind,
            weights=self._preprocessor.decode_rows(codebook.weights),
            hits=hits,
            centre=center,
            spread=spread,
            log_floor=log_floor,
            curve=curve,
        )

    def _create_preprocessor(self) -> FeaturePreprocessor:
        return FeaturePreprocessor(self.n_features_in_, self.preparation, self.feature_weights, self._get_metric())

    def _copy_estimator(self) -> Self:
        """Return a shallow copy."""
        estimator = object.__new__(type(self))
        estimator.__dict__ = dict(vars(self))
        return estimator

    def _copy_unfitted(self) -> Self:
        estimator = self._copy_estimator()
        for name in ("_codebook", "labels_", "hits_", "feature_names_in_"):
            estimator.__dict__.pop(name, None)
        return estimator
