import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from somstream.console.model.tile_geometry import get_tile_geometry
from somstream.models.lattice import Lattice


@given(st.integers(2, 7), st.integers(2, 7), st.sampled_from(["rectangular", "hexagonal"]))
def test_directional_tile_is_midway_between_neurons(row_count, column_count, lattice_kind):
    geometry = get_tile_geometry((row_count, column_count), lattice_kind, is_directional=True)
    lattice = Lattice((row_count, column_count), lattice_kind)
    np.testing.assert_allclose(geometry.centers[geometry.neuron_tiles], 2 * lattice.positions)
    for first_tile, second_tile in geometry.neuron_tiles[lattice.pairs]:
        midpoint = geometry.centers[[first_tile, second_tile]].mean(axis=0)
        assert geometry.find_tile(*midpoint) == (first_tile + second_tile) // 2


@given(st.integers(9, 200), st.sampled_from(["chain", "rectangular", "hexagonal"]))
def test_single_row_is_folded_and_keeps_neighbors_adjacent(neuron_count, lattice_kind):
    centers = get_tile_geometry((1, neuron_count), lattice_kind).centers
    assert np.ptp(centers[:, 0]) < 3 * np.ptp(centers[:, 1]) + 2
    assert np.hypot(*np.diff(centers, axis=0).T).max() < 1.2
