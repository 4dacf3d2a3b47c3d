"""U-matrices: the distances between the weights of neighboring neurons.

Pass weights in the space in which the map measures distances, such as an estimator's `scaled_weights_`. Distances over
features with different units are meaningless.
"""

import numpy as np

from somstream.models.lattice import Lattice


def compute_pair_distances(lattice: Lattice, weights: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance between the weights of each pair of neighbors.

    Parameters
    ----------
    lattice : Lattice
        The map's lattice.
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space. NaN features are excluded from the distance.

    Returns
    -------
    distances : ndarray of shape (n_pairs,)
        One distance for each row of `lattice.pairs`, in the unit of `weights`.

    Examples
    --------
    >>> compute_pair_distances(Lattice(3, "chain"), np.array([[0.0], [1.0], [4.0]])).tolist()
    [1.0, 3.0]
    """
    first_neurons, second_neurons = lattice.pairs.T
    squared_differences = np.square(weights[first_neurons] - weights[second_neurons], dtype=float)
    return np.sqrt(np.nansum(squared_differences, axis=1))


def u_matrix(lattice: Lattice, weights: np.ndarray) -> np.ndarray:
    """Return each neuron's mean distance to its neighbors.

    Parameters
    ----------
    lattice : Lattice
        The map's lattice, such as an estimator's `lattice_`.
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space. NaN features are excluded from the distance.

    Returns
    -------
    mean_distances : ndarray of shape (n_neurons,)
        In the unit of `weights`. High values mark the boundaries between clusters.

    Examples
    --------
    >>> u_matrix(Lattice((2, 2)), np.array([[0.0], [1.0], [3.0], [7.0]])).tolist()
    [2.0, 3.5, 3.5, 5.0]
    """
    neurons = lattice.pairs.ravel()
    distances = compute_pair_distances(lattice, weights).repeat(2)
    distance_sums = np.bincount(neurons, distances, lattice.size)
    neighbor_counts = np.bincount(neurons, minlength=lattice.size)
    return distance_sums / np.maximum(neighbor_counts, 1)


def directional_u_matrix(lattice: Lattice, weights: np.ndarray) -> np.ndarray:
    """Return the U-matrix with an additional cell between each pair of neighbors.

    Parameters
    ----------
    lattice : Lattice
        The map's lattice, such as an estimator's `lattice_`.
    weights : ndarray of shape (n_neurons, n_features)
        Weights in the prepared space. NaN features are excluded from the distance.

    Returns
    -------
    cells : ndarray of shape (2 * n_rows - 1, 2 * n_columns - 1)
        In the unit of `weights`. A cell with two even indices holds a neuron's `u_matrix` value, and a cell between two
        neighbors holds their distance. A cell between four neurons holds the mean of the four sides or, on a hexagonal
        lattice, the distance along the diagonal that joins two neighbors.

    Examples
    --------
    >>> directional_u_matrix(Lattice((2, 2)), np.array([[0.0], [1.0], [3.0], [7.0]])).tolist()
    [[2.0, 1.0, 3.5], [3.0, 3.5, 6.0], [3.5, 4.0, 5.0]]
    """
    row_count, column_count = lattice.shape
    cells = np.zeros((2 * row_count - 1, 2 * column_count - 1))
    cells[::2, ::2] = u_matrix(lattice, weights).reshape(row_count, column_count)
    pair_rows, pair_columns = np.divmod(lattice.pairs, column_count)
    cells[pair_rows.sum(axis=1), pair_columns.sum(axis=1)] = compute_pair_distances(lattice, weights)
    if lattice.kind != "hexagonal":
        top_sides = cells[:-1:2, 1::2]
        bottom_sides = cells[2::2, 1::2]
        left_sides = cells[1::2, :-1:2]
        right_sides = cells[1::2, 2::2]
        cells[1::2, 1::2] = (top_sides + bottom_sides + left_sides + right_sides) / 4
    return cells
