"""SVG charts of the neurons in the space of the variables: as waveforms, and among the samples in three dimensions."""

import re
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from somstream.files.tables.layout_detection import strip_unit
from somstream.models.lattice import Lattice
from somstream.offline.reports.svg import build_element, build_svg, format_number, truncate_text

MAX_WAVEFORM_POINTS = 60_000

_MIN_SERIES_LENGTH = 4
_SERIES_NAME_PATTERN = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")
_WAVEFORM_CELL_PX = np.array([100, 60])
_WAVEFORM_PADDING_PX = 5
_CUBE_VIEW_SIZE_PX = np.array([520, 440])
_CUBE_SIDE_PX = 250
_CUBE_ELEVATION_DEGREES = 22
_OUTLINE_COLOR = "#1c2733"


def find_series_positions(features: Sequence[str]) -> np.ndarray | None:
    """Return the numbers in the names if only they differ and they ascend, as in `t0, t1, …` or `412, 443, …`."""
    matches = [match for name in features if (match := _SERIES_NAME_PATTERN.fullmatch(strip_unit(name)))]
    if len(matches) < max(len(features), _MIN_SERIES_LENGTH) or len({match.group(1, 3) for match in matches}) > 1:
        return None
    positions = np.array([float(match[2]) for match in matches])
    # In `t-1, t-2, …` the minus sign is a hyphen.
    return next((signed for signed in (positions, -positions) if (np.diff(signed) > 0).all()), None)


def render_waveforms(lattice: Lattice, positions: np.ndarray, weights: np.ndarray, colors: Sequence[str]) -> Markup:
    """Render each neuron's weights against `positions`, in its lattice cell. All cells share one vertical scale."""
    stride = weights.size // MAX_WAVEFORM_POINTS + 1
    width_px, height_px = _WAVEFORM_CELL_PX - 2 * _WAVEFORM_PADDING_PX
    x_px = np.interp(positions[::stride], positions[[0, -1]], (0, width_px))
    y_px = np.interp(weights[:, ::stride], (weights.min(), weights.max()), (height_px, 0))
    corners = lattice.positions / (1, lattice.row_height) * _WAVEFORM_CELL_PX
    elements = []
    for neuron, (corner, color) in enumerate(zip(corners, colors, strict=True)):
        x, y = (corner + 1).tolist()
        width, height = (_WAVEFORM_CELL_PX - 2).tolist()
        tooltip = build_element("title", f"Neuron {neuron}")
        elements.append(build_element("rect", tooltip, x=x, y=y, width=width, height=height, fill=color, opacity=0.3))
        points = np.column_stack([x_px, y_px[neuron]]) + corner + _WAVEFORM_PADDING_PX
        elements.append(_build_path("M" + _format_points(points), stroke=_OUTLINE_COLOR, stroke_width=1.5))
    width, height = corners.max(axis=0) + _WAVEFORM_CELL_PX
    return build_svg(width, height, "Neurons as waveforms", elements, style=f"max-width:{2 * width:.0f}px")


def render_cube_view(
    values: np.ndarray,
    sample_colors: Sequence[str],
    weights: np.ndarray,
    neighbor_pairs: np.ndarray,
    titles: Sequence[str],
    azimuth_degrees: float,
) -> Markup:
    """Render the samples and the lattice for three variables, in an orthographic projection of their bounding box."""
    all_points = np.vstack([values, weights])
    minimums = np.nanmin(all_points, axis=0)
    maximums = np.nanmax(all_points, axis=0)
    azimuth, elevation = np.radians([azimuth_degrees, _CUBE_ELEVATION_DEGREES])
    rightward = np.array([np.cos(azimuth), -np.sin(azimuth), 0])
    backward = np.array([np.sin(azimuth), np.cos(azimuth), 0])
    upward = np.sin(elevation) * backward + (0, 0, np.cos(elevation))

    def project_fractions(fractions: np.ndarray) -> np.ndarray:
        return (fractions - 0.5) @ np.column_stack([rightward, -upward]) * _CUBE_SIDE_PX + _CUBE_VIEW_SIZE_PX / 2

    def normalize_points(points: np.ndarray) -> np.ndarray:
        return (points - minimums) / np.where(maximums > minimums, maximums - minimums, 1)

    corners = np.indices((2, 2, 2)).reshape(3, -1).T
    edges = np.argwhere(np.triu(np.abs(corners[:, None] - corners).sum(axis=2) == 1))
    elements = [_build_segments(project_fractions(corners)[edges], stroke="#c3c8d0")]
    is_complete = ~np.isnan(values).any(axis=1)
    sample_points = project_fractions(normalize_points(values))
    for color in dict.fromkeys(sample_colors):
        points = sample_points[is_complete & (np.asarray(sample_colors) == color)]
        elements.append(_build_dots(points, stroke=color, stroke_width=4, opacity=0.6))
    neuron_points = project_fractions(normalize_points(weights))
    elements.append(
        _build_segments(neuron_points[neighbor_pairs], stroke=_OUTLINE_COLOR, stroke_width=0.6, opacity=0.5)
    )
    elements.append(_build_dots(neuron_points, stroke=_OUTLINE_COLOR, stroke_width=3))

    # Each label is outside a silhouette edge: the two nearest edges of the base, and the leftmost vertical edge.
    label_fractions = np.array([[0.5, -0.1, 0], [-0.1, 0.5, 0], [-0.05, 1.05, 0.5]])
    for axis, (x, y) in enumerate(project_fractions(label_fractions)):
        direction = project_fractions(np.eye(3)[axis]) - project_fractions(np.zeros(3))
        limits = [format_number(minimums[axis]), format_number(maximums[axis])]
        if direction[0] < -1e-6:
            direction = -direction
            limits.reverse()
        transform = f"translate({x:.0f} {y + 8:.0f})rotate({np.degrees(np.arctan2(*direction[::-1])):.0f})"
        label = f"{truncate_text(titles[axis], 20)}: {limits[0]} to {limits[1]}"
        elements.append(build_element("text", label, transform=transform, class_="middle"))
    width, height = _CUBE_VIEW_SIZE_PX
    return build_svg(width, height, "Neurons among the data in three dimensions", elements, class_="chart")


def _format_points(points: np.ndarray) -> str:
    return " ".join(f"{x:.1f} {y:.1f}" for x, y in points.tolist())


def _build_dots(points: np.ndarray, **attributes: object) -> Markup:
    return _build_path("".join(f"M{x:.0f} {y:.0f}h0" for x, y in points.tolist()), **attributes)


def _build_segments(segments: np.ndarray, **attributes: object) -> Markup:
    return _build_path("".join(f"M{_format_points(segment)}" for segment in segments), **attributes)


def _build_path(path: str, **attributes: object) -> Markup:
    return build_element("path", d=path, fill="none", stroke_linecap="round", **attributes)
