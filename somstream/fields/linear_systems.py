"""RBF and inverse-distance solvers for one method on one set of sites.

Both have the same four methods. A solver's state does not depend on the site values, so it can be reused.
"""

from collections.abc import Iterator

import numpy as np

from somstream.fields.kernels import IDW, KERNELS, InterpolationMethod, compute_distances

# Site-cell pairs in one chunk, limited so that a chunk fits in the CPU cache.
_CHUNK_PAIR_COUNT = 2**16
_MIN_TABULATED_PAIRS = 2**16
_TABLE_STEP_COUNT = 2048
_DIAGONAL_JITTER = 1e-11
FLOAT32_ROUNDOFF = 6e-8


class RbfSolver:
    """RBF interpolation with a constant trend, or a linear trend for the thin-plate spline.

    `matrix` is the symmetric system matrix: a row for each site, followed by a row for each trend term.
    """

    def __init__(self, sites_xy: np.ndarray, method: InterpolationMethod) -> None:
        site_count = len(sites_xy)
        self._site_count = site_count
        self._method = method
        self._centroid = sites_xy.mean(axis=0)
        self._scaled_sites = self._scale_points(sites_xy)
        self._trend_axes = np.empty((2, 0))
        if method.kernel == "thin_plate":
            # Fit a slope only along directions in which the sites are spread out.
            _, singular_values, axes = np.linalg.svd(self._scaled_sites, full_matrices=False)
            self._trend_axes = axes[singular_values > 1e-3 * singular_values[0]].T

        terms = self._evaluate_terms(self._scaled_sites)
        self.matrix = np.zeros((len(terms), len(terms)))
        self.matrix[:, :site_count] = terms
        self.matrix[:site_count, site_count:] = terms[site_count:].T
        self.matrix[np.diag_indices(site_count)] += _get_diagonal_addend(method)
        self._cached_inverse: np.ndarray | None = None

    @property
    def _inverse(self) -> np.ndarray:
        if self._cached_inverse is None:
            self._cached_inverse = np.linalg.inv(self.matrix)
        return self._cached_inverse

    def compute_cardinal_functions(self, cells_xy: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Return each site's weight in each cell's value, of shape (n_sites, n_cells)."""
        weights: np.ndarray = np.empty((self._site_count, len(cells_xy)), dtype)
        for chunk in _iter_cell_chunks(len(cells_xy), min(self._site_count, 128)):
            terms = self._evaluate_terms(self._scale_points(cells_xy[chunk]))
            weights[:, chunk] = self._inverse[: self._site_count] @ terms
        return weights

    def predict_values(self, site_values: np.ndarray, cells_xy: np.ndarray, tolerance: float) -> np.ndarray:
        """`tolerance` bounds the rounding error, as a fraction of the range of `site_values`."""
        mean = site_values.mean()
        trend_constraints = np.zeros(len(self.matrix) - self._site_count)
        coefficients = np.linalg.solve(self.matrix, np.append(site_values - mean, trend_constraints))
        site_coefficients, (constant, *slopes) = np.split(coefficients, [self._site_count])
        scaled_cells = self._scale_points(cells_xy)
        values = scaled_cells @ (self._trend_axes @ slopes) + (mean + constant)
        # The error that each kernel value may have. It is small if large terms cancel.
        coefficient_sum = np.abs(site_coefficients).sum()
        max_error = tolerance * np.ptp(site_values) / coefficient_sum if 1e-20 < coefficient_sum < 1e20 else 0.0
        is_large = len(cells_xy) * self._site_count >= _MIN_TABULATED_PAIRS
        if is_large and self._add_terms_from_table(site_coefficients, scaled_cells, max_error, values):
            return values
        # Single precision is three times as fast.
        dtype = np.float32 if FLOAT32_ROUNDOFF * np.abs(self.matrix).max() < max_error else np.float64
        for chunk in _iter_cell_chunks(len(cells_xy), self._site_count):
            distances = compute_distances(self._scaled_sites.astype(dtype), scaled_cells[chunk].astype(dtype))
            values[chunk] += site_coefficients.astype(dtype) @ _evaluate_kernel(self._method, distances)
        return values

    def _add_terms_from_table(
        self, coefficients: np.ndarray, scaled_cells: np.ndarray, max_error: float, values: np.ndarray
    ) -> bool:
        """Add the sites' terms to `values`. Return False instead if a lookup table would exceed `max_error`."""
        coordinates = np.ascontiguousarray(scaled_cells.T)
        max_distance = np.hypot(*np.abs(coordinates).max(axis=1)) + np.hypot(*self._scaled_sites.T).max()
        steps = np.arange(_TABLE_STEP_COUNT + 2)
        step_length = max_distance / _TABLE_STEP_COUNT
        kernel_values = _evaluate_kernel(self._method, steps * step_length)
        slopes = np.diff(kernel_values)
        # Linear interpolation errs by an eighth of the second difference, and positions are rounded to float32.
        error = np.abs(np.diff(slopes)).max() / 8 + FLOAT32_ROUNDOFF * _TABLE_STEP_COUNT * np.abs(slopes).max()
        if not (error < max_error and step_length > 0):
            return False
        # Imported lazily, so that a small field does not load Numba.
        from somstream.fields.tabulated_kernel import add_tabulated_terms

        table = np.column_stack([kernel_values[:-1] - slopes * steps[:-1], slopes])
        sites_xy = (self._scaled_sites / step_length).astype(np.float32)
        coordinates = (coordinates / step_length).astype(np.float32)
        add_tabulated_terms(table, sites_xy, coefficients, coordinates, np.empty_like(coordinates[0]), values)
        return True

    def compute_leave_one_out_errors(self, site_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's leave-one-out error (Rippa's closed form) and that error's relative variance."""
        site_block = self._inverse[: self._site_count, : self._site_count]
        variances = 1 / np.maximum(site_block.diagonal(), 1e-12)
        errors = site_block @ (site_values - site_values.mean()) * variances
        return errors, variances

    def compute_variance(self, cells_xy: np.ndarray) -> np.ndarray:
        """Return the kriging variance of a reading in each cell, on the scale of the leave-one-out variances."""
        explained_variance = np.empty(len(cells_xy))
        for chunk in _iter_cell_chunks(len(cells_xy), min(self._site_count, 128)):
            terms = self._evaluate_terms(self._scale_points(cells_xy[chunk]))
            explained_variance[chunk] = np.einsum("ij,ij->j", terms, self._inverse @ terms)
        return np.maximum(self.matrix[0, 0] - explained_variance, 0)

    def _scale_points(self, points_xy: np.ndarray) -> np.ndarray:
        return self._method.scale_coordinates(points_xy - self._centroid)

    def _evaluate_terms(self, scaled_points: np.ndarray) -> np.ndarray:
        """Return a column for each point, with a row for each site's kernel followed by the trend terms."""
        distances = compute_distances(self._scaled_sites, scaled_points)
        constant_term = np.ones(len(scaled_points))
        linear_terms = (scaled_points @ self._trend_axes).T
        return np.vstack([_evaluate_kernel(self._method, distances), constant_term, linear_terms])


class IdwSolver:
    """Shepard's inverse distance weighting with power 2. It has no error model, so its variance is constant."""

    def __init__(self, sites_xy: np.ndarray) -> None:
        self._sites_xy = sites_xy

    def compute_cardinal_functions(self, cells_xy: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        chunks = _iter_cell_chunks(len(cells_xy), len(self._sites_xy))
        return np.hstack([self._compute_weights(cells_xy[chunk]) for chunk in chunks], dtype=dtype)

    def predict_values(self, site_values: np.ndarray, cells_xy: np.ndarray, tolerance: float) -> np.ndarray:
        chunks = _iter_cell_chunks(len(cells_xy), len(site_values))
        return np.concatenate([site_values @ self._compute_weights(cells_xy[chunk]) for chunk in chunks])

    def compute_leave_one_out_errors(self, site_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squared_distances = compute_distances(self._sites_xy, self._sites_xy) ** 2
        # An infinite distance excludes each site from its own prediction.
        np.fill_diagonal(squared_distances, np.inf)
        weights = 1 / squared_distances
        errors = site_values - weights @ site_values / weights.sum(axis=1)
        return errors, np.ones(len(site_values))

    def compute_variance(self, cells_xy: np.ndarray) -> np.ndarray:
        return np.ones(len(cells_xy))

    def _compute_weights(self, cells_xy: np.ndarray) -> np.ndarray:
        weights = 1 / (compute_distances(self._sites_xy, cells_xy) ** 2 + 1e-30)
        return weights / weights.sum(axis=0)


Solver = RbfSolver | IdwSolver


def create_solver(sites_xy: np.ndarray, method: InterpolationMethod) -> Solver:
    return IdwSolver(sites_xy) if method.kernel == IDW else RbfSolver(sites_xy, method)


def compute_neighbor_weights(offsets_xy: np.ndarray, method: InterpolationMethod) -> np.ndarray:
    """Solve one small RBF system with a constant trend for each cell, and return the weights of the cell's sites.

    `offsets_xy` has shape (n_cells, n_neighbors, 2), and holds the sites' positions relative to their cell.
    """
    cell_count, neighbor_count, _ = offsets_xy.shape
    offsets = method.scale_coordinates(offsets_xy) @ [1, 1j]
    first, second = np.triu_indices(neighbor_count)
    pair_values = _evaluate_kernel(method, np.abs(offsets[:, first] - offsets[:, second]))
    pair_values[:, first == second] += _get_diagonal_addend(method)
    matrices = np.empty((cell_count, neighbor_count, neighbor_count))
    matrices[:, first, second] = pair_values
    matrices[:, second, first] = pair_values
    cell_terms = _evaluate_kernel(method, np.abs(offsets))
    solutions = np.linalg.solve(matrices, np.stack([cell_terms, np.ones_like(cell_terms)], axis=2))
    weights, trend_weights = solutions.transpose(2, 0, 1)
    # The trend takes the weight that the kernels leave, so that each cell's weights sum to 1.
    return weights + trend_weights * ((1 - weights.sum(axis=1)) / trend_weights.sum(axis=1))[:, None]


def _evaluate_kernel(method: InterpolationMethod, distances: np.ndarray) -> np.ndarray:
    """`distances` are in units of the kernel's width."""
    kernel_values = KERNELS[method.kernel](distances)
    spot_radius = method.spot / method.width
    if spot_radius:
        # Model smoothing as a second, narrow kernel (Askey's, positive definite in the plane) instead of as noise.
        near_pairs = np.flatnonzero(distances < spot_radius)
        kernel_values.flat[near_pairs] += method.smoothing * (1 - distances.flat[near_pairs] / spot_radius) ** 2
    return kernel_values


def _get_diagonal_addend(method: InterpolationMethod) -> float:
    """With `method.spot`, the kernel already includes the smoothing."""
    return _DIAGONAL_JITTER + (0 if method.spot else method.smoothing)


def _iter_cell_chunks(cell_count: int, site_count: int) -> Iterator[slice]:
    """Yield slices that cover the cells. There is at least one, so that the results can be concatenated."""
    chunk_size = max(_CHUNK_PAIR_COUNT // site_count, 64)
    for start in range(0, max(cell_count, 1), chunk_size):
        yield slice(start, start + chunk_size)
