"""Render a report as one self-contained HTML page without scripts, and provide colorblind-safe palettes."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from somstream.core.colors import interpolate_colors, to_hex
from somstream.offline.reports.svg import format_number

MATPLOTLIB_STYLE: Any = {
    # A dollar sign in a user-supplied name must not start a formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
}
# Okabe and Ito's palette, followed by three of Paul Tol's muted colors.
_CATEGORICAL_COLORS = (
    "#56b4e9",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#f0e442",
    "#0072b2",
    "#d55e00",
    "#999999",
    "#882255",
    "#332288",
)
# Evenly spaced colors of the matplotlib and ColorBrewer maps of these names.
_COLORMAPS = {
    "viridis": "#440154 #472d7b #3b528b #2c728e #21918c #28ae80 #5ec962 #addc30 #fde725",
    "cividis": "#00224e #1a386f #434e6c #61656f #7d7c78 #9b9476 #bcae6c #dec958 #fee838",
    "Blues": "#f7fbff #deebf7 #c6dbef #9ecae1 #6baed6 #4292c6 #2171b5 #08519c #08306b",
    "PuBu": "#fff7fb #ece7f2 #d0d1e6 #a6bddb #74a9cf #3690c0 #0570b0 #045a8d #023858",
    "Reds": "#fff5f0 #fee0d2 #fcbba1 #fc9272 #fb6a4a #ef3b2c #cb181d #a50f15 #67000d",
    "YlOrRd": "#ffffcc #ffeda0 #fed976 #feb24c #fd8d3c #fc4e2a #e31a1c #bd0026 #800026",
    "RdBu_r": "#053061 #2166ac #4393c3 #92c5de #d1e5f0 #f7f7f7 #fddbc7 #f4a582 #d6604d #b2182b #67001f",
}
_ORDERED_STOPS = "#2765c2 #4a94d4 #6cc3e6 #fcd35f #f7a541 #de6638 #c4262e"
_COOL_STOPS = "#2765c2 #56b9d8"
_WARM_STOPS = "#d63a3a #fcc647"


def sample_colormap(fractions: np.ndarray, colormap_name: str = "viridis") -> list[str]:
    """Return a hex color for each value from 0 to 1, and black for NaN."""
    return _sample_stops(_COLORMAPS[colormap_name], fractions)


def get_class_colors(class_count: int) -> list[str]:
    """Return hex colors for unordered classes."""
    if class_count <= len(_CATEGORICAL_COLORS):
        return list(_CATEGORICAL_COLORS[:class_count])
    return sample_colormap(np.linspace(0.1, 1, class_count))


def get_ordered_colors(class_count: int) -> list[str]:
    """Return hex colors for classes in ascending order: from blue through yellow to red."""
    return _sample_stops(_ORDERED_STOPS, np.linspace(0, 1, class_count))


def get_scale_colors(class_count: int, first_alert_index: int) -> list[str]:
    """Return hex colors for the ordered classes of a scale: cool below `first_alert_index`, and warm from it on."""
    cool_colors = _sample_stops(_COOL_STOPS, np.linspace(0, 1, first_alert_index))
    warm_colors = _sample_stops(_WARM_STOPS, np.linspace(0, 1, class_count - first_alert_index))
    return cool_colors + warm_colors[::-1]


def write_html_page(template_name: str, output_path: Path, **context: object) -> None:
    """Render a file of `templates/` with the variables in `context`, which are HTML-escaped."""
    environment = Environment(
        loader=PackageLoader("somstream.offline.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": format_number,
        "format_count": "{:,}".format,
        "format_percent": _format_percent,
    }
    page = environment.get_template(template_name).render(version=version("somstream"), **context)
    output_path.write_text(page, encoding="utf-8")


def _sample_stops(stops: str, fractions: np.ndarray) -> list[str]:
    return [to_hex(color) for color in np.nan_to_num(interpolate_colors(stops.split(), fractions))]


def _format_percent(fraction: float) -> str:
    """Format `fraction` as an integer percentage, without rounding it to 0% or 100%."""
    if 0 < fraction < 0.01:
        return "<1%"
    if 0.99 < fraction < 1:
        return ">99%"
    return f"{fraction:.0%}"
