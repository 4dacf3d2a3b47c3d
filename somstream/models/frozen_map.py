"""A fitted map that only finds winners. It loads without scikit-learn, whose import takes over a second."""

from typing import NamedTuple, Self

import numpy as np

from somstream.core.checkpoint import CheckpointState
from somstream.models.codebook import Codebook
from somstream.models.preprocessing import FeaturePreprocessor
from somstream.models.search import dispatch


class FrozenMap(NamedTuple):
    """The two parts of a SOM, KMER or GHSOM that a search requires."""

    codebook: Codebook
    preprocessor: FeaturePreprocessor

    @classmethod
    def from_state(cls, state: CheckpointState) -> Self:
        """`state` is the result of an estimator's `get_state`."""
        codebook = Codebook.from_state(state["codebook"])
        preprocessor = FeaturePreprocessor(codebook.feature_count, metric=codebook.metric)
        preprocessor.load_state(state["frame"])
        return cls(codebook, preprocessor)

    @property
    def weights_(self) -> np.ndarray:
        return self.preprocessor.decode_rows(self.codebook.weights)

    def find_winners(self, X: np.ndarray, thread_count: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the winners of the float32 or float64 rows `X`, and their distances in the prepared space."""
        distances = np.empty(len(X), np.float32)
        rows = np.ascontiguousarray(X)
        winners = dispatch.find_winners(self.codebook, rows, thread_count, distances, self.preprocessor.encode_rows)
        return winners, np.multiply(distances, self.preprocessor.unit, dtype=np.float64)
