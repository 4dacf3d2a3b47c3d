"""The color layers of the lattice, and the tooltip of a neuron."""

from itertools import cycle
from typing import NamedTuple

import numpy as np

from somstream.console.model.formatting import format_number
from somstream.console.model.palette import (
    CUSTOM_CLASS_COLORS,
    MAGMA,
    VIRIDIS,
    ColorScale,
    LegendEntry,
    LegendItem,
    Theme,
    create_legend_entries,
    get_class_colors,
    get_diverging_stops,
)
from somstream.console.model.state import ConsoleState
from somstream.console.model.tile_geometry import get_lattice
from somstream.console.model.view_models import get_bay_colors
from somstream.core.colors import to_rgb
from somstream.core.view_schemas import BayView, MapView
from somstream.models.views import directional_u_matrix, u_matrix

ACTIVATION = "Activation"
CLASS = "Class"
WAVEFORMS = "Waveforms"
HITS = "Hits"
U_MATRIX = "U-matrix"
DIRECTIONAL_U_MATRIX = "Directional U-matrix"
RADII = "Radii"
ACTIVATION_SHARE = "Share of activations"
_PLANE_PREFIX = "Plane: "
_MAX_TOOLTIP_FEATURES = 12
_MAX_TOOLTIP_STATIONS = 10


class MapLayer(NamedTuple):
    """`colors` has shape (tiles, 3). A numeric layer also has the `values` that they represent, for the tooltip."""

    colors: np.ndarray
    legend_items: list[LegendItem]
    values: np.ndarray | None = None


def get_layer_names(state: ConsoleState, map_view: MapView) -> list[str]:
    """Return the layers that are available for `map_view`, in menu order."""
    availability = {
        ACTIVATION: state.source_kind != "model",
        CLASS: True,
        WAVEFORMS: state.source_kind == "meg",
        HITS: True,
        U_MATRIX: True,
        DIRECTIONAL_U_MATRIX: True,
        RADII: map_view.radii is not None,
        ACTIVATION_SHARE: map_view.share is not None and map_view.rho is not None,
    }
    layer_names = [name for name, is_available in availability.items() if is_available]
    return layer_names + [_PLANE_PREFIX + feature for feature in map_view.features]


def build_layer(layer_name: str, state: ConsoleState, map_view: MapView, theme: Theme) -> MapLayer:
    if layer_name in (ACTIVATION, CLASS, WAVEFORMS):
        class_colors = _get_map_class_colors(state, map_view)
        legend_items = create_legend_entries(map_view.classes, class_colors)
        if np.any(map_view.labels < 0):
            legend_items.append(LegendEntry("no trials" if state.source_kind == "meg" else "unnamed", theme.outline))
        # The label -1 selects the last color.
        return MapLayer(to_rgb([*class_colors, theme.outline])[map_view.labels], legend_items)
    values, color_scale = _compute_values_and_scale(layer_name, state, map_view, theme)
    return MapLayer(color_scale.map_to_colors(values, theme.raised), [color_scale], values)


def create_variable_scale(
    bay: BayView | None, variable: str, values: np.ndarray, unit: str, *, is_logarithmic: bool = False
) -> ColorScale:
    """Return the class colors for a variable of the trophic scale, and otherwise a scale over its `values`."""
    if bay and variable in bay.bounds and np.all(np.diff(bay.bounds[variable]) > 0):
        return ColorScale.from_classes(bay.bounds[variable], get_bay_colors(bay), bay.alert_from, unit)
    return ColorScale.from_values(values, VIRIDIS, unit, is_logarithmic=is_logarithmic)


def _get_map_class_colors(state: ConsoleState, map_view: MapView) -> list[str]:
    """Return each class's color. Classes of the trophic scale keep theirs, and user-defined classes get others."""
    bay = state.live_bay
    if bay is None:
        return list(get_class_colors(len(map_view.classes)))
    scale_colors = dict(zip(bay.classes, get_bay_colors(bay), strict=True))
    custom_colors = cycle(CUSTOM_CLASS_COLORS)
    return [scale_colors.get(name) or next(custom_colors) for name in map_view.classes]


def _compute_values_and_scale(
    layer_name: str, state: ConsoleState, map_view: MapView, theme: Theme
) -> tuple[np.ndarray, ColorScale]:
    if layer_name == HITS:
        hits = np.where(map_view.hits > 0, map_view.hits, np.nan)
        return hits, ColorScale.from_values(hits, VIRIDIS, "samples won")
    if layer_name in (U_MATRIX, DIRECTIONAL_U_MATRIX):
        compute_matrix = u_matrix if layer_name == U_MATRIX else directional_u_matrix
        distances = compute_matrix(get_lattice(map_view.shape, map_view.lattice), map_view.scaled).ravel()
        return distances, ColorScale.from_values(distances, MAGMA, "distance, scaled")
    if layer_name == RADII and map_view.radii is not None:
        return map_view.radii, ColorScale.from_values(map_view.radii, VIRIDIS, "radius, scaled")
    if layer_name == ACTIVATION_SHARE and map_view.share is not None and map_view.rho is not None:
        target_percent = 100 * map_view.rho / map_view.neuron_count
        ticks = (0, target_percent, 2 * target_percent)
        return 100 * map_view.share, ColorScale(get_diverging_stops(theme), ticks, "% of samples, centered on ρ/N")
    feature = layer_name.removeprefix(_PLANE_PREFIX)
    feature_index = map_view.features.index(feature)
    weights = map_view.weights[:, feature_index]
    return weights, create_variable_scale(state.live_bay, feature, weights, map_view.units[feature_index])


def describe_neuron(state: ConsoleState, map_view: MapView, neuron: int) -> list[str]:
    """Return the lines of a neuron's tooltip."""
    label = map_view.labels[neuron]
    class_name = map_view.classes[label] if label >= 0 else "unnamed"
    pinned_suffix = " (pinned)" if map_view.pinned[neuron] else ""
    lines = [f"Neuron {neuron}: {class_name}{pinned_suffix}"]
    for index, feature in enumerate(map_view.features[:_MAX_TOOLTIP_FEATURES]):
        lines.append(f"{feature}  {format_number(map_view.weights[neuron, index], map_view.units[index])}")
    lines.append(f"Won {format_number(map_view.hits[neuron])} samples")
    if map_view.radii is not None:
        lines.append(f"Radius {format_number(map_view.radii[neuron])}")
    if map_view.share is not None and map_view.rho is not None:
        active_percent = format_number(100 * map_view.share[neuron])
        target_percent = format_number(100 * map_view.rho / map_view.neuron_count)
        lines.append(f"Active for {active_percent}% of samples, against {target_percent}%")
    trials = state.trials
    if trials and len(trials.activations) == map_view.neuron_count:
        class_counts = zip(trials.classes, trials.activations[neuron], strict=True)
        lines.append("Trials: " + ", ".join(f"{format_number(count)} {name}" for name, count in class_counts))
    stations = [station for station, winner in state.get_station_neurons().items() if winner == neuron]
    if stations:
        ellipsis = "…" if len(stations) > _MAX_TOOLTIP_STATIONS else ""
        lines.append(f"Here now: {', '.join(stations[:_MAX_TOOLTIP_STATIONS])}{ellipsis}")
    return lines
