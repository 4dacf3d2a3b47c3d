"""Approximate principal axes, for the search indexes and for training in a subspace."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_MAX_ROWS = 1024
_ITERATION_COUNT = 2


def compute_principal_axes(rows: np.ndarray, axis_count: int) -> np.ndarray:
    """Return orthonormal float64 axes (axis_count, n_features), in descending order of the mean square of `rows`.

    They come from subspace iteration on evenly spaced rows, which takes time proportional to the number of features.
    """
    rows = rows[:: len(rows) // _MAX_ROWS + 1]
    rows = rows / max(np.abs(rows).max(), np.finfo(rows.dtype).tiny)
    basis = rows[np.linspace(0, len(rows) - 1, axis_count).astype(np.intp)].T
    for _ in range(_ITERATION_COUNT):
        basis, _ = np.linalg.qr((rows.T @ (rows @ basis.astype(rows.dtype))).astype(np.float64))
    coordinates = rows @ basis
    _, rotation = np.linalg.eigh(coordinates.T @ coordinates)
    return (basis @ rotation[:, ::-1]).T.copy()


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Return a context in which BLAS uses one thread. On busy cores, more threads slow small products a hundredfold."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
