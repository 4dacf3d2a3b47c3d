"""Signal-space projection (SSP): remove the spatial patterns of interference that a recording declares."""

import numpy as np

from somstream.meg.channels import match_channel_names
from somstream.meg.messages import RecordingInfo

# As in MNE: a direction with a smaller relative singular value is a linear combination of the others.
_MIN_RELATIVE_SINGULAR_VALUE = 1e-2


def build_projection_vectors(info: RecordingInfo, model_channels: list[str]) -> np.ndarray:
    """Return the projectors of `info`, with shape (vector_count, len(model_channels))."""
    names = match_channel_names(info.channels, model_channels)
    vectors = [[weights.get(name, 0) for name in names] for weights in info.projectors]
    return np.array(vectors, np.float32).reshape(len(vectors), len(names))


def apply_projection(data: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return `data` (sample_count, channel_count) without the span of `vectors`. Channels with NaN are left out."""
    if not len(vectors):
        return data
    is_finite = np.isfinite(data)
    is_usable_channel = is_finite[is_finite.any(axis=1)].all(axis=0) & vectors.any(axis=0)
    vectors = vectors[:, is_usable_channel]
    vectors = vectors[vectors.any(axis=1)]
    # Restricted to a few picked channels, the vectors would span most of the signal too.
    if not 0 < 2 * len(vectors) <= vectors.shape[1]:
        return data
    _, singular_values, basis = np.linalg.svd(vectors / np.linalg.norm(vectors, axis=1)[:, None], full_matrices=False)
    basis = basis[singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]]
    projected = data.copy()
    projected[:, is_usable_channel] -= (data[:, is_usable_channel] @ basis.T) @ basis
    return projected
