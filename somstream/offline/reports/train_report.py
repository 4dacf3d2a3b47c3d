"""Evaluate a trained map, and write the HTML report of `train`."""

from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup

from somstream.models import labelling, views
from somstream.models.ghsom import GHSOM
from somstream.models.kmer import KMER
from somstream.models.lattice import Lattice
from somstream.offline.accuracy import FOLD_COUNT, AccuracyTable, cross_validate_votes
from somstream.offline.activations import ActivationTable, count_activations
from somstream.offline.reports.figures import render_dendrogram, render_error_curve, render_pair_plot
from somstream.offline.reports.html import get_ordered_colors, write_html_page
from somstream.offline.reports.lattice_charts import render_heat_map, render_hierarchy, render_lattice
from somstream.offline.reports.neuron_charts import find_series_positions, render_cube_view, render_waveforms
from somstream.offline.reports.svg import truncate_text
from somstream.offline.train import TrainingResult

# These limits bound the page size for any table or map.
MAX_COMPONENT_PLANE_CELLS = 20_000
MAX_PAIR_PLOT_VARIABLES = 6
MAX_LISTED_STATIONS = 300
MAX_TOOLTIP_STATIONS = 30
MAX_GROUP_MAPS = 12
MAX_SERIES_FEATURES = 12

_CUBE_AZIMUTHS_DEGREES = (25, 65)
_PREPARATION_DESCRIPTIONS = {
    "standardise": "standardized",
    "log": "standardized",
    "max": "divided by their maximum",
    "none": "unscaled",
}


class TrainingMetrics(NamedTuple):
    """The summary at the top of the report.

    `label_accuracy` and `held_out_accuracy` are None without labels, and `activations` unless the model is a kMER map.
    """

    model_description: str
    preparation_description: str
    class_sizes: np.ndarray
    quantization_error: float
    topographic_error: float
    ward: labelling.WardComparison
    label_accuracy: float | None
    held_out_accuracy: AccuracyTable | None
    activations: ActivationTable | None


class ReportMap(NamedTuple):
    """The flat map to render: the model itself, or a GH-SOM's top map. `winners` has one neuron per sample."""

    lattice: Lattice
    weights: np.ndarray
    scaled_weights: np.ndarray
    winners: np.ndarray
    neuron_labels: np.ndarray


def compute_training_metrics(result: TrainingResult) -> TrainingMetrics:
    model = result.model_file.model
    class_names = result.model_file.classes
    samples = result.samples
    sample_classes = result.sample_classes
    imputed_subsample = model.scale(model.impute(samples.values[result.subsample_indices]))
    label_accuracy = None
    held_out_accuracy = None
    if samples.labels is not None:
        is_correct = np.array(class_names, object)[sample_classes] == samples.labels
        label_accuracy = is_correct[samples.labels != ""].mean()
        held_out_accuracy = cross_validate_votes(
            model.scaled_weights_, result.winners, samples.labels, class_names, model.random_state
        )
    return TrainingMetrics(
        model_description=_describe_model(model),
        preparation_description=_describe_preparation(model, samples.features),
        class_sizes=np.bincount(sample_classes, minlength=len(class_names)),
        quantization_error=model.quantization_error(samples.values),
        topographic_error=model.topographic_error(samples.values),
        ward=labelling.check_against_ward(imputed_subsample, sample_classes[result.subsample_indices]),
        label_accuracy=label_accuracy,
        held_out_accuracy=held_out_accuracy,
        activations=count_activations(model, samples) if isinstance(model, KMER) else None,
    )


def write_train_report(result: TrainingResult, metrics: TrainingMetrics, model_path: Path, report_path: Path) -> None:
    """Write the report to `report_path`. `model_path` is only named in the text."""
    model = result.model_file.model
    samples = result.samples
    sample_classes = result.sample_classes
    subsample_classes = sample_classes[result.subsample_indices]
    class_count = len(result.model_file.classes)
    class_colors = get_ordered_colors(class_count)
    report_map = _build_report_map(result)
    class_medians = pd.DataFrame(samples.values).groupby(sample_classes).median().reindex(range(class_count))
    shown_features = _select_shown_features(samples.features)
    write_html_page(
        "train.html",
        report_path,
        title=samples.source_name,
        result=result,
        samples=samples,
        metrics=metrics,
        class_names=result.model_file.classes,
        class_colors=class_colors,
        model_file_name=model_path.name,
        is_ghsom=isinstance(model, GHSOM),
        class_medians=class_medians.to_numpy(),
        shown_features=shown_features,
        stations_by_class=_list_stations_by_class(samples.stations, sample_classes, class_count),
        component_planes=_render_component_planes(report_map, samples.feature_titles, shown_features),
        pair_plots=_render_pair_plots(result, report_map, class_colors),
        max_pair_plot_variables=MAX_PAIR_PLOT_VARIABLES,
        error_curve=render_error_curve(
            _build_error_curve(result, metrics),
            x_title="neurons grown" if isinstance(model, GHSOM) else "samples learned",
            y_title="RMSE from ρ/N" if isinstance(model, KMER) else "quantization error",
        ),
        kmer=_render_kmer_charts(model, metrics.activations) if metrics.activations else None,
        waveforms=_render_waveforms(report_map, samples.features, class_colors),
        cube_views=_render_cube_views(result, report_map, class_colors),
        fold_count=FOLD_COUNT,
        ward_class_indices=np.unique(subsample_classes),
        dendrogram=render_dendrogram(metrics.ward, subsample_classes, class_colors, _get_subsample_names(result)),
        hierarchy=_render_ghsom_hierarchy(result, class_colors),
        u_matrix=_render_u_matrix(report_map),
        directional_u_matrix=_render_directional_u_matrix(report_map),
        **_render_class_and_hit_maps(report_map, result, class_colors),
    )


def _describe_preparation(model: Any, features: list[str]) -> str:
    # The preparations in a list differ only in the logarithm.
    description = _PREPARATION_DESCRIPTIONS[np.ravel(model.preparation)[0]]
    _, _, log_floors = model.to_arrays()[0].get_scaling()
    log_features = [name for name, log_floor in zip(features, log_floors, strict=True) if log_floor]
    if len(log_features) == len(features):
        return f"log-transformed and {description}"
    return f"{description}, with the logarithm of {' and '.join(log_features)}" if log_features else description


def _describe_model(model: Any) -> str:
    if isinstance(model, GHSOM):
        return f"GH-SOM of {len(model.maps_)} maps"
    row_count, column_count = model.lattice_.shape
    model_name = "kMER map" if isinstance(model, KMER) else "SOM"
    return f"{row_count}×{column_count} {model.lattice_.kind} {model_name}"


def _get_subsample_names(result: TrainingResult) -> list[str]:
    if result.samples.stations is None:
        return [f"row {index + 1}" for index in result.subsample_indices]
    return result.samples.stations[result.subsample_indices].tolist()


def _build_report_map(result: TrainingResult) -> ReportMap:
    model = result.model_file.model
    if not isinstance(model, GHSOM):
        return ReportMap(model.lattice_, model.weights_, model.scaled_weights_, result.winners, result.neuron_labels)
    top_map = model.maps_[0]
    scaled_weights = model.scale(top_map.weights)
    winners = _find_top_level_neurons(model)[result.winners]
    neuron_labels = labelling.by_votes(scaled_weights, winners, result.sample_classes)
    return ReportMap(top_map.lattice, top_map.weights, scaled_weights, winners, neuron_labels)


def _find_top_level_neurons(ghsom: GHSOM) -> np.ndarray:
    """Return, for each leaf neuron, its ancestor in the top map."""
    top_level_neurons = np.empty(len(ghsom.weights_), int)
    for node in ghsom.maps_:
        ancestor = node
        neurons = np.arange(node.lattice.size)
        while ancestor.parent is not None:
            parent_map_index, parent_neuron = ancestor.parent
            neurons[:] = parent_neuron
            ancestor = ghsom.maps_[parent_map_index]
        is_leaf = node.leaves >= 0
        top_level_neurons[node.leaves[is_leaf]] = neurons[is_leaf]
    return top_level_neurons


def _render_class_and_hit_maps(
    report_map: ReportMap, result: TrainingResult, class_colors: list[str]
) -> dict[str, Markup]:
    lattice = report_map.lattice
    column_count = lattice.shape[1]
    stations = result.samples.stations
    hits = np.bincount(report_map.winners, minlength=lattice.size)
    all_stations, primary_stations = _group_stations_by_neuron(stations, report_map.winners, lattice.size)
    tooltips = [
        f"Neuron {neuron}, class {result.model_file.classes[label]}, samples: {hits[neuron]:,}\n"
        + _join_names(all_stations[neuron], MAX_TOOLTIP_STATIONS)
        for neuron, label in enumerate(report_map.neuron_labels)
    ]
    if stations is None:
        font_size = 11.0
        hit_texts = [[f"{hit_count:,}"] if hit_count else [] for hit_count in hits]
    else:
        # The smallest font that is still legible after the map is scaled to the page width.
        font_size = float(np.clip(column_count * 0.42, 4.5, 11))
        hit_texts = [_fit_names_to_cell(names, font_size) for names in primary_stations]
    class_map = render_lattice(
        lattice,
        [class_colors[label] for label in report_map.neuron_labels],
        "Classes",
        tooltips,
        [[str(neuron)] for neuron in range(lattice.size)],
        font_size=np.clip(column_count, 7, 13),
    )
    hit_map = render_heat_map(
        lattice, hits, "Hit map", "PuBu", tooltips=tooltips, cell_texts=hit_texts, font_size=font_size
    )
    return {"class_map": class_map, "hit_map": hit_map}


def _group_stations_by_neuron(
    stations: np.ndarray | None, winners: np.ndarray, neuron_count: int
) -> tuple[list[list[str]], list[list[str]]]:
    """Return, for each neuron, all stations with a sample on it, and those whose most frequent winner it is."""
    all_stations: list[list[str]] = [[] for _ in range(neuron_count)]
    primary_stations: list[list[str]] = [[] for _ in range(neuron_count)]
    if stations is not None:
        assigned_stations = set()
        for (station, neuron), _ in Counter(zip(stations.tolist(), winners.tolist(), strict=True)).most_common():
            all_stations[neuron].append(station)
            if station not in assigned_stations:
                primary_stations[neuron].append(station)
                assigned_stations.add(station)
    return all_stations, primary_stations


def _render_u_matrix(report_map: ReportMap) -> Markup:
    distances = views.u_matrix(report_map.lattice, report_map.scaled_weights)
    return render_heat_map(report_map.lattice, distances, "Mean U-matrix", "cividis")


def _render_directional_u_matrix(report_map: ReportMap) -> Markup:
    distances = views.directional_u_matrix(report_map.lattice, report_map.scaled_weights)
    is_neuron = (np.indices(distances.shape) % 2 == 0).all(axis=0).ravel()
    expanded_lattice = Lattice(distances.shape, report_map.lattice.kind)
    if report_map.lattice.kind == "hexagonal":
        # The map's offset rows are every fourth row of the expanded lattice, and their offset is a whole cell.
        row_indices = np.arange(expanded_lattice.size) // expanded_lattice.shape[1]
        expanded_lattice.positions[:, 0] += row_indices % 4 == 2
    return render_heat_map(expanded_lattice, distances.ravel(), "Directional U-matrix", "cividis", dot_mask=is_neuron)


def _select_shown_features(features: list[str]) -> list[int]:
    """Return the indices of the features to list. The waveforms show a whole series, so a few of its points suffice."""
    shown_count = len(features) if find_series_positions(features) is None else min(len(features), MAX_SERIES_FEATURES)
    return np.linspace(0, len(features) - 1, shown_count).round().astype(int).tolist()


def _render_component_planes(report_map: ReportMap, titles: list[str], features: list[int]) -> list[tuple[str, Markup]]:
    max_plane_count = max(3, MAX_COMPONENT_PLANE_CELLS // report_map.lattice.size)
    return [
        (
            titles[index],
            render_heat_map(report_map.lattice, report_map.weights[:, index], f"{titles[index]} on the map"),
        )
        for index in features[:max_plane_count]
    ]


def _join_names(names: list[str], max_count: int) -> str:
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text


def _fit_names_to_cell(names: list[str], font_size: float) -> list[str]:
    """Return the lines of text that fit in a lattice cell. Names that do not fit are replaced by their count."""
    max_line_count = int(28 // font_size)
    max_line_length = int(58 // font_size)
    lines = names
    if len(names) > max_line_count:
        lines = [*names[: max_line_count - 1], f"+{len(names) - max_line_count + 1}"]
    return [truncate_text(line, max_line_length) for line in lines]


def _list_stations_by_class(stations: np.ndarray | None, sample_classes: np.ndarray, class_count: int) -> list[str]:
    """Return, for each class, the stations whose most frequent class it is, with the percentage if below 100%."""
    if stations is None:
        return []
    sample_counts = Counter(stations.tolist())
    pair_counts = Counter(zip(stations.tolist(), sample_classes.tolist(), strict=True))
    names_by_class: list[list[str]] = [[] for _ in range(class_count)]
    for (station, class_index), pair_count in pair_counts.most_common():
        if station and station in sample_counts:
            sample_count = sample_counts.pop(station)
            suffix = "" if pair_count == sample_count else f" ({100 * pair_count // sample_count}%)"
            names_by_class[class_index].append(station + suffix)
    return [_join_names(names, MAX_LISTED_STATIONS) for names in names_by_class]


def _render_pair_plots(result: TrainingResult, report_map: ReportMap, class_colors: list[str]) -> list[Markup]:
    values = result.samples.values[result.subsample_indices]
    sample_classes = result.sample_classes[result.subsample_indices]
    titles = result.samples.feature_titles
    feature_count = min(len(titles), MAX_PAIR_PLOT_VARIABLES)
    return [
        render_pair_plot(
            values[:, [x_index, y_index]],
            sample_classes,
            class_colors,
            report_map.weights[:, [x_index, y_index]],
            report_map.lattice.pairs,
            (titles[x_index], titles[y_index]),
        )
        for x_index, y_index in combinations(range(feature_count), 2)
    ]


def _build_error_curve(result: TrainingResult, metrics: TrainingMetrics) -> np.ndarray:
    """Return the model's curve. One of quantization errors ends at the error of the finished map."""
    model = result.model_file.model
    curve = model.error_curve_
    if isinstance(model, KMER):
        return curve
    if isinstance(model, GHSOM):
        return np.vstack([curve[:-1], [curve[-1, 0], metrics.quantization_error]])
    # A SOM's curve holds the error before each update, so the last update requires one more pass over the samples.
    return np.vstack([curve, [curve[-1, 0] + len(result.winners), metrics.quantization_error]])


def _render_waveforms(report_map: ReportMap, features: list[str], class_colors: list[str]) -> dict[str, Any] | None:
    positions = find_series_positions(features)
    if positions is None:
        return None
    neuron_colors = [class_colors[label] for label in report_map.neuron_labels]
    return {
        "chart": render_waveforms(report_map.lattice, positions, report_map.weights, neuron_colors),
        "minimum": report_map.weights.min(),
        "maximum": report_map.weights.max(),
    }


def _render_cube_views(result: TrainingResult, report_map: ReportMap, class_colors: list[str]) -> list[Markup]:
    if len(result.samples.features) != 3:
        return []
    values = result.samples.values[result.subsample_indices]
    sample_colors = [class_colors[index] for index in result.sample_classes[result.subsample_indices]]
    titles = result.samples.feature_titles
    return [
        render_cube_view(values, sample_colors, report_map.weights, report_map.lattice.pairs, titles, azimuth_degrees)
        for azimuth_degrees in _CUBE_AZIMUTHS_DEGREES
    ]


def _render_kmer_charts(model: KMER, activations: ActivationTable) -> dict[str, Any]:
    activation_rates = activations.counts.sum(axis=0) / activations.sample_counts.sum()
    percentages = 100 * activations.rates
    group_maps = [
        render_heat_map(
            model.lattice_,
            group_percentages,
            f"Activations of {name}",
            value_range=(0, percentages.max()),
            cell_texts=[[f"{percentage:.0f}"] for percentage in group_percentages],
        )
        for name, group_percentages in zip(activations.group_names[:MAX_GROUP_MAPS], percentages, strict=False)
    ]
    return {
        "group_maps": group_maps if len(group_maps) > 1 else [],
        "target_rate": model.rho_ / len(activation_rates),
        "activation_map": render_heat_map(model.lattice_, 100 * activation_rates, "How often each neuron is active"),
        "radius_map": render_heat_map(model.lattice_, model.radii_, "Each neuron's radius"),
    }


def _render_ghsom_hierarchy(result: TrainingResult, class_colors: list[str]) -> Markup:
    ghsom = result.ghsom
    leaf_labels = result.neuron_labels
    if ghsom is not result.model_file.model:
        subsample_classes = result.sample_classes[result.subsample_indices]
        leaf_labels = labelling.by_votes(ghsom.scaled_weights_, ghsom.labels_, subsample_classes)
    return render_hierarchy(ghsom.maps_, [class_colors[label] for label in leaf_labels])
