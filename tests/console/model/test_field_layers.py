import numpy as np

from somstream.console.model.field_layers import find_shore_cells


def test_shore_cells_are_within_two_cells_of_water():
    shore_cells, source_cells = find_shore_cells(np.array([[0, 0, 0, 1, 1, 0]], bool))
    assert dict(zip(shore_cells, source_cells, strict=True)) == {1: 3, 2: 3, 5: 4}
