"""`Field`: an interpolation onto fixed cells that is updated incrementally as stations report."""

import math
import operator
import weakref
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from somstream.core.errors import InputError
from somstream.fields.basis import Surface
from somstream.fields.interpolator import Interpolator
from somstream.fields.kernels import InterpolationMethod
from somstream.fields.lightweight_regressor import LightweightRegressor
from somstream.fields.linear_systems import FLOAT32_ROUNDOFF
from somstream.fields.method_selection import MethodConstraints, MethodSelector
from somstream.fields.patches import CellPartition
from somstream.fields.sites import MergedSites, convert_to_floats, validate_points

MAX_VALUE = 1e30
# The field is recomputed before the rounding error of its scaled adds can reach this fraction of the value range.
_MAX_RELATIVE_DRIFT = 5e-5


class Field(LightweightRegressor):
    """Interpolate station values onto fixed cells. Updating one station costs one scaled add.

    Those of `kernel`, `width` and `smoothing` that are not given are selected by leave-one-out cross-validation.
    Stations that nearly coincide are averaged.

    It is also a scikit-learn regressor from positions to values: `Field().fit(stations_xy, values).predict(xy)`.

    Parameters
    ----------
    stations_xy : array-like of shape (n_stations, 2), optional
        Station positions, as x and y in meters. `fit` may provide them instead.
    cells_xy : array-like of shape (n_cells, 2), optional
        The positions at which `values` is evaluated, in the same coordinates. They need not form a grid.
    kernel : str, default="auto"
        One of "auto", "exponential", "matern32", "matern52", "multiquadric", "thin_plate", "inverse_multiquadric",
        "gaussian", "linear" and "idw".
    width : float, optional
        The kernel's length scale in meters.
    smoothing : float, optional
        The value added to the diagonal of the kernel matrix. 0 is exact interpolation.
    log : bool, default=False
        Interpolate log10 of the values, as is appropriate for concentrations. The values must then be positive, and
        so is the field.

    Attributes
    ----------
    values : ndarray of shape (n_cells,)
        The field, as float32 in the unit of the station values.
    method : InterpolationMethod or None
        The kernel, width and smoothing in use.
    error : float
        The leave-one-out RMSE at the current station values.
    uncertainty : ndarray of shape (n_cells,)
        The standard error in each cell.

    Raises
    ------
    InputError
        If a position is not finite, an array has the wrong shape, or a parameter is out of range.

    Examples
    --------
    >>> from somstream import Field
    >>> field = Field([[0, 0], [100, 0]], [[0, 0], [50, 0]]).fit([1, 3])
    >>> field.values.round(3)
    array([1., 2.], dtype=float32)
    >>> field.update(1, 5)
    >>> field.values.round(3)
    array([1., 3.], dtype=float32)
    >>> print(field.method)
    exponential kernel, width 800 m, exact
    """

    def __init__(
        self,
        stations_xy: ArrayLike | None = None,
        cells_xy: ArrayLike | None = None,
        *,
        kernel: str = "auto",
        width: float | None = None,
        smoothing: float | None = None,
        log: bool = False,
    ) -> None:
        self.stations_xy = stations_xy
        self.cells_xy = cells_xy
        self.kernel = kernel
        self.width = width
        self.smoothing = smoothing
        self.log = log
        self._cells_xy = np.empty((0, 2)) if cells_xy is None else validate_points(cells_xy, "cells_xy")
        self._reset_stations(np.empty((0, 2)) if stations_xy is None else validate_points(stations_xy, "stations_xy"))

    def _reset_stations(self, stations_xy: np.ndarray) -> None:
        self._selector = MethodSelector(MethodConstraints(self.kernel, self.width, self.smoothing).validate_values())
        self._is_log = self.log
        self._set_station_positions(stations_xy)
        # With `log`, these two arrays hold log10 values.
        self._station_values = np.full(len(self._stations_xy), np.nan)
        self._cell_values = np.full(len(self._cells_xy), np.nan, np.float32)
        self._is_selection_current = False
        # The read-only view of `_cell_values` that `values` last returned. While it is alive, updates copy on write.
        self._exported_view: weakref.ref[np.ndarray] | None = None

    def fit(self, values: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Set the value of every station. As `fit(X, y)`, first replace the stations with the positions `X`.

        The first call selects the method. Later calls keep it, and are therefore fast, unless another method is
        clearly better.

        Parameters
        ----------
        values : array-like of shape (n_stations,)
            One value for each station. NaN, None or a masked element excludes that station. If `y` is given, this is
            the positions instead, of shape (n_stations, 2).
        y : array-like of shape (n_stations,), optional
            The value at each of those positions.

        Returns
        -------
        self : Field

        Raises
        ------
        InputError
            If the shape is wrong, a value is outside ±1e30, or with `log` a value is not positive.
        """
        stations_xy = self._stations_xy if y is None else validate_points(values, "X")
        station_values = convert_to_floats(values, "values") if y is None else convert_to_floats(y, "y")
        if station_values.shape != (len(stations_xy),):
            raise InputError(
                f"values has shape {station_values.shape}; expected {(len(stations_xy),)}. "
                f"Pass one value for each of {len(stations_xy)} stations, or call fit(positions, values)."
            )
        is_invalid = (np.abs(station_values) > MAX_VALUE) | ((station_values <= 0) & self._is_log)
        if is_invalid.any():
            station = int(is_invalid.argmax())
            raise self._create_value_error(station, station_values[station])
        if self._is_log:
            station_values = np.log10(station_values)
        if y is not None:
            self._reset_stations(stations_xy)
        has_changed = not np.array_equal(station_values, self._station_values, equal_nan=True)
        self._station_values = station_values
        self._recompute_field(should_update_method=has_changed)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the field at any positions.

        Parameters
        ----------
        X : array-like of shape (n_points, 2)
            Positions in the coordinates of the stations.

        Returns
        -------
        y : ndarray of shape (n_points,)
            Values in the unit of the station values.
        """
        self._require_fitted()
        values = Interpolator(*self._get_sites(), self._selector).predict_values(validate_points(X, "X"))
        return 10**values if self._is_log else values

    def __sklearn_is_fitted__(self) -> bool:
        return not np.isnan(self._station_values).all()

    def update(self, station: int, value: float) -> None:
        """Set the value of one station. The cells are updated when the field is next read.

        Parameters
        ----------
        station : int
            The station's row in `stations_xy`, or an index returned by `add_station`.
        value : float
            The new value. NaN excludes the station until its next update.

        Raises
        ------
        InputError
            If `station` is out of range, or `value` is invalid as for `fit`.
        """
        self._validate_station_index(station)
        self._station_values[station] = self._encode_value(station, value)
        self._pending_stations.add(station)

    def add_station(self, xy: ArrayLike, value: float = math.nan) -> int:
        """Add a station. The basis is rebuilt once, when the field is next read.

        Parameters
        ----------
        xy : array-like of shape (2,)
            The station's position in meters.
        value : float, default=NaN
            The station's first value. NaN excludes the station until its first update.

        Returns
        -------
        station : int
            The index of the new station.

        Examples
        --------
        >>> field = Field([[0, 0], [100, 0]], [[50, 0]]).fit([1, 3])
        >>> field.add_station([50, 0], 7)
        2
        >>> field.values.round(3)
        array([7.], dtype=float32)
        """
        station = len(self._stations_xy)
        encoded_value = self._encode_value(station, value)
        position = validate_points(np.reshape(xy, (1, -1)), "xy")
        self._set_station_positions(np.vstack([self._stations_xy, position]))
        self._station_values = np.append(self._station_values, encoded_value)
        return station

    def move_station(self, station: int, xy: ArrayLike) -> None:
        """Move a station, keeping its value. The basis is rebuilt once, when the field is next read.

        Parameters
        ----------
        station : int
            The station's index.
        xy : array-like of shape (2,)
            The new position in meters.
        """
        position = validate_points(np.reshape(xy, (1, -1)), "xy")
        self._validate_station_index(station)
        self._stations_xy[station] = position[0]
        self._set_station_positions(self._stations_xy)

    def choose(self) -> Self:
        """Select the method from scratch, using the current station values.

        Returns
        -------
        self : Field
        """
        self._selector = MethodSelector(self._selector.constraints)
        self._recompute_field(should_update_method=True)
        return self

    @property
    def values(self) -> np.ndarray:
        """The field, as float32 of shape (n_cells,). It is NaN while no station has a value.

        Later updates do not modify an array that was returned earlier.
        """
        self._apply_pending_updates()
        if self._is_log:
            return np.exp(self._cell_values * np.float32(math.log(10)))
        view = self._exported_view() if self._exported_view else None
        if view is None:
            # An array created from a buffer is the base of its slices, so it stays alive while any slice does.
            view = np.frombuffer(self._cell_values.data.toreadonly(), np.float32)
            self._exported_view = weakref.ref(view)
        return view

    @property
    def method(self) -> InterpolationMethod | None:
        """The kernel, width and smoothing in use, or None before the first value. `str()` describes it."""
        self._apply_pending_updates()
        return self._selector.method

    @property
    def error(self) -> float:
        """The leave-one-out RMSE at the current values (of log10, with `log`). NaN with fewer than four stations."""
        sites_xy, site_values = self._get_sites()
        rmse, _ = self._selector.compute_error_statistics(sites_xy, site_values)
        return rmse

    @property
    def uncertainty(self) -> np.ndarray:
        """The standard error in each cell (of log10, with `log`), of shape (n_cells,). Each access recomputes it."""
        sites_xy, site_values = self._get_sites()
        if np.isnan(site_values).all():
            return np.full(len(self._cells_xy), np.nan)
        return Interpolator(sites_xy, site_values, self._selector).compute_standard_error(self._cells_xy)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the weak reference: a copy has its own cell values and has not exported them."""
        return vars(self) | {"_exported_view": None}

    def _get_sites(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of the sites, and their values, with NaN for an inactive site."""
        self._apply_pending_updates()
        return self._sites.xy, self._applied_site_values

    def _set_station_positions(self, stations_xy: np.ndarray) -> None:
        self._stations_xy = stations_xy
        self._sites = MergedSites(stations_xy)
        self._surface: Surface | None = None
        self._pending_stations: set[int] = set()

    def _apply_pending_updates(self) -> None:
        if self._surface is None or (self._pending_stations and not self._try_incremental_update(self._surface)):
            self._recompute_field(should_update_method=False)

    def _recompute_field(self, *, should_update_method: bool) -> None:
        """Compute the cells from the station values, which discards the rounding errors of the scaled adds."""
        site_values = self._sites.compute_site_means(self._station_values)
        is_active = ~np.isnan(site_values)
        self._pending_stations.clear()
        self._exported_view = None
        self._applied_site_values = site_values
        self._drift_bound = 0.0
        if not is_active.any():
            self._cell_values = np.full(len(self._cells_xy), np.nan, np.float32)
            return

        active_values = site_values[is_active]
        self._max_magnitude = float(np.abs(active_values).max())
        method = self._selector.method
        if method is None or should_update_method or not self._selector.is_selection_current(len(active_values)):
            method = self._selector.update_method(self._sites.xy, site_values)
        self._is_selection_current = self._selector.is_selection_current(len(active_values))
        self._surface = self._surface or Surface(CellPartition(self._sites.xy, self._cells_xy))
        self._cell_values = self._surface.compute_cells(site_values, method).astype(np.float32, copy=False)

    def _try_incremental_update(self, surface: Surface) -> bool:
        """Apply the pending updates as scaled adds. Return False if recomputing the field is required or faster."""
        if len(self._pending_stations) > 1 + len(self._applied_site_values) // 4 or not self._is_selection_current:
            return False
        if not surface.models or not surface.partition.can_store_basis:
            return False
        site_values = self._sites.compute_site_means(self._station_values)
        deltas_by_site = {}
        for station in self._pending_stations:
            site_index = self._sites.site_indices.item(station)
            value = site_values.item(site_index)
            delta = value - self._applied_site_values.item(site_index)
            if math.isnan(delta):
                # The site is inactive, or was until now.
                return False
            deltas_by_site[site_index] = delta
            self._max_magnitude = max(self._max_magnitude, abs(value))
            self._drift_bound += FLOAT32_ROUNDOFF * self._max_magnitude
        value_range = np.fmax.reduce(site_values) - np.fmin.reduce(site_values)
        if self._drift_bound > _MAX_RELATIVE_DRIFT * value_range:
            return False

        is_exported = self._exported_view is not None and self._exported_view() is not None
        target = np.empty_like(self._cell_values) if is_exported else self._cell_values
        for site_index, delta in deltas_by_site.items():
            surface.apply_site_change(self._cell_values, target, site_index, delta)
            self._cell_values = target
        self._pending_stations.clear()
        self._exported_view = None
        self._applied_site_values = site_values
        return True

    def _validate_station_index(self, station: int) -> None:
        if not 0 <= operator.index(station) < len(self._stations_xy):
            raise InputError(
                f"station index {station} is out of range. Pass an index from 0 to {len(self._stations_xy) - 1}."
            )

    def _encode_value(self, station: int, value: float) -> float:
        """Validate `value`, and return it on the scale that is interpolated."""
        if not isinstance(value, float):
            value = float(convert_to_floats(value, f"the value of station {station}"))
        if abs(value) > MAX_VALUE or (self._is_log and value <= 0):
            raise self._create_value_error(station, value)
        return math.log10(value) if self._is_log else value

    def _create_value_error(self, station: int, value: float) -> InputError:
        if self._is_log:
            expected = f"a positive number up to {MAX_VALUE:g} with log=True, such as the detection limit"
        else:
            expected = f"a number within ±{MAX_VALUE:g}"
        return InputError(f"station {station} has the value {value}; expected {expected}. Pass NaN if it is missing.")
