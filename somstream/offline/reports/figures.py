"""One-off figures: the sample charts of the train report (SVG), and the figure of a classified table (PNG)."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram, fcluster, leaves_list

from somstream.files.tables.chunk import TableChunk
from somstream.files.tables.column_roles import ColumnRole
from somstream.models.labelling import WardComparison
from somstream.offline.column_roles import find_column_by_role, infer_column_roles
from somstream.offline.reports.html import MATPLOTLIB_STYLE
from somstream.offline.reports.svg import SvgAxis, SvgChart, create_linear_axis, truncate_text

MAX_LABELED_LEAVES = 75
MAX_DENDROGRAM_MERGES = 150
MAX_SCATTER_POINTS = 20_000
MAX_BAR_COUNT = 30

_OUTLINE_COLOR = "#1c2733"


def render_error_curve(curve: np.ndarray, x_title: str, y_title: str) -> Markup:
    """Render `curve`, which has one (training step, error) row per point."""
    steps, errors = curve[np.isfinite(curve).all(axis=1)].T
    x_axis = create_linear_axis(np.append(steps, 0), x_title)
    y_axis = create_linear_axis(np.append(errors, 0), y_title)
    chart = SvgChart(x_axis, y_axis, 520, 260)
    chart.add_line(steps, errors, class_="line series", style="stroke-width:2")
    return chart.render_svg(f"{y_title} over training")


def render_pair_plot(
    values: np.ndarray,
    sample_classes: np.ndarray,
    class_colors: Sequence[str],
    weights: np.ndarray,
    neighbor_pairs: np.ndarray,
    titles: tuple[str, str],
) -> Markup:
    """Render the lattice over the samples for two variables.

    `values` and `weights` have two columns each. `neighbor_pairs` holds the pairs of neurons to connect.
    """
    x_title, y_title = titles
    all_points = np.vstack([values, weights])
    x_axis = create_linear_axis(all_points[:, 0], truncate_text(x_title, 36))
    y_axis = create_linear_axis(all_points[:, 1], truncate_text(y_title, 36))
    chart = SvgChart(x_axis, y_axis, 350, 290)
    is_complete = ~np.isnan(values).any(axis=1)
    sample_size_px = 6 if len(values) < 300 else 3.5
    for class_index, color in enumerate(class_colors):
        x, y = values[is_complete & (sample_classes == class_index)].T
        chart.add_points(x, y, class_="dots", stroke=color, stroke_width=sample_size_px, opacity=0.75)
    x, y = weights[neighbor_pairs.ravel()].T
    is_segment_start = np.arange(len(x)) % 2 == 0
    chart.add_line(x, y, is_segment_start, class_="line", stroke=_OUTLINE_COLOR, stroke_width=0.5, opacity=0.3)
    neuron_size_px = 4.0 if len(weights) < 100 else 2.0
    chart.add_points(*weights.T, class_="dots", stroke=_OUTLINE_COLOR, stroke_width=neuron_size_px)
    return chart.render_svg(f"{y_title} against {x_title}")


def render_dendrogram(
    ward: WardComparison, sample_classes: np.ndarray, class_colors: Sequence[str], sample_names: Sequence[str]
) -> Markup:
    """Render Ward's dendrogram and its cut, above a band that shows each sample's class on the map."""
    linkage = ward.linkage
    sample_count = len(sample_classes)
    group_count = len(ward.contingency_table)
    has_leaf_labels = sample_count <= MAX_LABELED_LEAVES
    y_axis = create_linear_axis(np.append(linkage[:, 2], 0), "Ward distance")._replace(minimum=0)
    height = 400 if has_leaf_labels else 320
    chart = SvgChart(SvgAxis(0, sample_count, []), y_axis, 1070, height, bottom_margin=80 if has_leaf_labels else 4)

    x, y = _compute_dendrogram_links(linkage)
    is_segment_start = np.arange(x.size) % 4 == 0
    chart.add_line(x.ravel(), y.ravel(), is_segment_start, class_="line", stroke="#3b4854", stroke_width=1.2)
    if 1 < group_count < sample_count:
        first_cut_merge = sample_count - group_count
        cut_height = linkage[first_cut_merge - 1 : first_cut_merge + 1, 2].mean()
        chart.add_threshold_line(cut_height, f"cut into {group_count} groups")

    leaf_order = leaves_list(linkage)
    groups = fcluster(linkage, group_count, "maxclust")
    _add_class_band(chart, sample_classes[leaf_order], groups[leaf_order], class_colors)
    if has_leaf_labels:
        for x_px, sample in zip(chart.to_x_pixels(np.arange(sample_count) + 0.5), leaf_order, strict=True):
            transform = f"translate({x_px + 4} {chart.bottom + 27})rotate(-90)"
            chart.add_element("text", truncate_text(sample_names[sample], 11), transform=transform, class_="end")
    return chart.render_svg("Ward's dendrogram of the samples")


def _compute_dendrogram_links(linkage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the x (in samples) and y of each link's four corners, as two arrays of shape (links, 4)."""
    # Truncation omits merges that are too fine to see, and bounds SciPy's recursion depth.
    tree = dendrogram(linkage, p=MAX_DENDROGRAM_MERGES + 1, truncate_mode="lastp", no_plot=True)
    # SciPy spaces the leaves evenly, at 5, 15, 25 and so on. Center each one over its samples instead.
    cluster_sizes = np.concatenate([np.ones(len(linkage) + 1), linkage[:, 3]])
    leaf_sizes = cluster_sizes[tree["leaves"]]
    leaf_centers = leaf_sizes.cumsum() - leaf_sizes / 2
    x = np.interp(tree["icoord"], 5 + 10 * np.arange(len(leaf_sizes)), leaf_centers)
    return x, np.array(tree["dcoord"])


def _add_class_band(
    chart: SvgChart, leaf_classes: np.ndarray, leaf_groups: np.ndarray, class_colors: Sequence[str]
) -> None:
    """Add a band of class colors below the plot area, with a separator between Ward groups."""
    edges = chart.to_x_pixels(np.arange(len(leaf_classes) + 1))
    for class_index, color in enumerate(class_colors):
        leaves = np.flatnonzero(leaf_classes == class_index)
        path = "".join(f"M{edges[leaf]} {chart.bottom + 3}H{edges[leaf + 1]}v16H{edges[leaf]}z" for leaf in leaves)
        chart.add_element("path", d=path, fill=color)
    group_edges = edges[1 + np.flatnonzero(np.diff(leaf_groups))]
    separator_path = "".join(f"M{x} {chart.bottom}v24" for x in group_edges)
    chart.add_element("path", d=separator_path, stroke="#000", stroke_width=2)
    chart.add_element("text", "map class", x=chart.left - 6, y=chart.bottom + 15, class_="end")


@mpl.rc_context(MATPLOTLIB_STYLE)
def write_classification_figure(
    path: Path,
    table: TableChunk,
    features: list[str],
    values: np.ndarray,
    class_names: list[str],
    colors: Sequence[str],
    row_classes: np.ndarray,
) -> None:
    """Write a PNG of the classes by position (if `table` has coordinates) and by variable, and of the class sizes.

    `row_classes` has one index into `class_names` per row, or -1 for an unclassified row.
    """
    class_colors = np.array(colors)
    is_classified = row_classes >= 0
    positions = _parse_positions(table)
    if positions is None:
        figure = Figure((9, 4.6), layout="constrained")
        feature_axes, size_axes = figure.subplots(1, 2, width_ratios=[3, 2])
    else:
        figure = Figure((13, 4.6), layout="constrained")
        position_axes, feature_axes, size_axes = figure.subplots(1, 3, width_ratios=[3, 3, 2])
        _plot_positions(position_axes, positions[is_classified], row_classes[is_classified], class_colors)
    _plot_features(feature_axes, features, values, row_classes, class_colors)
    class_sizes = np.bincount(row_classes[is_classified], minlength=len(class_names))
    _plot_class_sizes(size_axes, class_names, class_sizes, class_colors)
    figure.savefig(path, dpi=130, format="png")


def _parse_positions(table: TableChunk) -> pd.DataFrame | None:
    """Return the longitude and latitude columns, or None unless both exist and are mostly numeric."""
    roles = infer_column_roles(table)
    columns = {}
    for axis_name, role in (("lon", ColumnRole.LONGITUDE), ("lat", ColumnRole.LATITUDE)):
        column_name = find_column_by_role(roles, role)
        if not column_name:
            return None
        parsed = table.parse_degrees(column_name, axis_name)
        if not parsed.is_mostly_numeric:
            return None
        columns[column_name] = parsed.values
    return pd.DataFrame(columns)


def _plot_positions(axes: Axes, positions: pd.DataFrame, row_classes: np.ndarray, class_colors: np.ndarray) -> None:
    position_columns = list(positions.columns)
    class_counts = positions.assign(_class=row_classes).value_counts().reset_index()
    majority_rows = class_counts.drop_duplicates(position_columns)
    majority_rows = majority_rows.iloc[:: len(majority_rows) // MAX_SCATTER_POINTS + 1]
    _plot_scatter(axes, majority_rows[position_columns], class_colors[majority_rows["_class"]])
    latitudes = majority_rows[position_columns[1]]
    is_in_degrees = len(latitudes) and latitudes.abs().max() < 89
    longitude_scale = np.cos(np.radians(latitudes.mean())) if is_in_degrees else 1
    axes.set_aspect(1 / longitude_scale, adjustable="datalim")
    axes.set_title("Positions, by their most frequent class")


def _plot_features(
    axes: Axes, features: list[str], values: np.ndarray, row_classes: np.ndarray, class_colors: np.ndarray
) -> None:
    classified_rows = np.flatnonzero(row_classes >= 0)
    plotted_rows = classified_rows[:: len(classified_rows) // MAX_SCATTER_POINTS + 1]
    plotted_classes = row_classes[plotted_rows]
    columns = {"row": np.arange(len(values)) + 1} if len(features) == 1 else {}
    for index in _select_discriminating_features(values[plotted_rows], plotted_classes):
        columns[features[index]] = values[:, index]
    _plot_scatter(axes, pd.DataFrame(columns).iloc[plotted_rows], class_colors[plotted_classes])
    axes.set_title("Rows, by the variables that best separate the classes")


def _select_discriminating_features(values: np.ndarray, row_classes: np.ndarray) -> list[int]:
    """Return the two features whose variance the classes explain best, weighted by their fraction of valid rows."""
    frame = pd.DataFrame(values)
    explained_fractions = frame.groupby(row_classes).transform("mean").var() / frame.var()
    scores = explained_fractions * frame.notna().mean()
    return sorted(scores.fillna(0).nlargest(2).index)


def _plot_scatter(axes: Axes, points: pd.DataFrame, colors: np.ndarray) -> None:
    marker_size = np.clip(6000 / (len(points) + 1), 4, 60)
    outline_width = 0.4 if marker_size > 20 else 0.0
    x, y = points.to_numpy().T
    axes.scatter(x, y, s=marker_size, c=colors.tolist(), linewidths=outline_width, edgecolors=_OUTLINE_COLOR)
    axes.set(xlabel=truncate_text(points.columns[0], 50), ylabel=truncate_text(points.columns[1], 50))
    axes.locator_params(nbins=5)


def _plot_class_sizes(axes: Axes, class_names: list[str], class_sizes: np.ndarray, class_colors: np.ndarray) -> None:
    largest_classes = np.sort(np.argsort(-class_sizes, kind="stable")[:MAX_BAR_COUNT])
    bar_count = len(largest_classes)
    labels = [truncate_text(class_names[index], 24) for index in largest_classes]
    bars = axes.barh(
        range(bar_count), class_sizes[largest_classes], color=class_colors[largest_classes], tick_label=labels
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set(title="Rows in each class", xticks=[], ylim=(max(bar_count, 6) - 0.5, -0.7))
    axes.spines[["bottom", "left"]].set_visible(False)
