"""Themes, class colors and color scales. No two classes differ only by red against green."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from somstream.core.colors import interpolate_colors, to_hex, to_rgb


class Theme(NamedTuple):
    """Hex colors by role. `window`, `card` and `raised` are the backgrounds, from back to front."""

    name: str
    window: str
    card: str
    raised: str
    line: str
    text: str
    muted: str
    accent: str
    good: str
    warning: str
    danger: str
    outline: str


DARK_THEME = Theme(
    name="dark",
    window="#0b0f17",
    card="#141a26",
    raised="#212a3b",
    line="#2a3448",
    text="#e9eef7",
    muted="#93a0b8",
    accent="#6cb6ff",
    good="#45d1b5",
    warning="#f7b844",
    danger="#ff6b5e",
    outline="#5a6884",
)
LIGHT_THEME = Theme(
    name="light",
    window="#e9edf3",
    card="#ffffff",
    raised="#edf1f6",
    line="#dae0ea",
    text="#172033",
    muted="#5a6780",
    accent="#1763c9",
    good="#0a7f6c",
    warning="#9c6100",
    danger="#c92f26",
    outline="#8a93a5",
)
THEMES = {theme.name: theme for theme in (DARK_THEME, LIGHT_THEME)}

ColorStops = tuple[str, ...]
VIRIDIS: ColorStops = ("#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725")
MAGMA: ColorStops = ("#231151", "#5f187f", "#982d80", "#d3436e", "#f8765c", "#febb81", "#fcfdbf")
# For user-defined classes that are displayed together with the classes of a trophic scale.
CUSTOM_CLASS_COLORS: ColorStops = ("#00a17a", "#cc79a7", "#9a9a9a", "#7a4fc9", "#b9dd6b", "#8c5a2b")
_COOL: ColorStops = ("#2765c2", "#56b9d8")
_WARM: ColorStops = ("#fcc647", "#d63a3a")
# Based on the palette of Okabe and Ito.
_CATEGORICAL: ColorStops = ("#56b4e9", "#f0a21a", "#00a17a", "#cc79a7", "#2765c2", "#d55e00", "#e6d935", "#9a9a9a")
_ALERT_CONTOUR_COLOR = "#dcecdc"
# With the contour color, these give three stops to each of the five segments of a limit's scale.
_PAST_LIMIT: ColorStops = ("#7a1030", "#c22e38", "#f0703f")
_WITHIN_LIMIT: ColorStops = (
    *("#a9dbe0", "#86cbdc", "#68bcd9", "#54aad6", "#4597d0", "#3884ca"),
    *("#2e72c4", "#2762b8", "#2153a6", "#1b4592", "#16387d", "#112c68"),
)
_SERIES_COLORS = {
    "dark": ("#73c2ff", "#ffb340", "#f2f5fa", "#e58fc0", "#2fc79e", "#9a8cff", "#eee55a", "#93a0b8"),
    "light": ("#1763c9", "#d47a00", "#172033", "#c4569a", "#00896a", "#6c4fd0", "#8a8200", "#7a8599"),
}
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def get_diverging_stops(theme: Theme) -> ColorStops:
    """Return stops from blue below zero, through the background color, to orange above zero."""
    if theme is DARK_THEME:
        return ("#a6dcff", "#2f7fd6", theme.raised, "#d9682b", "#ffd9a0")
    return ("#123f8c", "#5aa2e8", "#f4f6f9", "#f09552", "#9c2f10")


def get_series_color(index: int, theme: Theme) -> str:
    """Return the color of a curve. The first colors differ in lightness as well as in hue."""
    colors = _SERIES_COLORS[theme.name]
    return colors[index % len(colors)]


def to_argb(rgb_colors: np.ndarray) -> np.ndarray:
    """Return opaque 0xAARRGGBB pixels."""
    red, green, blue = rgb_colors.round().astype(np.uint32).T
    return 0xFF000000 | red << 16 | green << 8 | blue


@lru_cache(maxsize=32)
def get_class_colors(class_count: int, alert_from: int | None = None) -> tuple[str, ...]:
    """Return cool colors below the class index `alert_from` and warm ones from it, or else categorical colors."""
    if alert_from is None:
        fractions = np.linspace(0, 1, max(class_count, len(_CATEGORICAL)))
        return tuple(to_hex(color) for color in interpolate_colors(_CATEGORICAL, fractions)[:class_count])
    cool_colors = interpolate_colors(_COOL, np.linspace(0, 1, alert_from))
    # Reversed, so that a single alerting class gets the warmest color.
    warm_colors = interpolate_colors(_WARM, np.linspace(1, 0, class_count - alert_from)[::-1])
    return tuple(to_hex(color) for color in (*cool_colors, *warm_colors))


def is_light_color(rgb_colors: np.ndarray) -> np.ndarray:
    """Return whether each color of shape (..., 3) needs dark text."""
    return np.asarray(rgb_colors @ _LUMA_WEIGHTS > 140)


def get_contrast_color(background_rgb: np.ndarray) -> str:
    """Return black or white, whichever is more legible on `background_rgb`."""
    return "#10151f" if is_light_color(background_rgb) else "#ffffff"


def apply_highlight(rgb_colors: np.ndarray, levels: np.ndarray, theme: Theme) -> np.ndarray:
    """Blend each color with the card background: nearly transparent at level 0, and opaque at level 1."""
    opacity = 0.16 + 0.84 * levels[:, None]
    return to_rgb([theme.card]) * (1 - opacity) + rgb_colors * opacity


@cache
def _build_pixel_table(stops: ColorStops) -> np.ndarray:
    return to_argb(interpolate_colors(stops, np.linspace(0, 1, 255)))


@dataclass(frozen=True)
class ColorScale:
    """A continuous color scale. The `ticks` are evenly spaced along it, and values between them are interpolated."""

    stops: ColorStops
    ticks: tuple[float, ...]
    unit: str = ""
    is_logarithmic: bool = False
    is_open_ended: bool = False

    @classmethod
    def from_values(
        cls, values: np.ndarray, stops: ColorStops, unit: str = "", *, is_logarithmic: bool = False
    ) -> "ColorScale":
        """Return a scale over the range of the finite `values`."""
        finite_values = values[np.isfinite(values)]
        low = float(finite_values.min()) if finite_values.size else 0.0
        high = float(finite_values.max()) if finite_values.size else 1.0
        if high <= low:
            high = low + (abs(low) or 1)
        is_logarithmic = is_logarithmic and low > 0
        ticks = np.geomspace(low, high, 3) if is_logarithmic else np.linspace(low, high, 3)
        return cls(stops, tuple(ticks), unit, is_logarithmic)

    @classmethod
    def from_classes(
        cls, bounds: Sequence[float], class_colors: Sequence[str], alert_from: int, unit: str
    ) -> "ColorScale":
        """Return a scale with an equal segment in each class's color, so that a field matches the station markers."""
        is_logarithmic = bounds[0] > 0
        if is_logarithmic:
            ticks = (bounds[0] / 4, *bounds, bounds[-1] * 3)
        else:
            class_width = (bounds[-1] - bounds[0]) / max(len(bounds) - 1, 1) or 1
            ticks = (bounds[0] - class_width, *bounds, bounds[-1] + class_width)

        center_colors = to_rgb(class_colors)
        # The outer classes darken toward the ends, so that a field within one class still shows its structure.
        low_end_color = center_colors[0] * (0.4, 0.45, 0.6)
        high_end_color = center_colors[-1] * (0.65, 0.3, 0.9)
        edge_colors = np.vstack([low_end_color, (center_colors[:-1] + center_colors[1:]) / 2, high_end_color])
        if alert_from:
            # A pale edge between the cool and the warm classes draws the contour of the alert threshold.
            edge_colors[alert_from] = to_rgb([_ALERT_CONTOUR_COLOR])

        stops = [to_hex(edge_colors[0])]
        for center_color, upper_edge_color in zip(center_colors, edge_colors[1:], strict=True):
            stops += [to_hex(center_color), to_hex(upper_edge_color)]
        return cls(tuple(stops), ticks, unit, is_logarithmic, is_open_ended=True)

    @classmethod
    def from_limit(cls, threshold: float, unit: str, *, is_upper: bool) -> "ColorScale":
        """Return a scale that is warm past `threshold`, pale at it, and cool on its safe side."""
        stops = (*_PAST_LIMIT, _ALERT_CONTOUR_COLOR, *_WITHIN_LIMIT)
        factors = (0, 0.25, 0.5, 0.75, 1, 2) if is_upper else (0, 1, 2, 3, 4, 6)
        ticks = tuple(factor * threshold for factor in factors)
        return cls(stops[::-1] if is_upper else stops, ticks, unit, is_open_ended=True)

    def normalize_values(self, values: np.ndarray) -> np.ndarray:
        """Return the position of each value on the scale, from 0 to 1."""
        ticks = np.array(self.ticks)
        if self.is_logarithmic:
            values = np.log(np.maximum(values, ticks[0]))
            ticks = np.log(ticks)
        return np.interp(values, ticks, np.linspace(0, 1, len(ticks)))

    def map_to_colors(self, values: np.ndarray, nan_color: str) -> np.ndarray:
        """Return RGB colors of shape (values, 3)."""
        colors = interpolate_colors(self.stops, self.normalize_values(values))
        return np.where(np.isnan(values)[:, None], to_rgb([nan_color]), colors)

    def get_pixel_table(self) -> np.ndarray:
        """Return 255 ARGB pixels that span the scale."""
        return _build_pixel_table(self.stops)


class LegendEntry(NamedTuple):
    label: str
    color: str
    marker: Literal["dot", "ring", "target", "line", "dash", "cross", "band", "diamond", "wedge"] = "dot"


LegendItem = ColorScale | LegendEntry | str


def create_legend_entries(labels: Sequence[str], colors: Sequence[str]) -> list[LegendItem]:
    return [LegendEntry(label, color) for label, color in zip(labels, colors, strict=True)]
