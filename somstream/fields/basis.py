"""Cardinal basis functions: each site's weight in each cell, so that updating one site's value is one scaled add.

An inactive site, which has no value, is imputed with the prediction of the active sites. The field is then the same
as without that site. An update costs one additional scaled add for each inactive site in its patches.
"""

from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy.linalg.blas import saxpy, sgemv

from somstream.fields.kernels import IDW, InterpolationMethod
from somstream.fields.patch_evaluator import DEFAULT_TOLERANCE, PatchEvaluator, PatchModel, ValueModel
from somstream.fields.patches import CellPartition, Patch

if TYPE_CHECKING:
    from somstream.fields.quantized_basis import QuantizedBasisMatrix

_MIN_ELEMENTS_FOR_QUANTIZATION = 2_000_000
_MIN_CELLS_FOR_QUANTIZATION = 50_000
# 16 bits are too coarse for a basis function with a wider range.
_MAX_RANGE_FOR_QUANTIZATION = 8


class Surface(PatchEvaluator):
    """The interpolated values at fixed cells, for `Field` and for a stream.

    It stores the cardinal functions if the partition allows it. Otherwise a changed patch is solved again,
    within `tolerance`.
    """

    def __init__(self, partition: CellPartition, tolerance: float = DEFAULT_TOLERANCE) -> None:
        super().__init__(partition, partial(_create_surface_model, tolerance=tolerance))

    def apply_site_change(self, source: np.ndarray, target: np.ndarray, site_index: int, delta: float) -> None:
        """Set `target` to the field `source` after one active site changes by `delta`. `target` may be `source`.

        This requires `partition.can_store_basis`, and the active sites of the last evaluation.
        """
        models = cast(list[_BasisModel], self.models)
        if len(models) == 1:
            models[0].apply_site_change(source, target, site_index, delta)
            return
        target[:] = source
        for model in models:
            if site_index in model.row_by_site:
                patch_field = target[model.patch.cell_indices]
                model.apply_site_change(patch_field, patch_field, site_index, delta)
                target[model.patch.cell_indices] = patch_field


def _create_surface_model(
    patch: Patch, partition: CellPartition, method: InterpolationMethod, tolerance: float
) -> PatchModel:
    if partition.can_store_basis:
        return _BasisModel(patch, partition, method)
    return ValueModel(patch, partition, method, tolerance)


class _BasisModel(PatchModel):
    """The cardinal functions of one patch, multiplied by its blending weights."""

    def __init__(self, patch: Patch, partition: CellPartition, method: InterpolationMethod) -> None:
        super().__init__(patch, partition, method)
        self.row_by_site = {site_index: row for row, site_index in enumerate(patch.site_indices.tolist())}
        self._is_active = np.zeros(0, bool)

    def evaluate_patch(self, values: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        if is_active.tobytes() != self._is_active.tobytes():
            self._set_active_sites(is_active)
        if len(self._inactive_rows):
            values[self._inactive_rows] = values[is_active] @ self._imputation_weights[is_active]
        values = values[self._is_in_basis]
        mean = values.sum() / len(values)
        field = np.float32(mean) * self._blend_weights
        self._matrix.add_weighted_rows(field, (values - mean).astype(np.float32))
        return field

    def apply_site_change(self, source: np.ndarray, target: np.ndarray, site_index: int, delta: float) -> None:
        row = self.row_by_site[site_index]
        self._matrix.add_scaled_row(source, target, self._matrix_rows[row], delta)
        for column, inactive_row in enumerate(self._inactive_rows.tolist()):
            self._matrix.add_scaled_row(target, target, inactive_row, delta * self._imputation_weights[row, column])

    def _set_active_sites(self, is_active: np.ndarray) -> None:
        if self._method.kernel == IDW:
            # With inverse distance weighting, imputing a site is not equivalent to removing it.
            self._build_basis(is_active)
        elif not len(self._is_active):
            self._build_basis(np.ones_like(is_active))
        self._is_active = is_active
        self._inactive_rows = np.flatnonzero(self._is_in_basis & ~is_active)
        # Each site's weight in the imputed value of each inactive site.
        self._imputation_weights = np.zeros((len(is_active), len(self._inactive_rows)))
        if len(self._inactive_rows):
            inactive_xy = self._partition.sites_xy[self.patch.site_indices[self._inactive_rows]]
            solver = self._create_solver(is_active)
            self._imputation_weights[is_active] = solver.compute_cardinal_functions(inactive_xy, np.float64)

    def _build_basis(self, is_in_basis: np.ndarray) -> None:
        rows = self._create_solver(is_in_basis).compute_cardinal_functions(self._get_cells_xy())
        self._blend_weights = np.full(rows.shape[1], self.patch.weights, np.float32)
        rows *= self._blend_weights
        self._matrix = _create_basis_matrix(rows)
        self._is_in_basis = is_in_basis
        self._matrix_rows: list[int] = (is_in_basis.cumsum() - 1).tolist()


class DenseBasisMatrix:
    """Basis functions stored as float32 rows, of shape (n_sites, n_cells)."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows

    def add_weighted_rows(self, field: np.ndarray, weights: np.ndarray) -> None:
        """Compute `field += weights @ rows` in place."""
        sgemv(1, self._rows.T, weights, 1, field, overwrite_y=True)

    def add_scaled_row(self, source: np.ndarray, target: np.ndarray, row: int, weight: float) -> None:
        """Compute `target[:] = source + weight * rows[row]`. `target` may be `source`."""
        target[:] = source
        saxpy(self._rows[row], target, a=weight)


def _create_basis_matrix(rows: np.ndarray) -> "DenseBasisMatrix | QuantizedBasisMatrix":
    should_quantize = (
        rows.size >= _MIN_ELEMENTS_FOR_QUANTIZATION
        and rows.shape[1] >= _MIN_CELLS_FOR_QUANTIZATION
        and np.ptp(rows, axis=1).max() <= _MAX_RANGE_FOR_QUANTIZATION
    )
    if not should_quantize:
        return DenseBasisMatrix(rows)
    # Imported lazily, so that a small field does not load Numba.
    from somstream.fields.quantized_basis import QuantizedBasisMatrix

    return QuantizedBasisMatrix(rows)
