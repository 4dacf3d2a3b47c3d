"""Evaluate a quantity patch by patch, and repeat the work only for the patches whose sites have changed.

Every interpolated value, standard error and leave-one-out error is computed here: those of `Field`, of `interpolate`
and of a stream. In `site_values`, NaN marks an inactive site, which is left out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from somstream.core.pipeline import ProgressCallback
from somstream.fields.kernels import InterpolationMethod
from somstream.fields.linear_systems import Solver, create_solver
from somstream.fields.patches import CellPartition, Patch

DEFAULT_TOLERANCE = 1.8e-5


class PatchModel(ABC):
    """One quantity in one patch."""

    def __init__(self, patch: Patch, partition: CellPartition, method: InterpolationMethod) -> None:
        self.patch = patch
        self._partition = partition
        self._method = method

    @abstractmethod
    def evaluate_patch(self, values: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        """Return the quantity times the blending weights. The arguments have an element for each site of the patch."""

    def _create_solver(self, is_active: np.ndarray) -> Solver:
        return create_solver(self._partition.sites_xy[self.patch.site_indices[is_active]], self._method)

    def _get_cells_xy(self) -> np.ndarray:
        cells_xy = self._partition.cells_xy
        indices = self.patch.cell_indices
        # On rows of two columns, `take` is several times as fast as indexing.
        return cells_xy[indices] if isinstance(indices, slice) else cells_xy.take(indices, axis=0)


class ValueModel(PatchModel):
    """The interpolated value in each cell. It stores nothing. `tolerance` is that of `RbfSolver.predict_values`."""

    def __init__(
        self, patch: Patch, partition: CellPartition, method: InterpolationMethod, tolerance: float = DEFAULT_TOLERANCE
    ) -> None:
        super().__init__(patch, partition, method)
        self._tolerance = tolerance

    def evaluate_patch(self, values: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        values = values[is_active]
        cells_xy = self._get_cells_xy()
        if not np.ptp(values):
            return np.full(len(cells_xy), values[0]) * self.patch.weights
        return self._create_solver(is_active).predict_values(values, cells_xy, self._tolerance) * self.patch.weights


class VarianceModel(PatchModel):
    """The relative kriging variance in each cell. It depends on which sites are active, and not on their values."""

    def evaluate_patch(self, values: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        return self._create_solver(is_active).compute_variance(self._get_cells_xy()) * self.patch.weights


class LeaveOneOutModel(PatchModel):
    """The sums of the squared leave-one-out errors, plain and standardized. The partition's cells are its sites."""

    _stored_solver: tuple[bytes, Solver] | None = None

    def evaluate_patch(self, values: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        if self._stored_solver and self._stored_solver[0] == is_active.tobytes():
            solver = self._stored_solver[1]
        else:
            solver = self._create_solver(is_active)
        if self._partition.can_store_solvers:
            self._stored_solver = (is_active.tobytes(), solver)
        errors, variances = solver.compute_leave_one_out_errors(values[is_active])
        # A site that is no cell of this patch has the weight 0: it only serves as a neighbor.
        weights = np.zeros(len(self._partition.sites_xy))
        weights[self.patch.cell_indices] = self.patch.weights
        squared_errors = errors**2 * weights[self.patch.site_indices[is_active]]
        return np.array([squared_errors.sum(), (squared_errors / variances).sum()])


class PatchEvaluator:
    """The models of all patches, with their last results. `create_model` is usually a subclass of `PatchModel`."""

    def __init__(
        self, partition: CellPartition, create_model: Callable[[Patch, CellPartition, InterpolationMethod], PatchModel]
    ) -> None:
        self.partition = partition
        self.models: list[PatchModel] = []
        self._create_model = create_model
        self._method: InterpolationMethod | None = None
        self._results: dict[int, np.ndarray] = {}
        self._site_values = np.full(len(partition.sites_xy), np.nan)

    def evaluate_patches(
        self, site_values: np.ndarray, method: InterpolationMethod, on_progress: ProgressCallback | None = None
    ) -> list[np.ndarray]:
        """Return the result of each of `models`. At least one site must be active."""
        is_active = ~np.isnan(site_values)
        partition = self.partition.adapt_to_active_sites(is_active)
        if partition is self.partition and method == self._method:
            is_changed = (site_values != self._site_values) & (is_active | ~np.isnan(self._site_values))
            patch_indices = partition.find_patches(is_changed)
        else:
            self.partition = partition
            self.models = [self._create_model(patch, partition, method) for patch in partition.patches]
            self._results = {}
            patch_indices = list(range(len(self.models)))
        # If a model raises, the next call evaluates every patch.
        self._method = None
        for completed_count, index in enumerate(patch_indices, 1):
            model = self.models[index]
            site_indices = model.patch.site_indices
            self._results[index] = model.evaluate_patch(site_values[site_indices], is_active[site_indices])
            if on_progress:
                on_progress(completed_count / len(patch_indices))
        self._method = method
        self._site_values = site_values.copy()
        return list(self._results.values())

    def compute_cells(
        self, site_values: np.ndarray, method: InterpolationMethod, on_progress: ProgressCallback | None = None
    ) -> np.ndarray:
        """Return a new array with the blend of the patches in each cell."""
        if not len(self.partition.cells_xy):
            return np.empty(0)
        results = self.evaluate_patches(site_values, method, on_progress)
        if len(results) == 1:
            return results[0].copy()
        cell_values = np.bincount(self.partition.concatenated_cells, np.concatenate(results))
        return cell_values.astype(results[0].dtype, copy=False)
