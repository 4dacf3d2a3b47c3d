"""Interpolate one set of site values, with an error estimate. It stores nothing per cell."""

import numpy as np

from somstream.core.pipeline import ProgressCallback
from somstream.fields.method_selection import MethodSelector
from somstream.fields.patch_evaluator import PatchEvaluator, ValueModel, VarianceModel
from somstream.fields.patches import CellPartition


class Interpolator:
    """Interpolate `site_values` with the method of `selector`, which selects one if it has none.

    Attributes
    ----------
    site_count : int
        The number of active sites. The others are NaN in `site_values`.
    method : InterpolationMethod
        The method in use.
    error : float
        The leave-one-out RMSE, or NaN with fewer than four sites.
    """

    def __init__(self, sites_xy: np.ndarray, site_values: np.ndarray, selector: MethodSelector) -> None:
        self._sites_xy = sites_xy
        self._site_values = site_values
        self.site_count = np.count_nonzero(~np.isnan(site_values))
        self.method = selector.method or selector.update_method(sites_xy, site_values)
        self.error, self._variance_scale = selector.compute_error_statistics(sites_xy, site_values)

    def predict_values(self, cells_xy: np.ndarray, on_progress: ProgressCallback | None = None) -> np.ndarray:
        """Return the interpolated value at each of `cells_xy`."""
        evaluator = PatchEvaluator(CellPartition(self._sites_xy, cells_xy), ValueModel)
        return evaluator.compute_cells(self._site_values, self.method, on_progress)

    def compute_standard_error(self, cells_xy: np.ndarray, on_progress: ProgressCallback | None = None) -> np.ndarray:
        """Return the kriging standard error at each of `cells_xy`, calibrated on the leave-one-out errors."""
        evaluator = PatchEvaluator(CellPartition(self._sites_xy, cells_xy), VarianceModel)
        return self.evaluate_standard_error(evaluator, on_progress)

    def evaluate_standard_error(
        self, variance_evaluator: PatchEvaluator, on_progress: ProgressCallback | None = None
    ) -> np.ndarray:
        """Return the standard error in the cells of an evaluator of `VarianceModel`, which the caller may reuse."""
        # With every active value set to 0, only a change of the active sites causes an evaluation.
        variances = variance_evaluator.compute_cells(0 * self._site_values, self.method, on_progress)
        return np.sqrt(self._variance_scale * variances)


def convert_to_log10(concentrations: np.ndarray, floor: float | None = None) -> np.ndarray:
    """Return log10 of `concentrations`, clipped below at `floor`, which defaults to half the least positive value."""
    if floor is None:
        positive_values = concentrations[concentrations > 0]
        floor = positive_values.min() / 2 if len(positive_values) else 1e-6
    return np.log10(np.maximum(concentrations, floor))


def format_interpolation_summary(interpolator: Interpolator, unit: str, *, log: bool) -> str:
    """Return a sentence with the site count, the method and the error. `log` means that the values are log10."""
    site_count = interpolator.site_count
    count_text = "1 station" if site_count == 1 else f"{site_count:,} stations"
    if np.isnan(interpolator.error):
        error_text = "too few to estimate the error"
    elif log:
        error_text = f"leave-one-out error a factor of {10**interpolator.error:.2f}"
    else:
        error_text = f"leave-one-out error {interpolator.error:.3g} {unit}".rstrip()
    return f"{count_text}; {interpolator.method}; {error_text}."
