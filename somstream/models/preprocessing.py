"""Conversion between input values and the float32 samples that the kernels take. There are three spaces:

- The *input* space, in the units of `X`.
- The *prepared* space, which the user selects with `preparation` and `feature_weights`: `(x − shift) × gain`, after an
  optional log transform. Distances and errors are reported in it.
- The *encoded* space, in which the kernels work: the prepared space, centered on the data and divided by a power of
  two, `unit`. That lets float32 represent data with any unit or offset.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from somstream.core.checkpoint import Checkpointable, CheckpointState
from somstream.core.errors import ConfigError, InputError, format_suggestions
from somstream.models.codebook import DistanceMetric
from somstream.models.kernels.encoding import MAX_ENCODED_MAGNITUDE, encode_rows
from somstream.models.kernels.memory_layout import CENTER, FACTOR, GAIN, LOG_FLOOR, SCALING_ROW_COUNT, SHIFT
from somstream.models.map_arrays import apply_log_transform

PREPARATIONS = ("none", "max", "standardise", "log")

# A feature weight of 0 becomes a gain too small to affect a match, so the feature is still learned and can be imputed.
_MIN_RELATIVE_GAIN = 2.0**-40
_MAX_CENTERING_VALUES = 2**15
_CENTERING_ROW_RANGE = (128, 1024)
_MAX_CHUNK_VALUES = 2**20
# A few negative values are sensor noise. A feature with a larger fraction of them gets no log transform.
_MAX_NEGATIVE_FRACTION = 0.1


class FeaturePreprocessor(Checkpointable):
    """Holds the per-feature scaling of one estimator, in the `scaling_table` that the kernels read."""

    STATE = {"table": "scaling_table", "unit": "unit"}

    def __init__(
        self,
        feature_count: int,
        preparation: str | Sequence[str] = "none",
        feature_weights: Any = None,
        metric: DistanceMetric = DistanceMetric.EUCLIDEAN,
    ) -> None:
        self._preparations = _expand_preparation(preparation, feature_count)
        self.is_unit_length = metric == DistanceMetric.DOT
        self.has_log_features = False
        # The length of one encoded unit in the prepared space.
        self.unit = 1.0
        self._weight_gains = _compute_weight_gains(feature_weights, feature_count, metric)
        self.scaling_table = np.zeros((SCALING_ROW_COUNT, feature_count))
        self.scaling_table[CENTER] = np.nan
        self.scaling_table[GAIN] = self._weight_gains
        self.scaling_table[FACTOR] = self._weight_gains

    @property
    def is_feature_known(self) -> np.ndarray:
        """Whether each feature has had a value, and can therefore be encoded."""
        return ~np.isnan(self.scaling_table[CENTER])

    @property
    def encoding_factors(self) -> np.ndarray:
        """A copy of the factor from each feature's input differences to its encoded differences."""
        return self.scaling_table[FACTOR].copy()

    def fit_preparation(self, X: np.ndarray, sample_weights: np.ndarray | None = None) -> None:
        """Fit the prepared space to `X`. A feature that is all NaN in `X` keeps its scaling."""
        # Features are processed in chunks, so that the temporary arrays are small compared with a long `X`.
        chunk_size = _MAX_CHUNK_VALUES // len(X) + 1
        for preparation in set(self._preparations) - {"none"}:
            features = np.flatnonzero(np.equal(self._preparations, preparation) & ~np.isnan(X).all(axis=0))
            for start in range(0, len(features), chunk_size):
                self._fit_features(X, sample_weights, features[start : start + chunk_size], preparation)

    def _fit_features(
        self, X: np.ndarray, sample_weights: np.ndarray | None, features: np.ndarray, preparation: str
    ) -> None:
        values = X[:, features].astype(np.float64)
        is_present = ~np.isnan(values)
        value_weights = is_present * (1.0 if sample_weights is None else sample_weights[:, None])
        value_weights /= value_weights.sum(axis=0)
        if preparation == "log":
            log_floors = _compute_log_floors(values, value_weights)
            self._set_log_floors(log_floors, features)
            values = apply_log_transform(values, log_floors)
        max_magnitudes = np.nanmax(np.abs(values), axis=0)
        max_magnitudes[max_magnitudes == 0] = 1
        if preparation == "max":
            self.scaling_table[GAIN, features] = self._weight_gains[features] / max_magnitudes
            return
        # Relative to the first value and the largest magnitude, a constant feature gives exactly 0 in any unit.
        first_values = values[is_present.argmax(axis=0), np.arange(len(features))]
        relative_values = np.where(is_present, (values - first_values) / max_magnitudes, 0)
        relative_means = (relative_values * value_weights).sum(axis=0)
        relative_deviations = np.sqrt((np.square(relative_values - relative_means) * value_weights).sum(axis=0))
        deviations = max_magnitudes * np.where(relative_deviations > 0, relative_deviations, 1)
        self.scaling_table[SHIFT, features] = first_values + relative_means * max_magnitudes
        self.scaling_table[GAIN, features] = self._weight_gains[features] / deviations

    def _set_log_floors(self, log_floors: np.ndarray, features: np.ndarray | slice = slice(None)) -> None:
        self.scaling_table[LOG_FLOOR, features] = log_floors
        self.has_log_features = bool(self.scaling_table[LOG_FLOOR].any())

    def fit_encoding(self, X: np.ndarray) -> None:
        """Fit the center and unit of the encoded space to `X`. Medians keep outliers from reducing the precision."""
        max_row_count = np.clip(_MAX_CENTERING_VALUES // X.shape[1], *_CENTERING_ROW_RANGE)
        rows = X[:: len(X) // max_row_count + 1]
        if np.isnan(rows).all(axis=0).any():
            rows = X
        values = apply_log_transform(rows, self.scaling_table[LOG_FLOOR])
        centers = compute_medians(values)
        if self.is_unit_length:
            # Directions are measured from the origin of the prepared space.
            centers = np.where(np.isnan(centers), np.nan, self.scaling_table[SHIFT])
        gains = self.scaling_table[GAIN]
        magnitude = _estimate_magnitude(np.abs(values - centers) * gains, np.abs(centers) * gains)
        _, exponent = np.frexp(magnitude)
        unit = 2.0 ** int(np.clip(exponent, -1000, 1000))
        self.scaling_table[CENTER] = centers
        self.scaling_table[FACTOR] = gains / unit
        self.unit = 1.0 if self.is_unit_length else unit

    def try_encode_rows(self, X: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the encoded rows, and the number of values that `find_unencodable_values` would mark."""
        Z = np.empty(X.shape, np.float32)
        if self.has_log_features:
            X = np.where(np.isinf(X), np.inf, apply_log_transform(X, self.scaling_table[LOG_FLOOR]))
        unencodable_count = encode_rows(X, self.scaling_table, self.is_unit_length, Z)
        return Z, unencodable_count

    def encode_rows(self, X: np.ndarray, first_row_index: int = 0) -> np.ndarray:
        """Return the encoded rows, in which an unknown feature is NaN. Raise InputError for an out-of-range value.

        `first_row_index` is the index of `X[0]` in error messages.
        """
        Z, unencodable_count = self.try_encode_rows(X)
        if unencodable_count:
            reject_infinite_values(X, first_row_index)
            out_of_range_indices = np.argwhere(self.find_unencodable_values(X) & self.is_feature_known)
            if len(out_of_range_indices):
                row, column = out_of_range_indices[0]
                raise InputError(
                    f"row {first_row_index + row}, column {column} holds {X[row, column]:g}, which is more than "
                    f"{MAX_ENCODED_MAGNITUDE:g} times the typical spread from the other values. "
                    "If it is a fill value, replace it with NaN"
                )
        return Z

    def find_unencodable_values(self, X: np.ndarray) -> np.ndarray:
        """Return a mask of the values that are infinite, out of range, or belong to an unknown feature."""
        table = self.scaling_table
        with np.errstate(over="ignore"):
            encoded = (apply_log_transform(X, table[LOG_FLOOR]) - table[CENTER]) * table[FACTOR]
        is_encodable = (np.abs(encoded) < MAX_ENCODED_MAGNITUDE) | np.isnan(X)
        return np.isinf(X) | ~is_encodable

    def decode_rows(self, Z: np.ndarray) -> np.ndarray:
        """Convert encoded rows to the input space. An unknown feature is NaN."""
        table = self.scaling_table
        values = Z * (self.unit / table[GAIN]) + table[CENTER]
        return np.exp(values, out=values, where=table[LOG_FLOOR] > 0)

    def prepare_rows(self, X: np.ndarray) -> np.ndarray:
        """Convert input rows to the prepared space."""
        table = self.scaling_table
        values = (apply_log_transform(X, table[LOG_FLOOR]) - table[SHIFT]) * table[GAIN]
        if self.is_unit_length:
            norms = np.sqrt(np.nansum(np.square(values), axis=1, keepdims=True))
            values /= np.where(norms > 0, norms, 1)
        return values

    def get_scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the center, spread and log floor of the prepared space, as `MapArrays` defines them."""
        return self.scaling_table[SHIFT], 1 / self.scaling_table[GAIN], self.scaling_table[LOG_FLOOR]

    def set_scaling(self, center: np.ndarray, spread: np.ndarray, log_floor: np.ndarray) -> None:
        """Set the prepared space. Call `fit_encoding` afterward."""
        self.scaling_table[SHIFT] = center
        self.scaling_table[GAIN] = 1 / spread
        self._set_log_floors(log_floor)

    def load_state(self, state: CheckpointState) -> None:
        super().load_state(state)
        self.unit = float(self.unit)
        if not 0 < self.unit < np.inf:
            raise ValueError(f"the scaling unit is {self.unit}; expected a positive finite number")
        is_finite = np.isfinite(self.scaling_table[[FACTOR, LOG_FLOOR, SHIFT, GAIN]]).all()
        if not (is_finite and self.scaling_table[GAIN].min() > 0):
            raise ValueError("the scaling table contains a non-finite value or a gain that is not positive")
        self._set_log_floors(self.scaling_table[LOG_FLOOR])

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Copy the scaling table, so that even a shallow copy is independent."""
        vars(self).update(attributes)
        self.scaling_table = np.array(self.scaling_table)


def compute_medians(values: np.ndarray) -> np.ndarray:
    """Return each column's upper median, or NaN for an all-NaN column. Many times faster than `np.nanmedian`."""
    present_counts = len(values) - np.isnan(values).sum(axis=0)
    columns = np.array(values.T, order="C")
    columns.sort()
    return columns[np.arange(len(columns)), present_counts // 2]


def reject_infinite_values(X: np.ndarray, first_row_index: int = 0) -> None:
    """Raise InputError with the position of the first infinite value. `first_row_index` is the index of `X[0]`."""
    is_infinite = np.isinf(X)
    if is_infinite.any():
        row, column = np.argwhere(is_infinite)[0]
        raise InputError(f"row {first_row_index + row}, column {column} is infinite. Use NaN for a missing value")


def _expand_preparation(preparation: str | Sequence[str], feature_count: int) -> list[str]:
    """Return the preparation of each feature."""
    if isinstance(preparation, str):
        return [preparation] * feature_count
    if len(preparation) != feature_count:
        raise ConfigError(f"preparation has {len(preparation)} names; expected {feature_count}, one for each feature")
    for name in preparation:
        if name not in PREPARATIONS:
            raise ConfigError(f'unknown preparation "{name}".{format_suggestions(str(name), PREPARATIONS)}')
    return list(preparation)


def _compute_weight_gains(feature_weights: Any, feature_count: int, metric: DistanceMetric) -> np.ndarray:
    """Return the gains that multiply each feature's term in the distance by its weight."""
    weights = np.ones(feature_count) if feature_weights is None else np.asarray(feature_weights, np.float64)
    if weights.shape != (feature_count,) or not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ConfigError(
            f"feature_weights must be {feature_count} finite, non-negative numbers that are not all 0, not {weights}"
        )
    is_term_squared = metric not in (DistanceMetric.MANHATTAN, DistanceMetric.CHEBYSHEV)
    gains = np.sqrt(weights) if is_term_squared else weights
    return np.maximum(gains, gains.max() * _MIN_RELATIVE_GAIN)


def _compute_log_floors(values: np.ndarray, value_weights: np.ndarray) -> np.ndarray:
    """Return half of each column's smallest positive value, or 0 for a column that gets no log transform."""
    min_positive_values = np.min(values, axis=0, where=values > 0, initial=np.inf)
    negative_fractions = ((values < 0) * value_weights).sum(axis=0)
    is_log_feature = np.isfinite(min_positive_values) & (negative_fractions <= _MAX_NEGATIVE_FRACTION)
    return np.where(is_log_feature, min_positive_values / 2, 0)


def _estimate_magnitude(deviations: np.ndarray, center_magnitudes: np.ndarray) -> float:
    """Return the largest median deviation. For nearly constant data, fall back to the largest deviation or center."""
    for candidates in (compute_medians(deviations), deviations, center_magnitudes):
        magnitude = np.fmax.reduce(candidates, axis=None)
        if magnitude > 0:
            return magnitude
    return 1.0
