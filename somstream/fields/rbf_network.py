"""A radial basis function network as a scikit-learn regressor, and the placement of its centers."""

from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from somstream.core.errors import InputError
from somstream.fields.exact_interpolation import select_exact_width, solve_exact_weights
from somstream.fields.kernels import KERNELS
from somstream.models.parameter_constraints import Interval, StrOptions

MAX_CENTERS = 5000
_MAX_AUTO_CENTERS = 512
# Candidate widths, in units of the mean distance between neighboring centers.
_RELATIVE_WIDTHS = (0.7, 1.4, 2.8, 5.6)
_EXACT_WIDTHS = tuple(2.0 ** np.arange(-1, 3.5, 0.5))
_MIN_LEVERAGE_COMPLEMENT = 1e-6
# Candidate ridge penalties, as fractions of the largest eigenvalue of the hidden layer's scatter matrix.
_RELATIVE_RIDGES = 10.0 ** np.arange(-13, 1)
_MIN_SAMPLES_FOR_HOLDOUT = 10
_MAX_SELECTION_SAMPLES = 3000
_WARM_UP_SAMPLE_COUNT = 1024
_BATCH_SIZE = 16
_ACTIVATIONS_PER_CHUNK = 2**18
_MAX_MAGNITUDE = 1e100


def _compute_kmeans_centers(points: np.ndarray, center_count: int, rng: np.random.RandomState) -> np.ndarray:
    return KMeans(center_count, n_init=1, max_iter=30, random_state=rng).fit(points).cluster_centers_


def _compute_competitive_centers(points: np.ndarray, center_count: int, rng: np.random.RandomState) -> np.ndarray:
    """Run competitive learning: each point in turn moves the nearest center toward itself, at a decaying rate."""
    centers, _ = kmeans_plusplus(points, center_count, random_state=rng)
    for learning_rate in (0.5, 0.25, 0.12, 0.06):
        for point in points[rng.permutation(len(points))]:
            offsets = point - centers
            winner = np.einsum("ij,ij->i", offsets, offsets).argmin()
            centers[winner] += learning_rate * offsets[winner]
    return centers


_CENTER_ALGORITHMS = {"kmeans": _compute_kmeans_centers, "competitive": _compute_competitive_centers}


def _drop_masked_samples(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    check_consistent_length(X, y)
    is_masked = np.zeros(len(X), bool)
    for array in (X, y):
        is_masked |= np.ma.getmaskarray(array).reshape(len(X), -1).any(axis=1)
    return np.asarray(X)[~is_masked], np.asarray(y)[~is_masked]


class RBFNetwork(RegressorMixin, BaseEstimator):
    """Radial basis function regression, `f(x) = b + Σ w_k φ(|x − c_k| / width)`, on standardized inputs.

    To map station values in a plane, use `Field` instead.

    Parameters
    ----------
    n_centres : int or "auto", default="auto"
        The number of hidden units, at most 5,000. "auto" selects up to 512 by the error on a held-out fifth of the
        samples. One center for each sample gives exact interpolation.
    kernel : str, default="multiquadric"
        The radial function φ: "exponential", "matern32", "matern52", "gaussian", "multiquadric",
        "inverse_multiquadric", "linear" or "thin_plate".
    centres : {"kmeans", "competitive"}, default="kmeans"
        The algorithm that places the centers.
    training : {"ridge", "momentum"}, default="ridge"
        How `fit` computes the weights: by ridge regression, or by gradient descent with momentum.
    width : float, optional
        The kernel's length scale in standardized units. By default it is selected by leave-one-out error.
    ridge : float, optional
        The L2 penalty on the weights. By default it is selected by leave-one-out error.
    momentum : float, default=0.9
        The momentum of gradient descent, in [0, 1). Also used by `partial_fit` and `learn_one`.
    learning_rate : float, default=0.03
        The step size of gradient descent, in (0, 1]. Also used by `partial_fit` and `learn_one`.
    epochs : int, default=30
        The number of passes over the samples with `training="momentum"`.
    random_state : int, RandomState or None, default=None
        The seed for shuffling and for placing the centers.

    Attributes
    ----------
    n_centres_ : int
        The number of centers in use.
    centres_ : ndarray of shape (n_centres_, n_features)
        The centers, in the units of `X`.
    weights_ : ndarray of shape (n_centres_,)
        The output weights, which apply to the mean-centered hidden activations.
    intercept_ : float
        The output bias, in the unit of `y`.
    width_ : float
        The kernel width in use, in standardized units.
    ridge_ : float
        The L2 penalty in use.
    holdout_errors_ : ndarray of shape (n_candidates, 2)
        The center count and held-out RMSE of each candidate. It is empty unless `n_centres` is "auto" and there are
        at least 10 samples.
    n_features_in_ : int
        The number of input features.

    Examples
    --------
    >>> import numpy as np
    >>> from somstream import RBFNetwork
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> network = RBFNetwork(12, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> network.predict([[np.pi / 2]]).round(2)
    array([1.])
    >>> network.learn_one([3.0], np.sin(3.0))
    >>> network.centres_.shape
    (12, 1)
    """

    _parameter_constraints: ClassVar[dict] = {
        "n_centres": [Interval(Integral, 1, MAX_CENTERS, closed="both"), StrOptions({"auto"})],
        "kernel": [StrOptions(set(KERNELS))],
        "centres": [StrOptions(set(_CENTER_ALGORITHMS))],
        "training": [StrOptions({"ridge", "momentum"})],
        "width": [Interval(Real, 0, None, closed="neither"), None],
        "ridge": [Interval(Real, 0, None, closed="left"), None],
        "momentum": [Interval(Real, 0, 1, closed="left")],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "epochs": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_centres: int | str = "auto",
        *,
        kernel: str = "multiquadric",
        centres: str = "kmeans",
        training: str = "ridge",
        width: float | None = None,
        ridge: float | None = None,
        momentum: float = 0.9,
        learning_rate: float = 0.03,
        epochs: int = 30,
        random_state: Any = None,
    ) -> None:
        self.n_centres = n_centres
        self.kernel = kernel
        self.centres = centres
        self.training = training
        self.width = width
        self.ridge = ridge
        self.momentum = momentum
        self.learning_rate = learning_rate
        self.epochs = epochs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Place the centers and compute the weights, discarding any earlier training.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite training inputs. Each feature may have its own unit.
        y : array-like of shape (n_samples,)
            Finite target values. A sample with a masked input or target is left out.

        Returns
        -------
        self : RBFNetwork
        """
        self._validate_params()
        inputs, targets = self._validate_samples(X, y, reset=True)
        self._train_network(inputs, targets)
        self._warm_up_batches: list[tuple[np.ndarray, np.ndarray]] | None = None
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Update the weights by gradient descent with momentum, one step for each sample.

        Without an earlier `fit`, the network is retrained from scratch each time the sample count doubles, until it
        has seen 1,024 samples. After that the centers are fixed.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite training inputs.
        y : array-like of shape (n_samples,)
            Finite target values.

        Returns
        -------
        self : RBFNetwork
        """
        if np.ma.is_masked(X) or np.ma.is_masked(y):
            X, y = _drop_masked_samples(X, y)
            if not len(y):
                return self
        is_first_call = not hasattr(self, "weights_")
        if is_first_call:
            self._validate_params()
        inputs, targets = self._validate_samples(X, y, reset=is_first_call)
        if is_first_call:
            self._warm_up_batches = []
            self._sample_count_at_training = 0
        self._learn_samples(inputs, targets)
        return self

    def learn_one(self, x: ArrayLike, y: float) -> None:
        """Learn one sample. This is equivalent to `partial_fit` with one row, but faster.

        Parameters
        ----------
        x : array-like of shape (n_features,)
            One finite input.
        y : float
            Its target value.
        """
        if np.ma.is_masked(x) or np.ma.is_masked(y):
            return
        row = np.array(x, ndmin=2)
        # scikit-learn's validation takes five times as long as the update, so valid input bypasses it.
        is_valid = (
            row.dtype.kind in "fi"
            and row.shape == (1, getattr(self, "n_features_in_", None))
            and hasattr(self, "weights_")
            and isinstance(y, Real)
            and np.abs([*row[0], y]).max() <= _MAX_MAGNITUDE
        )
        if is_valid:
            self._learn_samples(row.astype(float), np.array([y], float))
        else:
            self.partial_fit(row.reshape(1, -1), np.array([y]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the network's output for each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite inputs, in the units of the training inputs.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Predictions, in the unit of the training targets. A sample with a masked input is NaN.
        """
        check_is_fitted(self, "weights_")
        if isinstance(X, np.ma.MaskedArray):
            return np.where(np.ma.getmaskarray(X).any(axis=-1), np.nan, self.predict(X.filled(0)))
        return self._compute_outputs(validate_data(self, X, reset=False, dtype=float))

    @property
    def centres_(self) -> np.ndarray:
        """The centers in the units of `X`, of shape (n_centres_, n_features)."""
        return self._standardized_centers * self._feature_scales + self._feature_means

    def _validate_samples(self, X: ArrayLike, y: ArrayLike, *, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(X, np.ma.MaskedArray) or isinstance(y, np.ma.MaskedArray):
            X, y = _drop_masked_samples(X, y)
        inputs, targets = validate_data(self, X, y, reset=reset, dtype=float, y_numeric=True)
        magnitude = max(np.abs(inputs).max(), np.abs(targets).max())
        if magnitude > _MAX_MAGNITUDE:
            raise InputError(
                f"X or y contains a value of magnitude {magnitude:g}, which exceeds {_MAX_MAGNITUDE:g}. "
                "Remove the rows that have missing values."
            )
        return inputs, targets.astype(float)

    def _learn_samples(self, X: np.ndarray, y: np.ndarray) -> None:
        if self._warm_up_batches is not None:
            self._warm_up_batches.append((X.copy(), y.copy()))
            sample_count = sum(len(targets) for _, targets in self._warm_up_batches)
            if sample_count >= min(2 * self._sample_count_at_training, _WARM_UP_SAMPLE_COUNT):
                input_batches, target_batches = zip(*self._warm_up_batches, strict=True)
                self._train_network(np.concatenate(input_batches), np.concatenate(target_batches))
                self._sample_count_at_training = sample_count
                if sample_count >= _WARM_UP_SAMPLE_COUNT:
                    self._warm_up_batches = None
                return
        self._run_gradient_descent(X, y, self.learning_rate, batch_size=1)

    def _train_network(self, X: np.ndarray, y: np.ndarray) -> None:
        rng = check_random_state(self.random_state)
        self._feature_means = X.mean(axis=0)
        self._feature_scales = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        order = rng.permutation(len(X))
        X = X[order]
        y = y[order]
        holdout_errors = []
        if not isinstance(self.n_centres, str):
            center_count = self.n_centres
        elif len(X) < _MIN_SAMPLES_FOR_HOLDOUT:
            center_count = len(X)
        else:
            holdout_errors = self._evaluate_center_counts(X, y, rng)
            min_error = min(error for _, error in holdout_errors)
            center_count = next(count for count, error in holdout_errors if error <= 1.01 * min_error)
        self._fit_layers(X, y, center_count, rng)
        self.holdout_errors_: np.ndarray = np.reshape(holdout_errors, (-1, 2))

    def _evaluate_center_counts(
        self, X: np.ndarray, y: np.ndarray, rng: np.random.RandomState
    ) -> list[tuple[int, float]]:
        """Return (center count, held-out RMSE) for increasing center counts. The samples must be shuffled."""
        sample_count = min(len(X), _MAX_SELECTION_SAMPLES)
        test_rows, training_rows = np.split(np.arange(sample_count), [sample_count // 5])
        max_center_count = min(0.8 * len(training_rows), _MAX_AUTO_CENTERS)
        holdout_errors = []
        for center_count in np.unique(np.geomspace(2, max_center_count, 9).round().astype(int)):
            self._fit_layers(X[training_rows], y[training_rows], center_count, rng)
            residuals = self._compute_outputs(X[test_rows]) - y[test_rows]
            holdout_errors.append((center_count, np.sqrt(np.mean(residuals**2))))
        return holdout_errors

    def _fit_layers(self, X: np.ndarray, y: np.ndarray, center_count: int, rng: np.random.RandomState) -> None:
        if center_count >= len(X) and not self.ridge and self.training == "ridge":
            self._fit_exact_layers(X, y)
        else:
            self._fit_hidden_layer(X, y, center_count, rng)
            self._fit_output_layer(X, y, rng)

    def _fit_exact_layers(self, X: np.ndarray, y: np.ndarray) -> None:
        """Interpolate the samples. Those with equal inputs are averaged."""
        centers, center_indices = np.unique(self._standardize_inputs(X), axis=0, return_inverse=True)
        targets = np.bincount(center_indices.ravel(), y) / np.bincount(center_indices.ravel())
        self._set_centers(centers)
        kernel = KERNELS[self.kernel]
        self.width_ = self.width or select_exact_width(centers, targets, kernel, self._list_widths(_EXACT_WIDTHS))
        self.ridge_ = 0.0
        self.weights_, self._mean_activations = solve_exact_weights(centers, targets, kernel, self.width_)
        self.intercept_ = float(targets.mean())
        # Only further learning requires the preconditioner, which costs several times as much as the weights.
        self._preconditioner: np.ndarray | None = None

    def _set_centers(self, standardized_centers: np.ndarray) -> None:
        self._standardized_centers = standardized_centers
        self.n_centres_ = len(standardized_centers)
        self._velocity = np.zeros(self.n_centres_ + 1)

    def _list_widths(self, relative_widths: Sequence[float]) -> list[float]:
        centers = self._standardized_centers
        center_spacing = KDTree(centers).query(centers, [2])[0].mean() if len(centers) > 1 else 1.0
        return [float(center_spacing * relative_width) for relative_width in relative_widths]

    def _fit_hidden_layer(self, X: np.ndarray, y: np.ndarray, center_count: int, rng: np.random.RandomState) -> None:
        """Place the centers, and select `width_` and `ridge_`."""
        points = self._standardize_inputs(X[: max(_MAX_SELECTION_SAMPLES, 4 * center_count)])
        centers = np.unique(points, axis=0)
        if center_count < len(centers):
            centers = _CENTER_ALGORITHMS[self.centres](points, center_count, rng)
        self._set_centers(centers)
        widths = [self.width] if self.width else self._list_widths(_RELATIVE_WIDTHS)
        _, self.width_, self.ridge_ = min(self._evaluate_width(points, y[: len(points)], width) for width in widths)
        activation_sums = sum(activations.sum(axis=0) for activations, _ in self._iter_activations(X, 0.0))
        self._mean_activations = np.divide(activation_sums, len(X))

    def _compute_covariances(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariance of the activations with the ridge added, and their covariance with `y`."""
        covariance = np.zeros((self.n_centres_, self.n_centres_))
        target_covariance = np.zeros(self.n_centres_)
        for activations, rows in self._iter_activations(X, self._mean_activations):
            covariance += activations.T @ activations / len(X)
            target_covariance += (y[rows] - y.mean()) @ activations / len(X)
        penalty = max(self.ridge_ / len(X), 1e-14 * covariance.trace(), 1e-100)
        return covariance + penalty * np.eye(self.n_centres_), target_covariance

    def _fit_output_layer(self, X: np.ndarray, y: np.ndarray, rng: np.random.RandomState) -> None:
        """Compute `weights_` and `intercept_`."""
        regularized_covariance, target_covariance = self._compute_covariances(X, y)
        self._preconditioner = np.linalg.inv(regularized_covariance)
        self.weights_ = np.zeros(self.n_centres_)
        self.intercept_ = float(y.mean())

        if self.training == "momentum":
            for learning_rate in self.learning_rate * np.geomspace(1, 0.1, self.epochs):
                order = rng.permutation(len(X))
                self._run_gradient_descent(X[order], y[order], learning_rate, _BATCH_SIZE)
        else:
            self.weights_ = np.linalg.solve(regularized_covariance, target_covariance)

    def _evaluate_width(self, points: np.ndarray, y: np.ndarray, width: float) -> tuple[float, float, float]:
        """Return the lowest mean squared leave-one-out error at `width`, then `width`, then that error's ridge."""
        activations = KERNELS[self.kernel](cdist(points, self._standardized_centers) / width)
        activations -= activations.mean(axis=0)
        eigenvalues, eigenvectors = np.linalg.eigh(activations.T @ activations)
        ridges = _RELATIVE_RIDGES * eigenvalues[-1] if self.ridge is None else np.array([self.ridge])
        inverse_eigenvalues = 1 / np.maximum(np.abs(eigenvalues)[:, None] + ridges, 1e-100)
        components = activations @ eigenvectors
        centered_targets = y - y.mean()
        predictions = components @ (inverse_eigenvalues * (centered_targets @ components)[:, None])
        residuals = centered_targets[:, None] - predictions
        leverage_complements = 1 - 1 / len(y) - components**2 @ inverse_eigenvalues
        errors = ((residuals / np.maximum(leverage_complements, _MIN_LEVERAGE_COMPLEMENT)) ** 2).mean(axis=0)
        # Near interpolation, both the residuals and their divisors are rounding errors, so the estimate is invalid.
        errors[:-1][(leverage_complements[:, :-1] < _MIN_LEVERAGE_COMPLEMENT).any(axis=0)] = np.inf
        return errors.min(), float(width), float(ridges[errors.argmin()])

    def _run_gradient_descent(self, X: np.ndarray, y: np.ndarray, learning_rate: float, batch_size: int) -> None:
        """Take one momentum step for each batch.

        The hidden units are so correlated that plain gradient descent converges very slowly, so the steps are
        preconditioned with the inverse covariance of the activations.
        """
        if self._preconditioner is None:
            covariance, _ = self._compute_covariances(self.centres_, np.zeros(self.n_centres_))
            self._preconditioner = np.linalg.inv(covariance)
        parameters = np.append(self.weights_, self.intercept_)
        velocity = self._velocity
        for activations, rows in self._iter_activations(X, self._mean_activations):
            targets = y[rows]
            bias_column = np.ones((len(activations), 1))
            features = np.hstack([activations, bias_column])
            directions = np.hstack([activations @ self._preconditioner, bias_column])
            # Normalize by the leverage, so that no sample overshoots, however far it is from the training data.
            leverages = np.einsum("ij,ij->i", directions, features)
            directions *= learning_rate / np.maximum(leverages, self.n_centres_)[:, None]
            for start in range(0, len(activations), batch_size):
                batch = slice(start, start + batch_size)
                residuals = targets[batch] - features[batch] @ parameters
                velocity = self.momentum * velocity + residuals @ directions[batch]
                parameters += velocity
        self.weights_ = parameters[:-1]
        self.intercept_ = float(parameters[-1])
        self._velocity = velocity

    def _compute_outputs(self, X: np.ndarray) -> np.ndarray:
        outputs = [activations @ self.weights_ for activations, _ in self._iter_activations(X, self._mean_activations)]
        return np.concatenate(outputs) + self.intercept_

    def _iter_activations(self, X: np.ndarray, offset: np.ndarray | float) -> Iterator[tuple[np.ndarray, slice]]:
        """Yield the hidden activations minus `offset`, and their rows in `X`, in chunks of bounded size."""
        chunk_size = max(_ACTIVATIONS_PER_CHUNK // self.n_centres_, _BATCH_SIZE)
        for start in range(0, len(X), chunk_size):
            rows = slice(start, start + chunk_size)
            distances = cdist(self._standardize_inputs(X[rows]), self._standardized_centers) / self.width_
            yield KERNELS[self.kernel](distances) - offset, rows

    def _standardize_inputs(self, X: np.ndarray) -> np.ndarray:
        return (X - self._feature_means) / self._feature_scales
