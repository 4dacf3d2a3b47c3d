"""Build the tables that several panels export."""

from collections.abc import Sequence
from datetime import tzinfo

import numpy as np

from somstream.console.model.field_layers import FieldLayer
from somstream.console.model.local_time import convert_to_local
from somstream.console.model.view_models import get_times_s
from somstream.core.history_schemas import SERIES_VALUE_COLUMNS, SeriesView
from somstream.core.table import Table, concatenate_tables
from somstream.core.view_schemas import BayView, GridView, MapView


def format_column_name(name: str, unit: str) -> str:
    """Return `name` followed by `unit` in parentheses, unless `unit` is empty or already there."""
    suffix = f" ({unit})" if unit else ""
    return name.removesuffix(suffix) + suffix


def build_neuron_table(map_view: MapView) -> Table:
    """Return one row per neuron, with its lattice position, class, hits and weights."""
    neurons = np.arange(map_view.neuron_count)
    rows, columns = np.divmod(neurons, map_view.shape[1])
    table = {
        "neuron": neurons,
        "row": rows,
        "column": columns,
        # The label -1 selects the last entry.
        "class": np.array([*map_view.classes, ""], object)[map_view.labels],
        "hits": map_view.hits,
    }
    for feature, unit, weights in zip(map_view.features, map_view.units, map_view.weights.T, strict=True):
        table[format_column_name(feature, unit)] = weights
    return table


def build_series_table(all_series: Sequence[SeriesView], bay: BayView, zone: tzinfo) -> Table:
    """Return one row per value. `selection` is "peaks" for a series that was reduced, and otherwise "all"."""
    tables = []
    for series in all_series:
        table = series.table
        texts = {"station": series.station, "layer": series.layer, "variable": series.variable}
        texts |= {"unit": bay.get_unit(series.variable), "selection": "peaks" if series.bin_s else "all"}
        local_times = [convert_to_local(time_s, zone).isoformat() for time_s in get_times_s(table).tolist()]
        tables.append(
            {"time": table["time"], "local_time": np.array(local_times, object)}
            | {name: np.full(len(local_times), text, object) for name, text in texts.items()}
            | {name: table[name] for name in ("value", "flag", *SERIES_VALUE_COLUMNS)}
        )
    return concatenate_tables(tables)


def build_field_table(grid: GridView, layer: FieldLayer, column_name: str) -> Table:
    """Return one row for each known cell, with the coordinates of its center in the grid's projection."""
    rows, columns = np.nonzero(layer.cells)
    west, north = grid.origin
    return {
        "x (m)": west + (columns + 0.5) * grid.cell_m,
        "y (m)": north - (rows + 0.5) * grid.cell_m,
        "crs": np.full(len(rows), str(grid.crs or ""), object),
        column_name: layer.byte_values[layer.cells[rows, columns]],
    }
