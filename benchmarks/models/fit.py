"""`SOM.fit` against the fastest SOM library."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.models.comparison import Shape, Trainer, compare_with_peers, import_peer, measure_two_threads
from benchmarks.models.data_sets import DATA_SETS, generate_clusters, split_rows
from benchmarks.timing import ResultRow, measure_best_times
from somstream import GHSOM, SOM

ROW_COUNT = 52_000
CASES = [
    ("EEG, 16", 10),
    ("EEG, 16", 50),
    ("Correlated, 32", 20),
    ("Correlated, 32", 100),
    ("Landsat, 54", 15),
    ("EEG, 64", 20),
    ("Landsat, 150", 32),
    ("MEG, 204", 10),
    ("MEG, 204", 20),
    ("Correlated, 1,000", 20),
    ("Isotropic, 100", 20),
]
# Above this many weights, the peer takes seconds, so it runs once.
MAX_REPEATED_WEIGHT_COUNT = 16_000


def train_som(X: np.ndarray, shape: Shape, **parameters: Any) -> np.ndarray:
    return SOM(shape, random_state=0, **parameters).fit(X).weights_


def compare_fit(workload: str, X: np.ndarray, held_out: np.ndarray, shape: Shape) -> ResultRow:
    def train_fastersom() -> np.ndarray:
        return fastersom.SOM(*shape, random_state=0, device="cpu").fit(X).weights_

    def train_xpysom() -> np.ndarray:
        som = xpysom.XPySom(*shape, X.shape[1], xp=np, random_seed=0)
        som.train(X, 10)
        return som.get_weights()

    peer_trainers: dict[str, Trainer] = {}
    if fastersom := import_peer("fastersom"):
        peer_trainers["fastersom"] = train_fastersom
    elif xpysom := import_peer("xpysom"):
        peer_trainers["xpysom"] = train_xpysom

    return compare_with_peers(
        workload,
        partial(train_som, X, shape),
        peer_trainers,
        shape=shape,
        held_out=held_out,
        sample_count=None,
        target_speedup=17 if "xpysom" in peer_trainers else 5,
        method=f"{len(X):,} rows",
        repeats=2 if np.prod(shape) * X.shape[1] <= MAX_REPEATED_WEIGHT_COUNT else 1,
    )


def measure_data_set(data_set: str, side_length: int) -> ResultRow:
    X, held_out = split_rows(DATA_SETS[data_set](ROW_COUNT), held_out_count=2000)
    workload = f"`SOM.fit`, {data_set} features, {side_length}×{side_length}"
    return compare_fit(workload, X, held_out, (side_length, side_length))


def measure_clusters() -> list[ResultRow]:
    shape = (20, 20)
    X, held_out = generate_clusters(100_000, 16)
    X = X.astype(np.float32)
    ghsom = GHSOM(random_state=0)
    time_s = measure_best_times({"GHSOM": lambda: ghsom.fit(X)}, repeats=2)["GHSOM"]
    workload = "`SOM.fit`, Clusters, 16 features, 20×20"
    return [
        compare_fit(workload, X, held_out, shape),
        measure_two_threads(workload, lambda thread_count: train_som(X, shape, n_jobs=thread_count)),
        ResultRow("`GHSOM.fit`, the same rows", f"{time_s * 1e3:,.0f} ms", method=f"{len(ghsom.weights_)} leaves"),
    ]


def run() -> list[ResultRow]:
    return measure_clusters() + [measure_data_set(*case) for case in CASES]
