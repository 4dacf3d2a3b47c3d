"""Compares training with the fastest peer. The same NumPy code measures the errors of both sides."""

import io
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import ResultRow, measure_best_times

Shape = tuple[int, int]
# Trains a new map and returns its weights. somstream's trainers accept SOM parameters as keyword arguments.
Trainer = Callable[..., Any]

FINAL_SIGMA_RANGE = (0.25, 2.5)
BISECTION_STEP_COUNT = 7


class MapErrors(NamedTuple):
    quantization: float
    topographic: float

    def is_at_most(self, other: "MapErrors") -> bool:
        return bool(self.quantization <= other.quantization and self.topographic <= other.topographic)

    def __str__(self) -> str:
        return f"QE {self.quantization:.4g}, TE {self.topographic:.3f}"


def import_peer(module_name: str) -> Any:
    """Return the module, or None if it is not installed."""
    try:
        with redirect_stdout(io.StringIO()):
            return import_module(module_name)
    except ImportError:
        return None


def compute_errors(weights: Any, shape: Shape, X: np.ndarray) -> MapErrors:
    weights = np.asarray(weights, np.float64).reshape(-1, X.shape[1])
    squared_distances = np.square(X).sum(axis=1)[:, None] - 2 * X @ weights.T + np.square(weights).sum(axis=1)
    nearest_pairs = np.argpartition(squared_distances, (0, 1), axis=1)[:, :2]
    pair_coordinates = np.array(np.divmod(nearest_pairs, shape[1]))
    is_topographic_error = np.abs(np.diff(pair_coordinates)).max(axis=0) > 1
    return MapErrors(np.sqrt(squared_distances.min(axis=1).clip(0)).mean(), is_topographic_error.mean())


def select_fastest_peer(peer_trainers: dict[str, Trainer]) -> str:
    if len(peer_trainers) == 1:
        return next(iter(peer_trainers))
    times_s = measure_best_times(peer_trainers, repeats=2)
    return min(times_s, key=lambda name: times_s[name])


def match_final_sigma(
    train_somstream: Trainer, shape: Shape, held_out: np.ndarray, peer_errors: MapErrors
) -> tuple[float, MapErrors] | None:
    """Return a final sigma at which neither error exceeds the peer's, and its errors.

    The bisection is on QE, which rises smoothly with sigma, whereas TE is noisy.
    """
    min_sigma, max_sigma = FINAL_SIGMA_RANGE
    for _ in range(BISECTION_STEP_COUNT):
        final_sigma = round(float(np.sqrt(min_sigma * max_sigma)), 2)
        errors = compute_errors(train_somstream(sigma=(max(shape) / 2, final_sigma)), shape, held_out)
        if errors.is_at_most(peer_errors):
            return final_sigma, errors
        if errors.quantization > peer_errors.quantization:
            max_sigma = final_sigma
        else:
            min_sigma = final_sigma
    return None


def compare_with_peers(
    workload: str,
    train_somstream: Trainer,
    peer_trainers: dict[str, Trainer],
    *,
    shape: Shape,
    held_out: np.ndarray,
    sample_count: int | None,
    target_speedup: float,
    method: str,
    repeats: int = 3,
) -> ResultRow:
    """Compare time and errors with the fastest peer. Times are per sample, or in total if `sample_count` is None.

    In every SOM, a wider final neighborhood lowers TE and raises QE. So if somstream's defaults are worse on either,
    the row reports a final sigma that is worse on neither, if one exists, with the slower of the two runs.
    """

    def format_result(time_s: float, errors: MapErrors) -> str:
        duration = f"{time_s / sample_count * 1e6:.3g} µs" if sample_count else f"{time_s * 1e3:,.0f} ms"
        return f"{duration}; {errors}"

    target = f"{target_speedup:g}×, errors no worse"
    errors = compute_errors(train_somstream(), shape, held_out)
    if not peer_trainers:
        time_s = measure_best_times({"defaults": train_somstream})["defaults"]
        return ResultRow(workload, format_result(time_s, errors), "not run: not installed", None, target, None, method)

    peer_name = select_fastest_peer(peer_trainers)
    start_time_s = time.process_time()
    peer_weights = peer_trainers[peer_name]()
    peer_time_s = time.process_time() - start_time_s
    peer_errors = compute_errors(peer_weights, shape, held_out)
    trainers = {"defaults": train_somstream, peer_name: peer_trainers[peer_name]}
    if not errors.is_at_most(peer_errors) and (
        match := match_final_sigma(train_somstream, shape, held_out, peer_errors)
    ):
        final_sigma, matched_errors = match
        method += f". Errors with our σ ending at {final_sigma}; our defaults give {errors}"
        target += " at a matched σ"
        errors = matched_errors
        trainers["matched"] = partial(train_somstream, sigma=(max(shape) / 2, final_sigma))

    if repeats == 1:
        del trainers[peer_name]
    times_s = measure_best_times(trainers, max(repeats, 2))
    peer_time_s = min(peer_time_s, times_s.pop(peer_name, peer_time_s))
    time_s = max(times_s.values())
    speedup = peer_time_s / time_s
    is_target_met = speedup >= target_speedup and errors.is_at_most(peer_errors)
    peer_result = f"{peer_name} {format_result(peer_time_s, peer_errors)}"
    return ResultRow(workload, format_result(time_s, errors), peer_result, speedup, target, is_target_met, method)


def measure_two_threads(workload: str, run_workload: Callable[[int], object], repeats: int = 5) -> ResultRow:
    """Compare the wall time of `run_workload(thread_count)` on two threads and on one."""
    calls = {"one thread": lambda: run_workload(1), "two threads": lambda: run_workload(2)}
    times_s = measure_best_times(calls, repeats, time.perf_counter)
    return ResultRow(
        f"{workload}, `n_jobs=2`",
        f"{times_s['two threads'] * 1e3:.3g} ms",
        f"one thread {times_s['one thread'] * 1e3:.3g} ms",
        times_s["one thread"] / times_s["two threads"],
        method="Wall time",
    )
