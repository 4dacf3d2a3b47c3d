"""U-matrices, and the lattice adjacency that they use."""

import numpy as np

from somstream.models.lattice import Lattice
from somstream.models.views import directional_u_matrix, u_matrix

WEIGHTS = np.array([[0.0], [1], [3], [7]])


def test_u_matrix_is_mean_neighbor_distance():
    assert np.allclose(u_matrix(Lattice((2, 2)), WEIGHTS), [2, 3.5, 3.5, 5])


def test_directional_u_matrix_interleaves_pair_distances():
    assert np.allclose(directional_u_matrix(Lattice((2, 2)), WEIGHTS), [[2, 1, 3.5], [3, 3.5, 6], [3.5, 4, 5]])


def test_directional_u_matrix_uses_diagonal_on_hexagonal_lattice():
    assert directional_u_matrix(Lattice((2, 2), "hexagonal"), WEIGHTS)[1, 1] == 2


def test_directional_u_matrix_of_single_neuron_is_zero():
    assert directional_u_matrix(Lattice((1, 1)), WEIGHTS[:1]).tolist() == [[0]]


def test_interior_hexagonal_neurons_have_six_neighbors():
    neighbor_counts = np.bincount(Lattice((5, 4), "hexagonal").pairs.ravel())
    assert neighbor_counts[[5, 6, 9, 10]].tolist() == [6] * 4
