"""The color layers of the bay (each field, its uncertainty and the trophic map), and the tooltip of a station."""

from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from somstream.console.model.formatting import format_number
from somstream.console.model.local_time import format_local_time
from somstream.console.model.map_layers import create_variable_scale
from somstream.console.model.palette import (
    MAGMA,
    ColorScale,
    LegendItem,
    Theme,
    create_legend_entries,
    get_class_colors,
    to_argb,
)
from somstream.console.model.state import ConsoleState
from somstream.console.model.triage import format_station_name, get_alert_rows
from somstream.console.model.view_models import (
    get_bay_colors,
    get_byte_values,
    get_numeric_column,
    get_sorted_variables,
    get_times_s,
)
from somstream.core.colors import to_rgb
from somstream.core.service_config import SEVERITIES
from somstream.core.view_schemas import BayView, FieldView, TrophicView

TROPHIC_LAYER = "Trophic map"
UNCERTAINTY_SUFFIX = " uncertainty"

FLAG_UNCHECKED = 2
FLAG_SUSPECT = 3
FLAG_FAILED = 4
FLAG_NAMES = {FLAG_UNCHECKED: "unchecked", FLAG_SUSPECT: "suspect", FLAG_FAILED: "failed"}


class FieldLayer(NamedTuple):
    """`cells` has one byte per cell, which `pixel_table` maps to a pixel and `byte_values` to a value or class."""

    cells: np.ndarray
    pixel_table: np.ndarray
    byte_values: np.ndarray
    legend_items: list[LegendItem]
    subtitle: str
    describe_byte: Callable[[int], str]
    method_summary: str = ""


def get_layer_names(bay: BayView) -> list[str]:
    """Return the layers in menu order."""
    variables = get_sorted_variables(bay)
    uncertainty_layers = [variable + UNCERTAINTY_SUFFIX for variable in variables]
    return [variables[0], TROPHIC_LAYER, *variables[1:], *uncertainty_layers]


def build_layer(layer_name: str, state: ConsoleState, bay: BayView, theme: Theme) -> FieldLayer | None:
    """Return the layer, or None if there is no data for it."""
    if layer_name == TROPHIC_LAYER:
        return _build_trophic_layer(state.trophic, bay, theme) if state.trophic else None
    variable = layer_name if layer_name in bay.variables else layer_name.removesuffix(UNCERTAINTY_SUFFIX)
    field = state.get_field(variable)
    if field is None:
        return None
    if layer_name != variable:
        return _build_uncertainty_layer(field, theme)
    byte_values = get_byte_values(field)
    color_scale = _create_fixed_scale(state, bay, variable, field)
    layer = _build_numeric_layer(field.cells, byte_values, color_scale, _describe_error(field), variable, theme)
    legend_items = layer.legend_items + [
        f"{limit.name} {'above' if limit.is_upper else 'below'} {format_number(limit.threshold)}"
        for limit in bay.limits
        if limit.variable == variable
    ]
    return layer._replace(legend_items=legend_items, method_summary=field.summary)


def _create_fixed_scale(state: ConsoleState, bay: BayView, variable: str, field: FieldView) -> ColorScale:
    """Return a scale that does not depend on the displayed time, so that a color always means the same value.

    Without classes or a limit, it spans the present field and the map's weights, which cover the usual values.
    """
    limit = next((limit for limit in bay.limits if limit.variable == variable and limit.threshold > 0), None)
    if limit and variable not in bay.bounds:
        return ColorScale.from_limit(limit.threshold, field.unit, is_upper=limit.is_upper)
    live_field = state.get_live_field(variable) or field
    values = np.array([live_field.low, live_field.high])
    if state.map and variable in state.map.features:
        values = np.append(values, state.map.weights[:, state.map.features.index(variable)])
    return create_variable_scale(bay, variable, values, field.unit, is_logarithmic=live_field.log)


def _build_numeric_layer(
    cells: np.ndarray, byte_values: np.ndarray, color_scale: ColorScale, subtitle: str, quantity: str, theme: Theme
) -> FieldLayer:
    def describe_byte(byte: int) -> str:
        return f"{quantity} {format_number(byte_values[byte], color_scale.unit)}, estimated" if byte else ""

    pixel_table = to_argb(color_scale.map_to_colors(byte_values, theme.raised))
    return FieldLayer(cells, pixel_table, byte_values, [color_scale], subtitle, describe_byte)


def _describe_error(field: FieldView) -> str:
    if not field.cells.any():
        return "no station has a recent reading"
    if field.error is None:
        return "too few stations to know the error"
    if field.log:
        return f"typical error ×{field.error:.2f}"
    return f"typical error ±{format_number(field.error, field.unit)}"


def _build_uncertainty_layer(field: FieldView, theme: Theme) -> FieldLayer | None:
    uncertainty = field.uncertainty
    if uncertainty is None or not uncertainty.cells.any():
        return None
    row_count, column_count = field.cells.shape
    cells = uncertainty.cells.repeat(uncertainty.stride, axis=0)[:row_count]
    cells = cells.repeat(uncertainty.stride, axis=1)[:, :column_count]
    cells = cells * (field.cells > 0)
    byte_values = get_byte_values(uncertainty)
    color_scale = ColorScale.from_values(byte_values, MAGMA, "as a factor" if field.log else field.unit)
    return _build_numeric_layer(cells, byte_values, color_scale, "one standard error", "Standard error", theme)


def _build_trophic_layer(trophic: TrophicView, bay: BayView, theme: Theme) -> FieldLayer:
    # The classes are those of a model file if the stream takes its labels from one.
    class_colors = get_bay_colors(bay) if trophic.classes == bay.classes else get_class_colors(len(trophic.classes))
    # Byte 0 and the bytes after the last class get the background color.
    byte_colors = [theme.raised, *class_colors] + [theme.raised] * 255
    pixel_table = to_argb(to_rgb(byte_colors[:256]))
    labels = trophic.classes
    if trophic.areas_km2 is not None:
        labels = [f"{name} {format_number(area, 'km²')}" for name, area in zip(labels, trophic.areas_km2, strict=True)]
    class_names = np.array(["", *trophic.classes] + [""] * 255, object)
    legend_items = create_legend_entries(labels, class_colors)
    subtitle = "" if trophic.cells.any() else "unknown: the scale's variables have no recent reading"
    return FieldLayer(trophic.cells, pixel_table, class_names, legend_items, subtitle, class_names.__getitem__)


def find_shore_cells(is_water: np.ndarray, max_distance_cells: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the land cells near water, and of a nearby water cell for each.

    A field that is extended under the land is clipped by the smooth coastline instead of by the edges of its cells.
    """
    source_cells = np.where(is_water, np.arange(is_water.size).reshape(is_water.shape), -1)
    for _ in range(max_distance_cells):
        padded = np.pad(source_cells, 1, constant_values=-1)
        for neighbors in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
            source_cells = np.where(source_cells < 0, neighbors, source_cells)
    shore_cells = np.flatnonzero(~is_water & (source_cells >= 0))
    return shore_cells, source_cells.ravel()[shore_cells]


def describe_station(bay: BayView, station: str, zone: tzinfo) -> list[str]:
    """Return the lines of a station's tooltip: its class, its alerts, and the values of its newest reading."""
    row = bay.station_rows.get(station)
    if row is None:
        return [station, "No reading"]
    table = bay.stations
    lines = [f"{format_station_name(bay, station)}: {table['state'][row] or 'unknown'}"]
    lines += [f"{SEVERITIES[alert.level]}: {alert.label}" for alert in get_alert_rows(bay) if alert.station == station]
    lines.append(format_local_time(get_times_s(table)[row], zone, with_zone=True))
    for variable, unit in zip(bay.variables, bay.units, strict=True):
        value = get_numeric_column(table, variable)[row]
        if np.isfinite(value):
            flag_name = FLAG_NAMES.get(get_numeric_column(table, f"{variable}_flag")[row])
            flag_suffix = f" ({flag_name})" if flag_name else ""
            lines.append(f"{variable}  {format_number(value, unit)}{flag_suffix}")
    return lines
