"""Self-organizing maps.

- `som`, `kmer` and `ghsom` are the scikit-learn estimators. They share `base`, and the first two also `incremental`.
- `online_map` is the map inside a stream, which needs no scikit-learn.
- Both are built on `codebook`, which owns a map's arrays and calls the compiled code in `kernels`.
- `lattice`, `map_arrays`, `views` and `labelling` work on NumPy arrays, without Numba.
"""
