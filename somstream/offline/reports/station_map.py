"""Maps of one statistic at each station, over the coastline if the stream has a mask."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from somstream.fields.projection import project_onto_grid, project_to_local_crs
from somstream.offline.reports.html import sample_colormap
from somstream.offline.reports.svg import build_element, build_svg, format_number, truncate_text
from somstream.water.config.stream import WaterConfig
from somstream.water.stream import read_water_mask

_WIDTH_PX = 520
_HEIGHT_PX = 440
_MARGIN_PX = 50
_MARKER_RADIUS_PX = 6
_LABEL_HEIGHT_PX = 12
_CHARACTER_WIDTH_PX = 6.5
_MAX_LABEL_LENGTH = 12
# The smallest extent that a map shows, as for a single station.
_MIN_EXTENT_M = 2000.0
_NO_VALUE_COLOR = "#ffffff"


class StationMap:
    """Renders the same stations with different values. North is up, and distances are true."""

    def __init__(self, config: WaterConfig, stations: Sequence[str], lon_lat: np.ndarray) -> None:
        mask = read_water_mask(config)
        xy = np.full(lon_lat.shape, np.nan)
        has_position = ~np.isnan(lon_lat[:, 0])
        if has_position.any():
            known = lon_lat[has_position]
            xy[has_position] = (project_onto_grid(mask.grid, known) if mask else project_to_local_crs(known)).xy
        self._indices = np.flatnonzero(~np.isnan(xy[:, 0]))
        self.station_count = len(self._indices)
        if not self.station_count:
            return
        self._names = [stations[index] for index in self._indices.tolist()]
        xy = xy[self._indices]
        self._center_m = (xy.min(axis=0) + xy.max(axis=0)) / 2
        extent_m = np.maximum(np.ptp(xy, axis=0), _MIN_EXTENT_M)
        self._pixels_per_m = ((np.array([_WIDTH_PX, _HEIGHT_PX]) - 2 * _MARGIN_PX) / extent_m).min()
        self._pixels = self._convert_to_pixels(xy)
        self._background = [self._render_water(mask.coast)] if mask else []

    def render_values(self, values: np.ndarray, description: str, *, is_lower_worse: bool = False) -> Markup:
        """Render `values`, one for each station. Worse values are darker, and a station without one is white."""
        values = values[self._indices]
        low, high = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])
        fractions = np.nan_to_num((values - low) / ((high - low) or 1))
        colors = sample_colormap(0.1 + 0.85 * (1 - fractions if is_lower_worse else fractions), "YlOrRd")
        markers = []
        # The worst are drawn last and labeled first.
        order = np.argsort(-values if is_lower_worse else values, kind="stable")
        order = np.roll(order, np.isnan(values).sum())
        for index in order.tolist():
            x, y = self._pixels[index].tolist()
            tooltip = build_element("title", f"{self._names[index]}: {format_number(values[index])}")
            color = _NO_VALUE_COLOR if np.isnan(values[index]) else colors[index]
            markers.append(build_element("circle", tooltip, cx=x, cy=y, r=_MARKER_RADIUS_PX, fill=color))
        elements = [*self._background, *markers, *self._render_labels(values, order[::-1]), self._render_scale_bar()]
        return build_svg(_WIDTH_PX, _HEIGHT_PX, description, elements, class_="map")

    def _convert_to_pixels(self, xy: np.ndarray) -> np.ndarray:
        return (xy - self._center_m) * self._pixels_per_m * (1, -1) + (_WIDTH_PX / 2, _HEIGHT_PX / 2)

    def _render_water(self, coast_xy: np.ndarray) -> Markup:
        pixels = self._convert_to_pixels(coast_xy).round()
        rings = []
        for ring in np.split(pixels, np.flatnonzero(np.isnan(pixels[:, 0]))):
            points = ring[~np.isnan(ring[:, 0])]
            points = points[np.diff(points, axis=0, prepend=np.inf).any(axis=1)]
            if len(points) > 2:
                rings.append("M" + " ".join(f"{x:.0f} {y:.0f}" for x, y in points.tolist()) + "z")
        return build_element("path", d="".join(rings), class_="water")

    def _render_labels(self, values: np.ndarray, order: np.ndarray) -> list[Markup]:
        """Label the stations in `order`, to the right or left, and skip a label that would cover something."""
        occupied = np.column_stack([self._pixels - _MARKER_RADIUS_PX, self._pixels + _MARKER_RADIUS_PX])
        labels = []
        for index in order.tolist():
            value_text = "–" if np.isnan(values[index]) else f"{float(f'{values[index]:.3g}'):g}"
            text = f"{truncate_text(self._names[index], _MAX_LABEL_LENGTH)}: {value_text}"
            width = len(text) * _CHARACTER_WIDTH_PX
            x, y = self._pixels[index].tolist()
            for left in (x + _MARKER_RADIUS_PX + 2, x - _MARKER_RADIUS_PX - 2 - width):
                box = np.array([left, y - _LABEL_HEIGHT_PX / 2, left + width, y + _LABEL_HEIGHT_PX / 2])
                overlaps = (occupied[:, :2] < box[2:]).all(axis=1) & (occupied[:, 2:] > box[:2]).all(axis=1)
                if left >= 0 and box[2] <= _WIDTH_PX and not overlaps.any():
                    occupied = np.vstack([occupied, box])
                    anchor_x, css_class = (left, "halo") if left > x else (left + width, "halo end")
                    labels.append(build_element("text", text, x=anchor_x, y=y + 4, class_=css_class))
                    break
        return labels

    def _render_scale_bar(self) -> Markup:
        length_m = 10 ** np.floor(np.log10(_WIDTH_PX / 3 / self._pixels_per_m))
        y = _HEIGHT_PX - 10
        bar = build_element("path", d=f"M10 {y}h{length_m * self._pixels_per_m:.0f}", class_="scale-bar")
        return bar + build_element("text", f"{length_m / 1000:g} km", x=10, y=y - 5, class_="halo")
