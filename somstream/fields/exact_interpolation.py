"""Solve `b + Σ w_k φ(|x − c_k| / width) = y` at every center, with `Σ w_k = 0`, and select the width for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

Kernel = Callable[[np.ndarray], np.ndarray]

# A larger set selects its width on this many neighborhoods, which have the spacing of the whole set.
_MAX_GLOBAL_POINTS = 800
_NEIGHBORHOOD_COUNT = 4
_NEIGHBORHOOD_SIZE = 80
# Above this condition number, rounding errors would keep the solution from passing through the targets.
_MAX_CONDITION_NUMBER = 1e11
_MAX_RELATIVE_RESIDUAL = 1e-6
# The kernel is evaluated in blocks whose temporary arrays fit in the processor's cache.
_BLOCK_VALUE_COUNT = 2**15


def select_exact_width(points: np.ndarray, targets: np.ndarray, kernel: Kernel, widths: Sequence[float]) -> float:
    """Return the one of the ascending `widths` with the lowest leave-one-out error, by Rippa's formula."""
    neighborhoods = np.arange(len(points))[None]
    if len(points) > _MAX_GLOBAL_POINTS:
        seed_rows = np.linspace(0, len(points) - 1, _NEIGHBORHOOD_COUNT + 2).astype(int)[1:-1]
        _, neighborhoods = KDTree(points).query(points[seed_rows], _NEIGHBORHOOD_SIZE)
    distances = np.array([cdist(points[rows], points[rows]) for rows in neighborhoods])
    errors = []
    for width in widths:
        # The last row and column hold the constraint on the weights and the bias.
        systems = np.pad(kernel(distances / width), ((0, 0), (0, 1), (0, 1)), constant_values=1)
        systems[:, -1, -1] = 0
        try:
            inverses = np.linalg.inv(systems)[:, :-1, :-1]
        except LinAlgError:
            break
        if np.abs(systems).sum(axis=1).max() * np.abs(inverses).sum(axis=1).max() > _MAX_CONDITION_NUMBER:
            break
        weights = np.einsum("nij,nj->ni", inverses, targets[neighborhoods])
        with np.errstate(divide="ignore", invalid="ignore"):
            errors.append(np.mean((weights / np.einsum("nii->ni", inverses)) ** 2))
    return widths[int(np.argmin(np.nan_to_num(errors, nan=np.inf)))] if errors else widths[0]


def solve_exact_weights(
    points: np.ndarray, targets: np.ndarray, kernel: Kernel, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of the distinct `points`, and the mean activation of each, which determines the bias."""
    # Subtracting the first point's row and column eliminates the bias and the constraint. The remaining matrix is
    # positive definite for every kernel but the thin-plate spline.
    first_row = kernel(cdist(points[:1], points) / width)[0]
    other_points = points[1:] / width
    column_offsets = first_row[1:] - first_row[0]
    matrix = np.empty((len(other_points), len(other_points)))
    mean_activations = np.full(len(points), first_row.mean())
    block_size = _BLOCK_VALUE_COUNT // len(points) + 1
    for start in range(0, len(other_points), block_size):
        rows = slice(start, start + block_size)
        activations = kernel(cdist(other_points[rows], other_points))
        mean_activations[1:][rows] = (activations.sum(axis=1) + first_row[1:][rows]) / len(points)
        activations -= first_row[1:][rows, None]
        np.subtract(activations, column_offsets, out=matrix[rows])
    weights = _solve_symmetric_system(matrix, targets[1:] - targets[0])
    return np.append(-weights.sum(), weights), mean_activations


def _solve_symmetric_system(matrix: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    with suppress(LinAlgError):
        return cho_solve(cho_factor(matrix.T, lower=True, check_finite=False), right_side, check_finite=False)
    with suppress(LinAlgError):
        solution = np.linalg.solve(matrix, right_side)
        if np.abs(matrix @ solution - right_side).max() <= _MAX_RELATIVE_RESIDUAL * np.abs(right_side).max():
            return solution
    # The matrix is singular to rounding, because the width is too large or points nearly coincide.
    return np.linalg.lstsq(matrix, right_side, rcond=1e-14)[0]
