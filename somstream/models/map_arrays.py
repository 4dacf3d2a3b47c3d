"""A trained map as NumPy arrays, which a stream or the console can use without Numba or scikit-learn."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from somstream.core.checkpoint import CheckpointState
from somstream.models.lattice import Lattice

_ATTRIBUTES_BY_STORED_KEY = {
    "kind": "kind",
    "shape": "shape",
    "lattice": "lattice",
    "weights": "weights",
    "hits": "hits",
    "radii": "radii",
    "rho": "rho",
    "centre": "centre",
    "spread": "spread",
    "log_floor": "log_floor",
    "curve": "curve",
}


def apply_log_transform(X: np.ndarray, log_floors: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `X`, with `ln(max(x, log_floor))` in each column whose log floor is positive."""
    return np.log(np.maximum(X, log_floors), out=np.array(X, np.float64, order="C"), where=log_floors > 0)


@dataclass(frozen=True)
class MapArrays:
    """A trained SOM or kMER map.

    Distances are measured in the prepared space, `(x − centre) / spread`. For a feature whose `log_floor` is positive,
    x is first replaced by `ln(max(x, log_floor))`.

    Attributes
    ----------
    kind : {"som", "kmer"}
        The learning rule.
    shape : (int, int)
        The numbers of rows and columns.
    lattice : {"rectangular", "hexagonal", "chain"}
        The arrangement of the neurons.
    weights : ndarray of shape (n_neurons, n_features)
        The weights in physical units. A feature that was never learned is NaN.
    hits : ndarray of shape (n_neurons,), optional
        The number of samples that each neuron won.
    radii : ndarray of shape (n_neurons,), optional
        The radii in the prepared space. Required for kMER.
    rho : float, optional
        The mean number of neurons that a sample activates. Required for kMER.
    centre, spread, log_floor : ndarray of shape (n_features,), optional
        The prepared space. The defaults are 0, 1 and 0.
    curve : ndarray of shape (n_points, 2), optional
        The number of samples learned, and the error.

    Examples
    --------
    >>> arrays = MapArrays("som", (1, 2), "chain", weights=np.array([[2.0], [6.0]]), spread=np.array([2.0]))
    >>> arrays.build_view()["scaled"].tolist()
    [[1.0], [3.0]]
    """

    kind: str
    shape: tuple[int, int]
    lattice: str
    weights: np.ndarray
    hits: np.ndarray | None = None
    radii: np.ndarray | None = None
    rho: float | None = None
    centre: np.ndarray | None = None
    spread: np.ndarray | None = None
    log_floor: np.ndarray | None = None
    curve: np.ndarray | None = None

    def __post_init__(self) -> None:
        neuron_count = Lattice(self.shape, self.lattice).size
        feature_count = np.shape(self.weights)[-1]
        _validate_array("weights", self.weights, (neuron_count, feature_count))
        _validate_array("hits", self.hits, (neuron_count,))
        _validate_array("radii", self.radii, (neuron_count,))
        _validate_array("centre", self.centre, (feature_count,))
        _validate_array("spread", self.spread, (feature_count,))
        _validate_array("log_floor", self.log_floor, (feature_count,))
        if self.spread is not None and not np.all(np.greater(self.spread, 0)):
            raise ValueError(f"spread must be positive, but is {self.spread}")
        if self.kind not in ("som", "kmer"):
            raise ValueError(f'kind must be "som" or "kmer", not {self.kind!r}')
        if self.kind == "kmer" and (self.radii is None or self.rho is None):
            raise ValueError('kind "kmer" requires radii and rho')

    def get_scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return new float64 arrays of the center, spread and log floor, with defaults for those that are None."""
        zeros = np.zeros(self.weights.shape[1])
        center = zeros + (0 if self.centre is None else self.centre)
        spread = zeros + (1 if self.spread is None else self.spread)
        log_floor = zeros + (0 if self.log_floor is None else self.log_floor)
        return center, spread, log_floor

    def build_view(self) -> dict[str, Any]:
        """Return the keys of a stream's `map` view that describe the model."""
        center, spread, log_floor = self.get_scaling()
        view = {
            "model": self.kind,
            "lattice": self.lattice,
            "shape": list(self.shape),
            "hits": np.zeros(len(self.weights), np.int64) if self.hits is None else self.hits,
            "weights": self.weights,
            "scaled": np.nan_to_num((apply_log_transform(self.weights, log_floor) - center) / spread),
            "curve": np.empty((0, 2)) if self.curve is None else self.curve,
        }
        if self.kind == "kmer":
            view |= {"radii": self.radii, "rho": self.rho}
        return view

    def get_state(self) -> CheckpointState:
        """Return the attributes under their stored keys."""
        return {key: getattr(self, attribute) for key, attribute in _ATTRIBUTES_BY_STORED_KEY.items()}

    @classmethod
    def from_state(cls, state: CheckpointState) -> Self:
        """Create an instance from the result of `get_state`."""
        attributes = {_ATTRIBUTES_BY_STORED_KEY[key]: value for key, value in state.items()}
        attributes["shape"] = tuple(attributes["shape"])
        return cls(**attributes)


def _validate_array(name: str, array: np.ndarray | None, expected_shape: tuple[int, ...]) -> None:
    if array is None:
        return
    if np.shape(array) != expected_shape:
        raise ValueError(f"{name} has shape {np.shape(array)}; expected {expected_shape}")
    if np.isinf(array).any():
        raise ValueError(f"{name} contains an infinite value")
