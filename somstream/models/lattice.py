"""Neuron positions and adjacency. Neuron `row * column_count + column` is at distance 1 from each of its neighbors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from somstream.core.errors import ConfigError, format_suggestions

LATTICE_KINDS = ("rectangular", "hexagonal", "chain")
MAX_NEURON_COUNT = 1_000_000

# Neurons that share a side are at distance 1, and those that share only a corner are at √2.
_MAX_SIDE_DISTANCE = 1.01
_MAX_CORNER_DISTANCE = 1.5


class Lattice:
    """The arrangement of a map's neurons.

    Parameters
    ----------
    shape : int or (int, int)
        The numbers of rows and columns, or the length of a single row.
    kind : {"rectangular", "hexagonal", "chain"}, default="rectangular"
        Odd rows of a hexagonal lattice are shifted right by half a neuron. A chain has one row.

    Attributes
    ----------
    shape : (int, int)
        The numbers of rows and columns.
    size : int
        The number of neurons.
    positions : ndarray of shape (n_neurons, 2)
        The x and y coordinates of each neuron, in units of the distance between neighbors.
    row_height : float
        The distance between rows, in the same unit.

    Examples
    --------
    >>> Lattice((2, 2), "hexagonal").pairs.tolist()
    [[0, 1], [0, 2], [1, 2], [1, 3], [2, 3]]
    """

    def __init__(self, shape: int | Sequence[int], kind: str = "rectangular") -> None:
        row_count, column_count = _parse_shape(shape)
        neuron_count = row_count * column_count
        if kind not in LATTICE_KINDS:
            raise ConfigError(f'unknown lattice "{kind}".{format_suggestions(str(kind), LATTICE_KINDS)}')
        if kind == "chain" and min(row_count, column_count) > 1:
            raise ConfigError(
                f"a chain has one row, but shape is {shape!r}. Use shape (1, {neuron_count}), or another lattice"
            )
        if neuron_count > MAX_NEURON_COUNT:
            raise ConfigError(f"shape {row_count}×{column_count} exceeds the limit of {MAX_NEURON_COUNT:,} neurons")
        self.shape: tuple[int, int] = (row_count, column_count)
        self.kind = kind
        self.size: int = neuron_count
        rows, columns = np.divmod(np.arange(neuron_count), column_count)
        odd_row_shift = 0.5 if kind == "hexagonal" else 0.0
        self.row_height: float = (1 - odd_row_shift**2) ** 0.5
        self.positions: np.ndarray = np.column_stack([columns + odd_row_shift * (rows % 2), rows * self.row_height])

    def __repr__(self) -> str:
        return f"Lattice({self.shape}, {self.kind!r})"

    @cached_property
    def pairs(self) -> np.ndarray:
        """The pairs of neurons that share a side, of shape (n_pairs, 2), in ascending order and without duplicates."""
        column_count = self.shape[1]
        index_offsets = sorted({1, column_count - 1, column_count, column_count + 1} - {0})
        first_neurons = np.repeat(np.arange(self.size), len(index_offsets))
        second_neurons = first_neurons + np.tile(index_offsets, self.size)
        candidates = np.column_stack([first_neurons, second_neurons])[second_neurons < self.size]
        return candidates[self._compute_distances(candidates[:, 0], candidates[:, 1]) < _MAX_SIDE_DISTANCE]

    def is_adjacent(self, first_neurons: np.ndarray, second_neurons: np.ndarray) -> np.ndarray:
        """Return, element by element, whether the two neurons share a side or a corner."""
        return self._compute_distances(first_neurons, second_neurons) < _MAX_CORNER_DISTANCE

    def _compute_distances(self, first_neurons: np.ndarray, second_neurons: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.positions[first_neurons] - self.positions[second_neurons], axis=-1)


def _parse_shape(shape: int | Sequence[int]) -> tuple[int, int]:
    side_lengths = np.atleast_1d(shape)
    if side_lengths.shape not in ((1,), (2,)) or side_lengths.dtype.kind not in "iu" or side_lengths.min() < 1:
        raise ConfigError(
            f"shape must be positive integer numbers of rows and columns, such as (10, 10), not {shape!r}"
        )
    if len(side_lengths) == 1:
        return 1, int(side_lengths[0])
    return int(side_lengths[0]), int(side_lengths[1])
