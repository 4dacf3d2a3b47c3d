"""Estimate the value of a silent station from the reporting stations and from how it has differed from them before.

A value is the level of the whole bay, plus the station's seasonal offset, plus an anomaly. The offsets are running
regressions on an annual harmonic. A learned fraction of each anomaly persists to the next sample. The rest is kriged,
with a covariance that mixes a function of distance with the observed covariance. Values are on the interpolation
scale, which is log10 for a concentration.
"""

from collections.abc import Sequence

import numpy as np

from somstream.core.checkpoint import RESIZABLE, Checkpointable, CheckpointState, Stored
from somstream.core.time_units import SECONDS_PER_DAY, SECONDS_PER_HOUR

# The state grows with the square of the station count. Later stations get no estimates.
MAX_STATION_COUNT = 200
_MIN_REPORTING_COUNT = 3
_MIN_SAMPLE_COUNT = 6
# Buoys are sampled at a different time of day each time, and no more often than their anomalies change.
_MIN_SAMPLE_INTERVAL_S = 29 * SECONDS_PER_HOUR
_SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
_DECAY = 1 - 1 / 120
_ERROR_DECAY = 1 - 1 / 30
# The ridge penalties of the mean offset and of the annual sine and cosine, in samples.
_OFFSET_PENALTIES = np.diag([0.5, 8.0, 8.0])
_NUGGET = 0.35
_OBSERVED_COVARIANCE_WEIGHT = 0.3
# A station's variance and error are shrunk toward those of all stations by this many samples.
_PRIOR_SAMPLE_COUNT = 8
_MIN_VARIANCE = 1e-8
_MAX_PERSISTENCE = 0.95

_STATION_DTYPE = np.dtype(
    [
        ("last_value", np.float64),
        ("sample_count", np.float64),
        # The normal equations of the seasonal offset.
        ("offset_gram", np.float64, (3, 3)),
        ("offset_moments", np.float64, 3),
        # Squared leave-one-out errors, each divided by its kriging variance.
        ("error_sum", np.float64),
        ("error_count", np.float64),
        # The last anomaly, which fades while the station is silent, and the sums of its regression on the one before.
        ("anomaly", np.float64),
        ("lag_products", np.float64),
        ("lag_squares", np.float64),
    ]
)


class AnomalyModel(Checkpointable):
    """The model of one variable. Its methods take the `indices` of some stations, and arrays in that order."""

    STATE = {"stations": Stored("_stations", RESIZABLE), "anomaly_products": Stored("_anomaly_products", RESIZABLE)}

    def __init__(self) -> None:
        self._stations = np.zeros(0, _STATION_DTYPE)
        self._anomaly_products = np.zeros((0, 0))

    def ensure_station_count(self, station_count: int) -> None:
        if added_count := station_count - len(self._stations):
            added_stations = np.zeros(added_count, _STATION_DTYPE)
            added_stations["last_value"] = np.nan
            self._stations = np.append(self._stations, added_stations)
            self._anomaly_products = np.pad(self._anomaly_products, (0, added_count))

    def learn_sample(self, indices: np.ndarray, correlations: np.ndarray, values: np.ndarray, time_s: float) -> None:
        """Score the model on `values`, and then learn them. A value that repeats the last one is not a new sample."""
        is_new = ~np.isnan(values) & (values != self._stations["last_value"][indices])
        if np.count_nonzero(is_new) < _MIN_REPORTING_COUNT:
            return
        indices = indices[is_new]
        values = values[is_new]
        stations = self._stations[indices]
        harmonics = _compute_harmonics(time_s)
        persistence = self._compute_persistence()
        deviations = values - _compute_offsets(stations, harmonics)
        residuals = deviations - persistence * stations["anomaly"]
        is_scored = stations["sample_count"] > 0
        if is_scored.any():
            precision = self._compute_precision(indices, correlations[np.ix_(is_new, is_new)])
            squared_errors = (precision @ residuals) ** 2 / precision.diagonal()
            stations["error_sum"] = _ERROR_DECAY * stations["error_sum"] + squared_errors * is_scored
            stations["error_count"] = _ERROR_DECAY * stations["error_count"] + is_scored
        level = residuals.mean()
        stations["last_value"] = values
        stations["sample_count"] = _DECAY * stations["sample_count"] + 1
        stations["offset_gram"] = _DECAY * stations["offset_gram"] + np.outer(harmonics, harmonics)
        stations["offset_moments"] = _DECAY * stations["offset_moments"] + np.outer(values - level, harmonics)
        new_anomalies = (deviations - deviations.mean()) * is_scored
        stations["lag_products"] = _DECAY * stations["lag_products"] + new_anomalies * stations["anomaly"]
        stations["lag_squares"] = _DECAY * stations["lag_squares"] + stations["anomaly"] ** 2
        stations["anomaly"] = new_anomalies
        self._stations["anomaly"] *= persistence
        self._stations[indices] = stations
        # Scaling rows and columns alike keeps the matrix positive semidefinite.
        factors = np.ones(len(self._stations))
        factors[indices] = np.sqrt(_DECAY)
        anomalies = np.zeros(len(self._stations))
        # At a station's first sample, its residual is mostly its unknown offset.
        anomalies[indices] = (residuals - level) * (is_scored | ~is_scored.any())
        self._anomaly_products = self._anomaly_products * np.outer(factors, factors) + np.outer(anomalies, anomalies)

    def estimate_values(
        self, indices: np.ndarray, correlations: np.ndarray, values: np.ndarray, time_s: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return an estimate and its standard error where `values` is NaN and the station is known, otherwise NaN."""
        estimates = np.full(len(values), np.nan)
        errors = np.full(len(values), np.nan)
        sample_counts = self._stations["sample_count"][indices]
        is_reporting = ~np.isnan(values) & (sample_counts > 0)
        # A survey station keeps its value until its next visit, and that value belongs to an earlier level of the bay.
        is_new = is_reporting & (values != self._stations["last_value"][indices])
        if np.count_nonzero(is_new) >= _MIN_REPORTING_COUNT:
            is_reporting = is_new
        is_silent = np.isnan(values) & (sample_counts >= _MIN_SAMPLE_COUNT)
        if np.count_nonzero(is_reporting) < _MIN_REPORTING_COUNT or not is_silent.any():
            return estimates, errors
        order = np.concatenate([np.flatnonzero(is_silent), np.flatnonzero(is_reporting)])
        silent = slice(np.count_nonzero(is_silent))
        reporting = slice(silent.stop, None)
        stations = self._stations[indices[order]]
        offsets = _compute_offsets(stations, _compute_harmonics(time_s))
        offsets += self._compute_persistence() * stations["anomaly"]
        precision = self._compute_precision(indices[order], correlations[np.ix_(order, order)])
        covariance = np.linalg.inv(precision[silent, silent])
        residuals = values[is_reporting] - offsets[reporting]
        estimates[is_silent] = offsets[silent] - covariance @ precision[silent, reporting] @ residuals
        pooled_ratio = (self._stations["error_sum"].sum() + 1) / (self._stations["error_count"].sum() + 1)
        error_sums = stations["error_sum"][silent] + _PRIOR_SAMPLE_COUNT * pooled_ratio
        error_ratios = error_sums / (stations["error_count"][silent] + _PRIOR_SAMPLE_COUNT)
        errors[is_silent] = np.sqrt(covariance.diagonal() * error_ratios)
        return estimates, errors

    def _compute_persistence(self) -> float:
        """Return the fraction of an anomaly that remains at the next sample, pooled over the stations."""
        slope = self._stations["lag_products"].sum() / max(self._stations["lag_squares"].sum(), _MIN_VARIANCE)
        return float(np.clip(slope, 0, _MAX_PERSISTENCE))

    def _compute_precision(self, indices: np.ndarray, correlations: np.ndarray) -> np.ndarray:
        """Return the inverse covariance of the stations' residuals, given that their common level is unknown."""
        sample_counts = self._stations["sample_count"]
        pooled_variance = max(self._anomaly_products.trace() / sample_counts.sum(), _MIN_VARIANCE)
        products = self._anomaly_products[np.ix_(indices, indices)]
        scales = 1 / np.sqrt(sample_counts[indices] + _PRIOR_SAMPLE_COUNT)
        deviations = np.sqrt(products.diagonal() + _PRIOR_SAMPLE_COUNT * pooled_variance)
        spatial_products = correlations * np.outer(deviations, deviations)
        mixed_products = spatial_products + _OBSERVED_COVARIANCE_WEIGHT * (products - spatial_products)
        precision = np.linalg.inv(mixed_products * np.outer(scales, scales))
        row_sums = precision.sum(axis=1)
        return np.asarray(precision - np.outer(row_sums, row_sums) / row_sums.sum())


class SilentStationEstimator(Checkpointable):
    """One `AnomalyModel` for each of `variables`.

    The methods take station `names`, `stations_xy` in meters, which is NaN for a station without a valid position, and
    `values` of shape (stations, variables), which is NaN for a silent station.
    """

    STATE = {"station_names": "_station_names", "last_sample_time_s": "_last_sample_time_s"}

    def __init__(self, variables: Sequence[str]) -> None:
        self._models = {variable: AnomalyModel() for variable in variables}
        self._station_names: list[str] = []
        self._last_sample_time_s = -np.inf

    def is_sample_due(self, time_s: float) -> bool:
        # The absolute value allows for a clock that was set back.
        return bool(abs(time_s - self._last_sample_time_s) >= _MIN_SAMPLE_INTERVAL_S)

    def learn_sample(self, names: np.ndarray, stations_xy: np.ndarray, values: np.ndarray, time_s: float) -> None:
        self._last_sample_time_s = time_s
        known_names = set(self._station_names)
        new_names = [name for name in names.tolist() if name not in known_names]
        self._station_names = (self._station_names + new_names)[:MAX_STATION_COUNT]
        rows, indices, correlations = self._locate_stations(names, stations_xy)
        for column, model in enumerate(self._models.values()):
            model.ensure_station_count(len(self._station_names))
            model.learn_sample(indices, correlations, values[rows, column], time_s)

    def estimate_values(
        self, names: np.ndarray, stations_xy: np.ndarray, values: np.ndarray, time_s: float
    ) -> np.ndarray:
        """Return an array of shape (stations, variables, 2): the estimate and its standard error, or NaN."""
        estimates = np.full((*values.shape, 2), np.nan)
        is_missing = np.isnan(values)
        columns = np.flatnonzero(is_missing.any(axis=0) & ~is_missing.all(axis=0))
        if len(columns):
            rows, indices, correlations = self._locate_stations(names, stations_xy)
            models = list(self._models.values())
            for column in columns:
                results = models[column].estimate_values(indices, correlations, values[rows, column], time_s)
                estimates[rows, column] = np.transpose(results)
        return estimates

    def get_state(self) -> CheckpointState:
        return super().get_state() | {"models": {name: model.get_state() for name, model in self._models.items()}}

    def load_state(self, state: CheckpointState | None) -> None:
        if state is None:
            return
        super().load_state(state)
        self._models = {variable: AnomalyModel() for variable in self._models}
        for variable, model in self._models.items():
            if variable in state["models"]:
                model.load_state(state["models"][variable])
            model.ensure_station_count(len(self._station_names))

    def _locate_stations(self, names: np.ndarray, stations_xy: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows of the known stations with a position, their indices, and their correlations by distance."""
        indices_by_name = {name: index for index, name in enumerate(self._station_names)}
        indices = np.array([indices_by_name.get(name, -1) for name in names.tolist()], np.int64)
        rows = np.flatnonzero((indices >= 0) & ~np.isnan(stations_xy[:, 0]))
        # SciPy's `cdist` would add 20 MB of imports to every stream.
        x_m, y_m = stations_xy[rows].T
        distances_m = np.sqrt(np.subtract.outer(x_m, x_m) ** 2 + np.subtract.outer(y_m, y_m) ** 2)
        range_m = np.median(distances_m[distances_m > 0]) if distances_m.any() else 1.0
        correlations = (1 - _NUGGET) * np.exp(-distances_m / range_m) + _NUGGET * np.eye(len(rows))
        return rows, indices[rows], correlations


def _compute_harmonics(time_s: float) -> np.ndarray:
    phase = 2 * np.pi * time_s / _SECONDS_PER_YEAR
    return np.array([1.0, np.sin(phase), np.cos(phase)])


def _compute_offsets(stations: np.ndarray, harmonics: np.ndarray) -> np.ndarray:
    coefficients = np.linalg.solve(stations["offset_gram"] + _OFFSET_PENALTIES, stations["offset_moments"][..., None])
    return np.asarray(coefficients[..., 0] @ harmonics)
