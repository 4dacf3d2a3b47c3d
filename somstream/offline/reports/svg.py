"""Lightweight charts as inline SVG.

A report may contain thousands of charts, which matplotlib would take minutes to render.
All text passes through `build_element`, which escapes it, so user-supplied names cannot inject markup.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup, escape


class SvgAxis(NamedTuple):
    """An axis range in data units. Each tick is a (value, label) pair."""

    minimum: float
    maximum: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""


def build_element(tag_name: str, /, *children: str, **attributes: object) -> Markup:
    """Return an XML element with escaped content.

    The keyword `class_` becomes `class`, and `text_anchor` becomes `text-anchor`. None values are omitted.
    """
    attribute_text = "".join(_format_attribute(name, value) for name, value in attributes.items() if value is not None)
    content = "".join(map(escape, children))
    return Markup(f"<{tag_name}{attribute_text}>{content}</{tag_name}>")


def _format_attribute(keyword: str, value: object) -> str:
    name = keyword.rstrip("_").replace("_", "-")
    text = f"{value:.5g}" if isinstance(value, float) else escape(value)
    return f' {name}="{text}"'


def build_svg(width: float, height: float, description: str, elements: Iterable[str], **attributes: object) -> Markup:
    """Return an `<svg>` root element with `description` as its accessible label."""
    view_box = f"0 0 {width:.5g} {height:.5g}"
    return build_element("svg", *elements, viewBox=view_box, role="img", aria_label=description, **attributes)


def format_number(value: float) -> str:
    """Format `value` with four significant digits, or as an integer from 1,000 to 1e9. NaN becomes a dash."""
    if np.isnan(value):
        return "–"
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    # Adding 0.0 converts -0.0 to 0.0.
    return f"{value + 0.0:.4g}"


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def create_linear_axis(values: np.ndarray, title: str = "", target_tick_count: int = 4) -> SvgAxis:
    """Return an axis that spans the finite `values`, with about `target_tick_count` ticks at round numbers."""
    finite_values = values[np.isfinite(values)]
    minimum = float(finite_values.min()) if finite_values.size else 0.0
    maximum = float(finite_values.max()) if finite_values.size else 1.0
    is_constant = maximum - minimum <= 1e-9 * abs(maximum)
    margin = (0.1 * abs(maximum) or 1.0) if is_constant else 0.05 * (maximum - minimum)
    minimum -= margin
    maximum += margin

    target_step = (maximum - minimum) / target_tick_count
    decade = 10 ** np.floor(np.log10(target_step))
    step = decade * next(factor for factor in (1, 2, 5, 10) if 1.5 * factor * decade >= target_step)
    tick_values = np.arange(np.ceil(minimum / step), np.floor(maximum / step) + 1) * step
    ticks = [(value, f"{value + 0.0:,.7g}") for value in tick_values.tolist()]
    return SvgAxis(minimum, maximum, ticks, title)


class SvgChart:
    """A plot area with two axes. Coordinates are in data units, and are clipped to the plot area.

    Attributes
    ----------
    left, right, top, bottom : int
        The edges of the plot area, in pixels.
    """

    def __init__(self, x_axis: SvgAxis, y_axis: SvgAxis, width: int, height: int, *, bottom_margin: int = 0) -> None:
        self._x_axis = x_axis
        self._y_axis = y_axis
        self._width = width
        self._height = height
        self._elements: list[str] = []
        self.left = 70 if y_axis.title else 62
        self.right = width - 14
        self.top = 8
        self.bottom = height - bottom_margin - (38 if x_axis.title else 22)

    def to_x_pixels(self, values: np.ndarray | Sequence[float]) -> np.ndarray:
        data_range = (self._x_axis.minimum, self._x_axis.maximum)
        return np.interp(values, data_range, (self.left, self.right)).round().astype(int)

    def to_y_pixels(self, values: np.ndarray | Sequence[float]) -> np.ndarray:
        data_range = (self._y_axis.minimum, self._y_axis.maximum)
        return np.interp(values, data_range, (self.bottom, self.top)).round().astype(int)

    def add_element(self, tag_name: str, /, *children: str, **attributes: object) -> None:
        """Add an SVG element whose coordinates are in pixels."""
        self._elements.append(build_element(tag_name, *children, **attributes))

    def add_line(
        self, x: np.ndarray, y: np.ndarray, is_segment_start: np.ndarray | None = None, **attributes: object
    ) -> None:
        """Add a polyline through the points, with a break before each point where `is_segment_start` is true."""
        pixels = np.column_stack([self.to_x_pixels(x), self.to_y_pixels(y)])
        offsets = np.diff(pixels, axis=0, prepend=0)
        is_move = np.zeros(len(offsets), bool) if is_segment_start is None else is_segment_start.copy()
        is_move[:1] = True
        # Relative offsets keep the path short, and the zero-length stroke makes an isolated point visible.
        path_format = "".join(np.where(is_move, "m%d %dl0 0", " %d %d").tolist())
        self.add_element("path", d=Markup(path_format % tuple(offsets.ravel().tolist())), **attributes)

    def add_points(self, x: np.ndarray, y: np.ndarray, marker_path: str = "h0", **attributes: object) -> None:
        """Add the relative path `marker_path` at each point. The default is a dot as wide as the stroke."""
        unique_pixels = dict.fromkeys(zip(self.to_x_pixels(x).tolist(), self.to_y_pixels(y).tolist(), strict=True))
        if unique_pixels:
            self.add_element("path", d="".join(f"M{x} {y}{marker_path}" for x, y in unique_pixels), **attributes)

    def add_rectangles(
        self, x_start: np.ndarray, x_end: np.ndarray, y_start: np.ndarray, y_end: np.ndarray, **attributes: object
    ) -> None:
        """Add rectangles, each at least one pixel wide. The four arrays are broadcast against each other."""
        lefts = self.to_x_pixels(x_start)
        widths = np.maximum(self.to_x_pixels(x_end) - lefts, 1)
        bottoms = self.to_y_pixels(y_start)
        tops = self.to_y_pixels(y_end)
        rectangles = np.column_stack(np.broadcast_arrays(lefts, bottoms, tops, widths)).tolist()
        if rectangles:
            path = "".join(f"M{left} {bottom}V{top}h{width}V{bottom}z" for left, bottom, top, width in rectangles)
            self.add_element("path", d=path, **attributes)

    def add_threshold_line(self, value: float, label: str = "") -> None:
        """Add a dashed horizontal line at `value`, unless `value` is outside the y axis."""
        if not self._y_axis.minimum < value < self._y_axis.maximum:
            return
        y = self.to_y_pixels([value])[0]
        self.add_element("path", d=f"M{self.left} {y}H{self.right}", class_="threshold")
        if label:
            self.add_element("text", label, x=self.right - 3, y=y - 3, class_="end halo")

    def render_svg(self, description: str) -> Markup:
        """Return the chart with its grid and axis labels. `description` is the accessible label."""
        grid_lines = []
        centered_labels = []
        right_aligned_labels = []
        x_pixels = self.to_x_pixels([value for value, _ in self._x_axis.ticks])
        for x, (_, label) in zip(x_pixels, self._x_axis.ticks, strict=True):
            grid_lines.append(f"M{x} {self.top}V{self.bottom}")
            centered_labels.append(build_element("text", label, x=x, y=self.bottom + 15))
        y_pixels = self.to_y_pixels([value for value, _ in self._y_axis.ticks])
        for y, (_, label) in zip(y_pixels, self._y_axis.ticks, strict=True):
            grid_lines.append(f"M{self.left} {y}H{self.right}")
            right_aligned_labels.append(build_element("text", label, x=self.left - 6, y=y + 4))

        if self._x_axis.title:
            center = (self.left + self.right) // 2
            centered_labels.append(build_element("text", self._x_axis.title, x=center, y=self._height - 4))
        if self._y_axis.title:
            transform = f"translate(12 {self.bottom // 2})rotate(-90)"
            centered_labels.append(build_element("text", self._y_axis.title, transform=transform))
        elements = [
            build_element("path", d="".join(grid_lines), class_="grid"),
            *self._elements,
            build_element("g", *centered_labels, class_="middle"),
            build_element("g", *right_aligned_labels, class_="end"),
        ]
        return build_svg(self._width, self._height, description, elements, class_="chart")
