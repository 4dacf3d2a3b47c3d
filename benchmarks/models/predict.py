"""`SOM.predict` against the faster of faiss's exact search and `KMeans.predict`, on the same weights and rows."""

from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances

from benchmarks.models.comparison import Shape, import_peer, measure_two_threads
from benchmarks.models.data_sets import DATA_SETS
from benchmarks.timing import ResultRow, measure_best_times
from somstream import SOM

CASES = [
    ("Landsat, 3", (6, 16)),
    ("Landsat, 3", (20, 20)),
    ("Water, 4", (10, 10)),
    ("Water, 4", (20, 20)),
    ("Landsat, 6", (30, 45)),
    ("Correlated, 8", (20, 20)),
    ("EEG, 16", (10, 10)),
    ("EEG, 16", (50, 50)),
    ("Correlated, 32", (20, 20)),
    ("Correlated, 32", (100, 100)),
    ("Landsat, 54", (14, 18)),
    ("EEG, 64", (10, 10)),
    ("EEG, 64", (20, 20)),
    ("Landsat, 150", (32, 32)),
    ("MEG, 204", (10, 10)),
    ("MEG, 204", (20, 20)),
    ("MEG, 204", (50, 50)),
    ("Landsat, 294", (24, 36)),
    ("Landsat, 600", (50, 50)),
    ("Correlated, 1,000", (10, 10)),
    ("Correlated, 1,000", (20, 20)),
    ("Correlated, 1,000", (100, 100)),
    ("Isotropic, 100", (20, 20)),
]
TRAINING_ROW_COUNT = 10_000
MAX_ROW_COUNT = 230_000
# Rows × features, and rows × neurons.
MAX_VALUE_COUNT = 50_000_000
MAX_PAIR_COUNT = 300_000_000
# A peer's time per row does not depend on the number of rows, so it searches only as many as give this many
# comparisons: rows × neurons × features.
MAX_PEER_COMPARISON_COUNT = 2e9
MIN_PEER_ROW_COUNT = 1024
CHECKED_ROW_COUNT = 500
REPEAT_COUNT = 3


def get_target_speedup(data_set: str, feature_count: int) -> int:
    if data_set.startswith("Isotropic"):
        return 1
    return 8 if feature_count <= 8 else 2 if feature_count < 200 else 5


def create_peer_searches(weights: np.ndarray, X: np.ndarray) -> dict[str, Callable[[], object]]:
    kmeans = KMeans(1, n_init=1).fit(weights[:1])
    kmeans.cluster_centers_ = weights
    searches = {"`KMeans`": lambda: kmeans.predict(X)}
    if faiss := import_peer("faiss"):
        faiss.omp_set_num_threads(1)
        index = faiss.IndexFlatL2(X.shape[1])
        index.add(weights)
        searches["faiss"] = lambda: index.search(X, 1)
    return searches


def count_wrong_winners(som: SOM, X: np.ndarray) -> int:
    """Count the winners that are farther than the nearest neuron in float64, by more than float32 resolves."""
    winners = som.predict(X)[:CHECKED_ROW_COUNT]
    distances = pairwise_distances(X[:CHECKED_ROW_COUNT].astype(np.float64), som.weights_)
    return np.count_nonzero(distances[np.arange(len(winners)), winners] > distances.min(axis=1) * (1 + 1e-5))


def measure_data_set(data_set: str, shape: Shape) -> ResultRow:
    feature_count = DATA_SETS[data_set](1).shape[1]
    row_count = min(MAX_ROW_COUNT, MAX_VALUE_COUNT // feature_count, MAX_PAIR_COUNT // np.prod(shape))
    rows = DATA_SETS[data_set](TRAINING_ROW_COUNT + row_count)
    training_row_count = min(TRAINING_ROW_COUNT, len(rows) // 2)
    som = SOM(shape, random_state=0).fit(rows[:training_row_count])
    X = rows[training_row_count:]
    # This also loads the kernels and builds the search index.
    wrong_count = count_wrong_winners(som, X)

    # A restored map has no search index yet.
    restored_maps = [SOM.from_state(som.get_state()) for _ in range(REPEAT_COUNT)]
    peer_X = X[: max(int(MAX_PEER_COMPARISON_COUNT / som.weights_.size), MIN_PEER_ROW_COUNT)]
    peer_searches = create_peer_searches(som.weights_.astype(np.float32), peer_X)
    searches = {"first": lambda: restored_maps.pop().predict(X), "later": lambda: som.predict(X)}
    times_s = measure_best_times(searches | peer_searches, REPEAT_COUNT)
    times_ns = {name: time_s * 1e9 / len(X if name in searches else peer_X) for name, time_s in times_s.items()}
    peer_time_ns = min(times_ns[name] for name in peer_searches)
    speedup = peer_time_ns / times_ns["first"]
    target_speedup = get_target_speedup(data_set, feature_count)
    method = f"{len(X):,} rows; {peer_time_ns / times_ns['later']:.2g}× in later calls"
    return ResultRow(
        f"`SOM.predict`, {data_set} features, {shape[0]}×{shape[1]}",
        f"{times_ns['first']:,.0f} ns",
        ", ".join(f"{name} {times_ns[name]:,.0f} ns" for name in peer_searches),
        speedup,
        f"{target_speedup}×",
        bool(speedup >= target_speedup and not wrong_count),
        f"{method}; {wrong_count} wrong winners" if wrong_count else method,
    )


def run() -> list[ResultRow]:
    X = DATA_SETS["EEG, 64"](100_000)
    som = SOM((20, 20), random_state=0).fit(X[:TRAINING_ROW_COUNT])
    thread_result = measure_two_threads(
        "`SOM.predict`, EEG, 64 features, 20×20", lambda thread_count: som.set_params(n_jobs=thread_count).predict(X)
    )
    return [*(measure_data_set(*case) for case in CASES), thread_result]
