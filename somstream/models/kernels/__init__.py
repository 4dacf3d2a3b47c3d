"""Compiled code, private to `somstream.models`.

Kernels take raw arrays and check no bounds. `memory_layout` describes the arrays, and `Codebook` and
`FeaturePreprocessor` own them. Throughout, `Z` holds encoded samples: float32 of shape (n_samples, n_features), with
NaN for a missing value.

Numba compiles a function again for each distinct literal argument, so constants are passed as `np.int64(...)`.
"""
