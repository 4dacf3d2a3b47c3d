"""Interpolate and classify station values, on the full grid or on a sample of its water cells."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from somstream.core.pipeline import View
from somstream.core.view_schemas import FieldView, QuantizedRasterView, build_view, nest_view
from somstream.fields.basis import Surface
from somstream.fields.interpolator import Interpolator, convert_to_log10, format_interpolation_summary
from somstream.fields.kernels import IDW, InterpolationMethod, compute_distances
from somstream.fields.linear_systems import compute_neighbor_weights
from somstream.fields.method_selection import (
    MAX_SITES_FOR_FAST_SELECTION,
    MethodConstraints,
    MethodSelector,
    get_default_method,
)
from somstream.fields.patch_evaluator import PatchEvaluator, ValueModel, VarianceModel
from somstream.fields.patches import CellPartition
from somstream.fields.sites import MergedSites, build_kd_tree
from somstream.fields.water_mask import WaterMask
from somstream.fields.wire import quantize_image
from somstream.water.fields.geometry import FieldGeometry
from somstream.water.fields.layout import MAX_STORED_BYTES, RasterLayout

# Maps values of shape (n_cells, n_variables), in the configured units with NaN for unknown, to class indices or -1.
CellClassifier = Callable[[np.ndarray], np.ndarray]

# An error factor above 1e6 carries no more information.
_MAX_LOG10_ERROR = 6
# Small enough that no call holds the GIL, and thereby delays a result, for long.
_CLASSIFICATION_BATCH_SIZE = 4096
# A view has 254 steps, and this is half a step of a field that spans only the range of one patch.
_VIEW_TOLERANCE = 2e-3
# In a large network, each sample cell is interpolated from this many nearest sites.
_SAMPLE_NEIGHBOR_COUNT = 12
_CORRECTION_METHOD = InterpolationMethod(IDW)


class FieldVariable(NamedTuple):
    """A variable that is mapped. With `log`, it is interpolated as log10 of its values clipped below at `floor`.

    `floor` is None if the unit implies no lower limit. It is then derived from the values.
    """

    name: str
    unit: str
    log: bool
    floor: float | None

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Convert from `unit` to the interpolation scale."""
        return convert_to_log10(values, self.floor) if self.log else values

    def decode_values(self, encoded_values: np.ndarray) -> np.ndarray:
        """Convert from the interpolation scale to `unit`."""
        return np.exp(encoded_values * np.float32(np.log(10))) if self.log else encoded_values


class FieldRaster:
    """One variable on the full grid. An update recomputes only the patches around the stations that have changed.

    Attributes
    ----------
    image : ndarray of shape (n_rows, n_columns)
        Values on the interpolation scale, clipped to the range of the sites and estimates. NaN is land or unknown.
    is_fresh : ndarray of shape (n_stations,)
        True for the stations that contribute: those with a fresh value and a valid position.
    summary : str
        The site count, the method and the leave-one-out error.
    """

    def __init__(self, variable: FieldVariable, constraints: MethodConstraints, layout: RasterLayout) -> None:
        self.variable = variable
        self._selector = MethodSelector(constraints, max_stored_bytes=MAX_STORED_BYTES)
        self.set_layout(layout)

    def set_layout(self, layout: RasterLayout) -> None:
        """Discard everything but the method. Call `update_values` next."""
        self._layout = layout
        # An exact raster is computed once, so a basis would not repay its memory.
        partition = layout.value_partition
        self._surface = (
            PatchEvaluator(partition, ValueModel) if layout.is_exact else Surface(partition, _VIEW_TOLERANCE)
        )
        self._variances = PatchEvaluator(layout.error_partition, VarianceModel)
        self._corrections = PatchEvaluator(partition, ValueModel)
        self._error_corrections = PatchEvaluator(layout.error_partition, ValueModel)
        self._is_active = np.ones(len(layout.sites.xy), bool)
        self._near_site_counts = layout.near_site_counts

    def update_values(self, station_values: np.ndarray, silent_estimates: np.ndarray) -> None:
        """Interpolate `station_values`, in which NaN marks a silent station.

        `silent_estimates` has shape (n_stations, 2): an estimate and its standard error on the interpolation scale, or
        NaN. The field and its uncertainty are corrected to pass through them, and are unchanged at the other stations.
        """
        layout = self._layout
        self.is_fresh = ~np.isnan(station_values) & layout.has_position
        self._interpolator: Interpolator | None = None
        self._log_error_factors: np.ndarray | None = None
        if not self.is_fresh.any():
            self.image = np.full(layout.grid.shape, np.nan, np.float32)
            self.summary = "No station has a recent reading."
            return

        site_values = layout.sites.compute_site_means(self.variable.encode_values(station_values[layout.has_position]))
        self._set_active_sites(~np.isnan(site_values))
        # With many sites, selecting a method is slow, so the selection is reused while it remains suitable.
        if np.count_nonzero(self._is_active) <= MAX_SITES_FOR_FAST_SELECTION:
            self._selector = MethodSelector(self._selector.constraints, max_stored_bytes=MAX_STORED_BYTES)
        method = self._selector.update_method(layout.sites.xy, site_values)
        self._interpolator = Interpolator(layout.sites.xy, site_values, self._selector)
        self.summary = format_interpolation_summary(self._interpolator, self.variable.unit, log=self.variable.log)
        self.image = _clip_to_range(self._build_image(self._surface, site_values, method), site_values)
        if not np.isnan(silent_estimates).all():
            self._apply_estimates(site_values, silent_estimates[layout.has_position])

    def _build_image(
        self, evaluator: PatchEvaluator, site_values: np.ndarray, method: InterpolationMethod
    ) -> np.ndarray:
        return self._layout.build_image(evaluator.compute_cells(site_values, method), self._near_site_counts > 0)

    def _set_active_sites(self, is_active: np.ndarray) -> None:
        for sign, is_changed in ((1, is_active & ~self._is_active), (-1, self._is_active & ~is_active)):
            if is_changed.any():
                self._near_site_counts = self._near_site_counts + sign * self._layout.count_near_sites(is_changed)
        self._is_active = is_active

    def _apply_estimates(self, site_values: np.ndarray, silent_estimates: np.ndarray) -> None:
        """Add a surface that is 0 at the active sites and reaches each estimate, with no overshoot."""
        assert self._interpolator is not None
        sites = self._layout.sites
        estimates, errors = map(sites.compute_site_means, silent_estimates.T)
        indices = np.flatnonzero(~np.isnan(estimates))
        # A silent station within one cell of a reporting one has no cell of its own.
        distances_m = compute_distances(sites.xy[indices], sites.xy).min(axis=1, where=self._is_active, initial=np.inf)
        indices = indices[distances_m > self._layout.grid.cell[0]]
        if not len(indices):
            return
        self.summary += f" Silent stations estimated from their history: {np.isin(sites.site_indices, indices).sum()}."

        plain_errors = self._interpolator.compute_standard_error(sites.xy[indices])
        if np.all(plain_errors > 0) and np.all(errors[indices] > 0):
            self._log_error_factors = 0 * site_values
            self._log_error_factors[indices] = np.log(errors[indices] / plain_errors)
        plain_values = _clip_to_range(self._interpolator.predict_values(sites.xy[indices]), site_values)
        corrections = 0 * site_values
        corrections[indices] = estimates[indices] - plain_values
        image = self.image + self._build_image(self._corrections, corrections, _CORRECTION_METHOD)
        self.image = _clip_to_range(image, np.append(site_values, estimates[indices]))

    def compute_uncertainty(self) -> np.ndarray:
        """Return the standard error, on the scale of `image`, in square blocks of the layout's `error_stride`.

        A block is NaN if all of its cells are NaN.
        """
        layout = self._layout
        errors = np.full(layout.error_block_mask.shape, np.nan, np.float32)
        if self._interpolator:
            block_errors = self._interpolator.evaluate_standard_error(self._variances)
            if self._log_error_factors is not None:
                log_factors = self._error_corrections.compute_cells(self._log_error_factors, _CORRECTION_METHOD)
                block_errors *= np.exp(log_factors)
            errors[layout.error_block_mask] = block_errors
            errors[~layout.find_error_blocks(~np.isnan(self.image))] = np.nan
        return np.minimum(errors, _MAX_LOG10_ERROR) if self.variable.log else errors

    def build_view(self) -> View:
        """Return the `field/<variable>` view, without the keys `time` and `live`."""
        is_log = self.variable.log
        error = None
        if self._interpolator and not np.isnan(self._interpolator.error):
            error = 10**self._interpolator.error if is_log else self._interpolator.error
        quantized_errors = quantize_image(self.compute_uncertainty(), log=is_log)
        return build_view(
            FieldView,
            **quantize_image(self.image, log=is_log),
            unit=self.variable.unit,
            method=str(self._interpolator.method) if self._interpolator else "",
            error=error,
            summary=self.summary,
            uncertainty=nest_view(
                build_view(QuantizedRasterView, **quantized_errors, stride=self._layout.error_stride)
            ),
        )


def _clip_to_range(values: np.ndarray, site_values: np.ndarray) -> np.ndarray:
    return values.clip(float(np.fmin.reduce(site_values)), float(np.fmax.reduce(site_values)))


def classify_cells(
    water_mask: WaterMask, rasters: Sequence[FieldRaster | None], classify_values: CellClassifier
) -> np.ndarray:
    """Return each grid cell's class index, or -1. `rasters` has None for a variable that is not mapped."""
    has_value = np.zeros(water_mask.grid.shape, bool)
    for raster in rasters:
        if raster:
            has_value |= ~np.isnan(raster.image)
    cell_indices = np.flatnonzero(has_value)
    class_indices = np.full(water_mask.grid.shape, -1, np.int16)
    for start in range(0, len(cell_indices), _CLASSIFICATION_BATCH_SIZE):
        batch_indices = cell_indices[start : start + _CLASSIFICATION_BATCH_SIZE]
        cell_values = np.empty((len(rasters), len(batch_indices)), np.float32)
        for variable_row, raster in zip(cell_values, rasters, strict=True):
            variable_row[:] = raster.variable.decode_values(raster.image.take(batch_indices)) if raster else np.nan
        class_indices.put(batch_indices, classify_values(cell_values.T))
    return class_indices


def compute_class_areas(
    water_mask: WaterMask, class_indices: np.ndarray, class_count: int, cell_count: int
) -> np.ndarray:
    """Return the area in km² of each class, followed by the unknown area. `cell_count` cells represent all water."""
    class_cell_counts = np.bincount(class_indices.ravel() + 1, minlength=class_count + 1)[1 : class_count + 1]
    unknown_cell_count = cell_count - class_cell_counts.sum()
    km2_per_cell = water_mask.cell_area_km2 * water_mask.water_cell_count / max(cell_count, 1)
    return (np.append(class_cell_counts, unknown_cell_count) * km2_per_cell).round(6)


def interpolate_sample_cells(
    geometry: FieldGeometry, variables: Sequence[FieldVariable | None], station_values: np.ndarray
) -> np.ndarray:
    """Return the values at the mask's sample cells, of shape (n_cells, n_variables), with NaN for unknown.

    This always uses the default method, so that a change of method cannot shift the class areas.
    """
    water_mask = geometry.water_mask
    assert water_mask is not None
    cell_values = np.full((len(variables), len(water_mask.sample_cells_xy)), np.nan, np.float32)
    fresh_masks = ~np.isnan(station_values.T + geometry.stations_xy[:, 0])
    for output, variable, values, is_fresh in zip(cell_values, variables, station_values.T, fresh_masks, strict=True):
        if variable and is_fresh.any():
            stations_buffer = geometry.stations_xy[is_fresh].tobytes()
            sites, compute_cells, nan_if_distant = _get_sample_interpolation(
                water_mask, stations_buffer, geometry.max_distance_m
            )
            site_values = sites.compute_site_means(variable.encode_values(values[is_fresh]))
            field = _clip_to_range(compute_cells(site_values), site_values)
            np.add(variable.decode_values(field), nan_if_distant, out=output)
    return cell_values.T


@lru_cache(maxsize=12)
def _get_sample_interpolation(
    water_mask: WaterMask, stations_buffer: bytes, max_distance_m: float
) -> tuple[MergedSites, Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Return the sites, a function from their values to the sample cells, and an addend: NaN if distant, or else 0."""
    sites = MergedSites(np.frombuffer(stations_buffer).reshape(-1, 2))
    cells_xy = water_mask.sample_cells_xy
    method = get_default_method(sites.xy)
    partition = CellPartition(sites.xy, cells_xy)
    neighbor_count = 1 if partition.is_single_patch else _SAMPLE_NEIGHBOR_COUNT
    distances_m, neighbors = build_kd_tree(sites.xy).query(cells_xy, range(1, neighbor_count + 1))
    nan_if_distant = np.where(distances_m[:, 0] <= max_distance_m, np.float32(0), np.float32(np.nan))
    if partition.is_single_patch:
        return sites, partial(Surface(partition).compute_cells, method=method), nan_if_distant
    # Patches would have more sites than cells, and every move or dropout of a station would rebuild all of them.
    weights = compute_neighbor_weights(sites.xy[neighbors] - cells_xy[:, None], method)
    return sites, lambda site_values: np.vecdot(weights, site_values[neighbors]), nan_if_distant
