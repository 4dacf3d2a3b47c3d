"""The SVG charts of a MEG session report."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from somstream.meg.classification.metrics import CalibrationBins
from somstream.meg.topography import combine_planar_pairs, has_planar_pairs
from somstream.offline.reports.html import sample_colormap
from somstream.offline.reports.svg import SvgAxis, SvgChart, build_element, build_svg, create_linear_axis, format_number

_LINE_COLOR = "#0b5d8f"
_HEAD_RADIUS_PX = 100
_PROBABILITY_TICKS = [(value, f"{value:g}") for value in (0, 0.25, 0.5, 0.75, 1)]


def render_learning_curve(auc_curve: np.ndarray) -> Markup:
    """Render rows of (trial_count, auc)."""
    trial_counts, aucs = auc_curve.T
    x_axis = create_linear_axis(np.r_[0, trial_counts], "Trials")._replace(minimum=0)
    chart = SvgChart(x_axis, create_linear_axis(np.r_[aucs, 0.45, 1], "AUC so far"), 520, 280)
    chart.add_threshold_line(0.5, "chance")
    chart.add_line(trial_counts, aucs, class_="line", stroke=_LINE_COLOR, stroke_width=2)
    chart.add_points(trial_counts[-1:], aucs[-1:], class_="dots", stroke=_LINE_COLOR, stroke_width=7)
    return chart.render_svg("The AUC against the number of trials")


def render_calibration(bins: CalibrationBins) -> Markup:
    x_axis = SvgAxis(0, 1.02, _PROBABILITY_TICKS, "Predicted probability")
    chart = SvgChart(x_axis, SvgAxis(-0.03, 1.03, _PROBABILITY_TICKS, "Observed frequency"), 520, 280)
    chart.add_line(np.arange(2), np.arange(2), class_="threshold")
    diameters_px = 4 + 12 * np.sqrt(bins.counts / bins.counts.max())
    for probability, frequency, diameter_px in zip(bins.probabilities, bins.frequencies, diameters_px, strict=True):
        chart.add_points(
            probability[None], frequency[None], class_="dots", stroke=_LINE_COLOR, stroke_width=diameter_px
        )
    return chart.render_svg("Observed frequency against predicted probability")


def render_class_curves(
    x: np.ndarray,
    curves: np.ndarray,
    colors: Sequence[str],
    x_title: str,
    y_title: str,
    description: str,
    standard_errors: np.ndarray | None,
) -> Markup:
    """Render `curves` of shape (class_count, len(x)), with a band of twice each class's standard error."""
    offsets = np.zeros((len(curves), 0)) if standard_errors is None else np.outer(standard_errors, (-2, 2))
    limits = curves[:, None] + offsets[..., None]
    y_axis = create_linear_axis(np.r_[curves.ravel(), limits.ravel()], y_title)
    chart = SvgChart(create_linear_axis(x, x_title), y_axis, 360, 220)
    for curve, class_limits, color in zip(curves, limits, colors, strict=True):
        chart.add_line(x, curve, class_="line", stroke=color, stroke_width=2)
        if len(class_limits):
            lower, upper = class_limits
            chart.add_line(np.r_[x, x[::-1]], np.r_[lower, upper[::-1]], fill=color, fill_opacity=0.22)
    return chart.render_svg(description)


def render_sensor_patterns(
    positions: np.ndarray, channels: Sequence[str], patterns: np.ndarray, unit: str, *, is_signed_amplitude: bool
) -> tuple[list[Markup], Markup]:
    """Return a head, nose up, for each row of `patterns` (class_count, channel_count), and their common color bar."""
    located_channels = np.flatnonzero(np.isfinite(positions).all(axis=1))
    positions = positions[located_channels]
    patterns = patterns[:, located_channels]
    is_rms = is_signed_amplitude and has_planar_pairs(positions)
    if is_rms:
        patterns = np.array([combine_planar_pairs(positions, pattern) for pattern in patterns])
    maximum = float(np.abs(patterns).max()) or 1.0
    minimum = 0.0 if is_rms else -maximum
    colormap_name = "Reds" if is_rms else "RdBu_r"
    centers_px = positions * (1, -1) * 0.92 * _HEAD_RADIUS_PX / max(1, np.hypot(*positions.T).max())
    radius_px = min(10.0, 0.68 * _HEAD_RADIUS_PX / np.sqrt(len(np.unique(positions, axis=0))))

    heads = []
    for pattern in patterns:
        outline = "M-12-99l12-13l12 13M-100 0a100 100 0 1 0 200 0a100 100 0 1 0-200 0"
        elements = [build_element("path", d=outline, fill="none", stroke="#56636f")]
        colors = sample_colormap((pattern - minimum) / (maximum - minimum), colormap_name)
        for channel, (x, y), value, color in zip(located_channels, centers_px.tolist(), pattern, colors, strict=True):
            tooltip = build_element("title", f"{channels[int(channel)]}: {format_number(value)} {unit}")
            elements.append(build_element("circle", tooltip, cx=x, cy=y, r=radius_px, fill=color, stroke="#c5ccd3"))
        group = build_element("g", *elements, transform="translate(110 115)", stroke_width=0.7)
        heads.append(build_svg(220, 220, "Values at the sensors", [group], style="max-width:260px"))
    gradient_stops = ",".join(sample_colormap(np.linspace(0, 1, 9), colormap_name))
    gradient = build_element("i", style=f"background:linear-gradient(90deg,{gradient_stops})")
    maximum_text = f"{maximum:.2g} {unit}{', RMS of each pair' if is_rms else ''}"
    return heads, build_element("div", f"{minimum:.2g}", gradient, maximum_text, class_="color-bar")
