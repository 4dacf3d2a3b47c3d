"""SVG charts of a lattice, with a color, a tooltip and text on each neuron, and of a GH-SOM's nested maps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from somstream.core.colors import to_rgb
from somstream.models.ghsom import HierarchyNode
from somstream.models.lattice import Lattice
from somstream.offline.reports.html import sample_colormap
from somstream.offline.reports.svg import build_element, build_svg, format_number

_CELL_SIZE_PX = 40
_MARGIN_PX = np.array([21, 24])
_CELL_PATHS = {"hexagon": "M0-23.1l20 11.55v23.1L0 23.1l-20-11.55v-23.1z", "square": "M-20-20h40v40h-40z"}
_HIERARCHY_WIDTH_PX = 1070
# The palest end of a colormap is skipped, so that every cell contrasts with the page.
_COLORMAP_START = 0.08


def render_lattice(
    lattice: Lattice,
    colors: Sequence[str],
    description: str,
    tooltips: Sequence[str] = (),
    cell_texts: Sequence[Sequence[str]] = (),
    *,
    font_size: float = 12,
    dot_mask: np.ndarray | None = None,
) -> Markup:
    """Render one cell per neuron.

    `cell_texts` holds the lines of text for each neuron. `dot_mask` selects the cells to mark with a dot.
    """
    cell_shape = "hexagon" if lattice.kind == "hexagonal" else "square"
    centers = (lattice.positions * _CELL_SIZE_PX + _MARGIN_PX).round(1)
    elements = [build_element("defs", build_element("path", id=cell_shape, d=_CELL_PATHS[cell_shape]))]
    for neuron, (x, y) in enumerate(centers.tolist()):
        children = [build_element("title", tooltips[neuron])] if tooltips else []
        elements.append(build_element("use", *children, href=f"#{cell_shape}", x=x, y=y, fill=colors[neuron]))
    for (x, y), color, lines in zip(centers.tolist(), colors, cell_texts, strict=False):
        for line_index, line in enumerate(lines):
            y_offset = (line_index - len(lines) / 2 + 0.85) * font_size * 1.05
            elements.append(build_element("text", line, x=x, y=y + y_offset, class_=_get_text_css_class(color)))
    if dot_mask is not None:
        dot_path = "".join(f"M{x} {y}h0" for x, y in centers[dot_mask].tolist())
        elements.append(build_element("path", d=dot_path, class_="dots", stroke="#fff", stroke_width=9))
    width, height = centers.max(axis=0) + _MARGIN_PX
    style = f"font-size:{font_size:.3g}px;max-width:{3 * width:.0f}px"
    return build_svg(width, height, description, elements, class_="lattice", style=style)


def render_heat_map(
    lattice: Lattice,
    values: np.ndarray,
    description: str,
    colormap_name: str = "viridis",
    value_range: tuple[float, float] | None = None,
    **lattice_options: Any,
) -> Markup:
    """Render cells colored by `values`, above a color bar. `lattice_options` are passed to `render_lattice`."""
    minimum, maximum = value_range or (float(np.min(values)), float(np.max(values)))
    colors = sample_colormap(np.interp(values, (minimum, maximum), (_COLORMAP_START, 1)), colormap_name)
    lattice_options.setdefault("tooltips", [format_number(value) for value in values.tolist()])
    gradient_stops = ",".join(sample_colormap(np.linspace(_COLORMAP_START, 1, 9), colormap_name))
    gradient = build_element("i", style=f"background:linear-gradient(90deg,{gradient_stops})")
    color_bar = build_element("div", format_number(minimum), gradient, format_number(maximum), class_="color-bar")
    return render_lattice(lattice, colors, description, **lattice_options) + color_bar


def render_hierarchy(maps: Sequence[HierarchyNode], leaf_colors: Sequence[str]) -> Markup:
    """Render each of a GH-SOM's `maps_` inside its parent neuron."""
    child_index_by_parent = {tuple(node.parent): index for index, node in enumerate(maps) if node.parent is not None}

    def iter_map_elements(map_index: int, origin: np.ndarray, size: np.ndarray) -> Iterator[Markup]:
        node = maps[map_index]
        cell_size = size / node.lattice.shape[::-1]
        gap = min(6 / 2 ** (node.depth - maps[0].depth), cell_size.min() / 8)
        width, height = cell_size - gap
        for neuron, position in enumerate(node.lattice.positions):
            x, y = origin + position * cell_size + gap / 2
            geometry = {"x": x, "y": y, "width": width, "height": height, "rx": gap}
            child_index = child_index_by_parent.get((map_index, neuron))
            if child_index is not None:
                yield build_element("rect", fill="#fff", stroke="#3b4854", stroke_width=gap / 4, **geometry)
                yield from iter_map_elements(child_index, np.array([x, y]) + gap / 2, cell_size - 2 * gap)
                continue
            leaf = node.leaves[neuron]
            hit_text = f"{node.hits[neuron]:,.0f}"
            tooltip = build_element("title", f"Neuron {leaf}: {hit_text} samples")
            yield build_element("rect", tooltip, fill=leaf_colors[leaf], **geometry)
            if width > 8 * len(hit_text) + 4 and height > 14:
                css_class = _get_text_css_class(leaf_colors[leaf])
                yield build_element("text", hit_text, x=x + width / 2, y=y + height / 2 + 4, class_=css_class)

    chart_height = float(np.clip(40 * len(leaf_colors) ** 0.5, 200, 640))
    elements = iter_map_elements(0, np.zeros(2), np.array([_HIERARCHY_WIDTH_PX, chart_height]))
    description = "The GH-SOM's nested maps"
    return build_svg(_HIERARCHY_WIDTH_PX, chart_height, description, elements, class_="lattice", style="font-size:12px")


def _get_text_css_class(background_color: str) -> str | None:
    """Return the CSS class that makes text legible on `background_color`."""
    luminance = to_rgb([background_color])[0] @ (0.3, 0.59, 0.11) / 255
    return "light" if luminance < 0.42 else None
