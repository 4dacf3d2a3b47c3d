"""Plot of a GH-SOM hierarchy as nested maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle


def draw_hierarchy(nodes: Sequence[Any], ax: Any = None) -> Any:
    """Draw `nodes`, which is `GHSOM.maps_`, on `ax` or on a new figure. Return the axes."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    row_count, column_count = nodes[0].lattice.shape

    cells_by_map: list[list[Rectangle]] = []
    leaf_cells = []
    for node in nodes:
        if node.parent:
            parent_index, parent_neuron = node.parent
            bounds = cells_by_map[parent_index][parent_neuron]
        else:
            bounds = Rectangle((-0.5, -0.5), column_count, row_count)
        cell_size = np.array([bounds.get_width(), bounds.get_height()]) / node.lattice.shape[::-1]
        corners = bounds.get_xy() + node.lattice.positions * cell_size
        cells = [Rectangle(tuple(corner), *cell_size) for corner in corners]
        cells_by_map.append(cells)
        leaf_cells += [cells[neuron] for neuron in np.flatnonzero(node.leaves >= 0)]
        line_width = 2.4 / node.depth**1.7
        ax.add_collection(PatchCollection(cells, facecolor="none", edgecolor="0.1", linewidth=line_width, zorder=2))

    leaf_hits = np.concatenate([node.hits[node.leaves >= 0] for node in nodes])
    shading = PatchCollection(leaf_cells, cmap="YlGnBu", array=leaf_hits)
    shading.set_clim(0)
    ax.add_collection(shading)
    ax.figure.colorbar(shading, ax=ax, label="samples")
    ax.set(xlim=(-0.5, column_count - 0.5), ylim=(row_count - 0.5, -0.5), aspect="equal")
    ax.set(xticks=range(column_count), yticks=range(row_count), xlabel="column of the top map", ylabel="row")
    return ax
