"""Selects the fastest exact search for a batch of rows, and runs it in chunks on one or more threads."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from somstream.core.errors import InputError
from somstream.models.codebook import Codebook, DistanceMetric
from somstream.models.principal_axes import limit_blas_threads
from somstream.models.search.grid_index import GridIndex
from somstream.models.search.projection_index import ProjectionIndex

# Takes some rows of `X` and the index of the first, and returns them encoded.
RowEncoder = Callable[[np.ndarray, int], np.ndarray]

# A chunk of this many values stays in the CPU cache between encoding and searching.
_CHUNK_VALUE_COUNT = 2**16
# A grid needs more, so that the rows of a cell fill a vector.
_GRID_CHUNK_VALUE_COUNT = 2**18
_MIN_CHUNK_ROWS = 64
# Starting threads takes about as long as this many comparisons of a value with a weight.
_MIN_PARALLEL_COMPARISONS = 50_000_000

_INDEXED_METRICS = (DistanceMetric.EUCLIDEAN, DistanceMetric.DOT)
_MIN_INDEXED_NEURONS = 48
_MIN_INDEXED_ROWS = 128
# For a cheaper batch, the fixed cost of a call to an index outweighs its gain.
_MIN_INDEXED_COST = 1e7
# An index needs more of the CPU cache than the exhaustive search, so a small estimated gain is no gain.
_MAX_RELATIVE_COST = 0.85
_MAX_GRID_FEATURES = 9
_GRID_SAMPLE_ROWS = 1024
_COST_SAMPLE_ROWS = 64
# An index that leaves more than this fraction of a batch to the exhaustive search is built again for the next batch.
_MAX_MISS_FRACTION = 0.1


@dataclass
class _CacheEntry:
    """The state of one set of weights. Once built, `index` stays None only if the exhaustive search is faster."""

    neuron_blocks: np.ndarray
    searched_row_count: int = 0
    is_built: bool = False
    index: GridIndex | ProjectionIndex | None = None


_indexes: WeakKeyDictionary[Codebook, _CacheEntry] = WeakKeyDictionary()


def find_winners(
    codebook: Codebook,
    X: np.ndarray,
    thread_count: int = 1,
    distances: np.ndarray | None = None,
    encode_rows: RowEncoder = lambda Z, first_row_index: Z,
) -> np.ndarray:
    """Return the winners of `X`, as `Codebook.find_nearest` does. If given, `distances` receives their distances."""
    winners = np.empty(len(X), np.int64)
    all_distances = np.empty(0, np.float32) if distances is None else distances
    index = _get_index(codebook, X, encode_rows)
    miss_counts = []

    def search_chunk(chunk: slice) -> None:
        Z = encode_rows(X[chunk], chunk.start)
        if index is None:
            chunk_distances = np.empty(len(Z), np.float32) if distances is None else distances[chunk]
            codebook.find_nearest(Z, out=(winners[chunk], chunk_distances))
            return
        index.find_nearest(Z, winners[chunk], all_distances[chunk])
        missed_rows = np.flatnonzero(winners[chunk] < 0)
        if len(missed_rows):
            missed_winners, missed_distances = codebook.find_nearest(Z[missed_rows])
            winners[chunk][missed_rows] = missed_winners
            if distances is not None:
                distances[chunk][missed_rows] = missed_distances
            miss_counts.append(np.count_nonzero(missed_winners >= 0))

    chunk_value_count = _GRID_CHUNK_VALUE_COUNT if isinstance(index, GridIndex) else _CHUNK_VALUE_COUNT
    is_parallel = X.size * codebook.lattice.size >= _MIN_PARALLEL_COMPARISONS
    _run_in_chunks(search_chunk, len(X), chunk_value_count // X.shape[1], thread_count if is_parallel else 1)
    if sum(miss_counts) > _MAX_MISS_FRACTION * len(X):
        _indexes.pop(codebook, None)
    return winners


def find_nearest(codebook: Codebook, Z: np.ndarray, thread_count: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `codebook.find_nearest(Z)`, computed on up to `thread_count` threads."""
    distances = np.empty(len(Z), np.float32)
    return find_winners(codebook, Z, thread_count, distances), distances


def _run_in_chunks(
    process_chunk: Callable[[slice], object], row_count: int, max_chunk_size: int, thread_count: int
) -> None:
    """Call `process_chunk` on consecutive slices of the rows. Kernels release the GIL, so threads run in parallel."""
    chunk_count = max(math.ceil(row_count / max(max_chunk_size, _MIN_CHUNK_ROWS)), thread_count)
    chunk_size = max(math.ceil(row_count / chunk_count), 1)
    chunks = [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]
    if thread_count == 1:
        for chunk in chunks:
            process_chunk(chunk)
    else:
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(process_chunk, chunks))


def _get_index(codebook: Codebook, X: np.ndarray, encode_rows: RowEncoder) -> GridIndex | ProjectionIndex | None:
    """Return an index of the current weights, or None if the exhaustive search of `X` is faster.

    The index is built once it would have paid for itself on the rows searched since the weights last changed.
    """
    neuron_count = codebook.lattice.size
    row_count, feature_count = X.shape
    exhaustive_cost = 1.4 * neuron_count * (feature_count + 3)
    is_large = neuron_count >= _MIN_INDEXED_NEURONS and row_count >= _MIN_INDEXED_ROWS
    if not is_large or row_count * exhaustive_cost < _MIN_INDEXED_COST or codebook.metric not in _INDEXED_METRICS:
        return None

    entry = _indexes.get(codebook)
    if entry is None or not np.array_equal(entry.neuron_blocks, codebook.neuron_blocks):
        entry = _CacheEntry(codebook.neuron_blocks.copy())
        _indexes[codebook] = entry
    entry.searched_row_count += row_count
    index_type = GridIndex if feature_count <= _MAX_GRID_FEATURES else ProjectionIndex
    indexed_cost = index_type.estimate_total_cost(entry.searched_row_count, neuron_count, feature_count)
    if entry.is_built or indexed_cost >= entry.searched_row_count * exhaustive_cost:
        return entry.index

    sample_rows = _sample_complete_rows(X, encode_rows)
    if len(sample_rows) < _COST_SAMPLE_ROWS:
        return None
    cost_rows = np.ascontiguousarray(sample_rows[:: len(sample_rows) // _COST_SAMPLE_ROWS])
    index: GridIndex | ProjectionIndex
    with limit_blas_threads():
        if index_type is GridIndex:
            index = GridIndex(codebook, sample_rows, min(row_count, _GRID_CHUNK_VALUE_COUNT // feature_count))
        else:
            index = ProjectionIndex(codebook, cost_rows)
    entry.index = index if index.estimate_cost(cost_rows) < _MAX_RELATIVE_COST * exhaustive_cost else None
    entry.is_built = True
    return entry.index


def _sample_complete_rows(X: np.ndarray, encode_rows: RowEncoder) -> np.ndarray:
    """Return evenly spaced encoded rows without NaN, or none if they are invalid."""
    sample_count = _GRID_SAMPLE_ROWS if X.shape[1] <= _MAX_GRID_FEATURES else 2 * _COST_SAMPLE_ROWS
    try:
        Z = encode_rows(np.ascontiguousarray(X[:: max(len(X) // sample_count, 1)]), 0)
    except InputError:
        # The search raises the error again, with the correct row index.
        return np.empty((0, X.shape[1]), np.float32)
    return Z[~np.isnan(Z).any(axis=1)]
