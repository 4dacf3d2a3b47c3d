"""Validation of an estimator's parameters and input, by scikit-learn's conventions."""

import os
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from somstream.core.errors import InputError
from somstream.models.parameter_constraints import validate_parameter

_FLOAT_DTYPES = (np.float64, np.float32)


class ValidatingEstimator(BaseEstimator):
    """Base class that checks and converts the parameters and the input of a map estimator."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]]

    n_jobs: int | None
    random_state: Any
    n_features_in_: int

    def _validate_parameters(self) -> None:
        for name, constraints in self._parameter_constraints.items():
            validate_parameter(name, getattr(self, name), constraints)

    def _create_rng(self) -> np.random.Generator:
        if isinstance(self.random_state, Integral | np.random.Generator):
            return np.random.default_rng(self.random_state)  # type: ignore[arg-type]
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _get_thread_count(self) -> int:
        if not self.n_jobs:
            return 1
        if self.n_jobs == -1:
            return os.cpu_count() or 1
        if not isinstance(self.n_jobs, int) or self.n_jobs < 0:
            # `set_params` can change n_jobs after `fit` has validated it.
            validate_parameter("n_jobs", self.n_jobs, self._parameter_constraints["n_jobs"])
        return self.n_jobs

    def _validate_rows(self, X: Any, reset: bool = False) -> np.ndarray:
        """Return `X` as a C-ordered float array. With `reset`, record its features instead of checking them."""
        if not reset:
            self._require_fitted()
        try:
            X = fill_masked_values(X)
            # scikit-learn's validation takes longer than a small batch, so well-formed numeric input bypasses it.
            if isinstance(X, np.ndarray | list) or (not reset and self._has_expected_columns(X)):
                rows = np.asarray(X)
                if rows.dtype.kind in "fiub" and rows.ndim == 2 and rows.size:
                    if reset:
                        self.n_features_in_ = rows.shape[1]
                    if rows.shape[1] == self.n_features_in_:
                        is_float32 = rows.dtype.char == "f"
                        return np.asarray(rows, np.float32 if is_float32 else np.float64, order="C")
            return validate_data(self, X, reset=reset, dtype=_FLOAT_DTYPES, order="C", ensure_all_finite=False)
        except (TypeError, ValueError) as error:
            if names := _find_non_numeric_columns(X):
                raise InputError(f"X has columns that are not numeric: {', '.join(names)}. Drop them") from None
            if isinstance(error, TypeError):
                raise
            raise InputError(str(error)) from None

    def _has_expected_columns(self, X: Any) -> bool:
        feature_names = getattr(self, "feature_names_in_", None)
        return hasattr(X, "columns") and (feature_names is None or np.array_equal(X.columns, feature_names))

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} instance is not fitted yet: call fit first")

    def __sklearn_is_fitted__(self) -> bool:
        return "_codebook" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _find_non_numeric_columns(X: Any) -> list[str]:
    """Return the quoted names of the columns of a DataFrame that cannot be converted to floats."""
    names = []
    for name in getattr(X, "columns", ()):
        column = np.asarray(X[name])
        try:
            column.astype(np.float64, casting="unsafe" if column.dtype == object else "same_kind")
        except (TypeError, ValueError):
            names.append(f'"{name}"')
    return names


def fill_masked_values(X: Any) -> Any:
    """Return a masked array with NaN for its masked values, and any other input unchanged."""
    return np.ma.filled(X.astype(np.float64), np.nan) if isinstance(X, np.ma.MaskedArray) else X


def validate_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> np.ndarray | None:
    """Return `sample_weight` as a new float64 array of shape (row_count,), or None."""
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight")
    if weights.shape != (row_count,) or weights.min() < 0:
        raise InputError(
            f"sample_weight must be {row_count} non-negative numbers, one per row of X, "
            f"but has shape {weights.shape} and minimum {weights.min():g}"
        )
    return weights
