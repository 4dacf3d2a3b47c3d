"""The `train`, `classify` and `interpolate` subcommands, which process files without a stream."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from somstream.cli.common import StreamOption, escape_unprintable, show_progress_bar
from somstream.core.errors import ConfigError
from somstream.core.extras import require_analysis_extra
from somstream.water.config.field import MethodName

if TYPE_CHECKING:
    from somstream.offline.raster_inputs import RasterArgument
    from somstream.offline.reports.train_report import TrainingMetrics
    from somstream.offline.sample_classifier import SampleClassifier
    from somstream.offline.train import TrainingResult

app = typer.Typer()

MODEL_SUFFIX = ".som"
_DEFAULT_SAMPLED_CELL_COUNT = 100_000
_RASTER_HELP = "GeoTIFF, NetCDF or ESRI ASCII rasters: files, directories, NAME=FILE or NAME=FILE:BAND."


def _create_option(help_panel: str, help_text: str, *option_names: str, **options: Any) -> Any:
    return typer.Option(*option_names, help=help_text, rich_help_panel=help_panel, **options)


@app.command("train", rich_help_panel="Workbench")
def train_model(
    inputs: Annotated[
        list[str], typer.Argument(metavar="TABLE | RASTER...", help=f"One table of samples, or {_RASTER_HELP}")
    ],
    output_path: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="The model file, or a directory. The report is written next to the model."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        _create_option(
            "Data", "The variables. Default: numeric columns but ids, dates and coordinates.", metavar="A,B"
        ),
    ] = None,
    ignore: Annotated[list[str] | None, _create_option("Data", "Columns to exclude.", metavar="A,B")] = None,
    station: Annotated[str | None, _create_option("Data", "The column of station names.", metavar="COLUMN")] = None,
    medians: Annotated[bool, _create_option("Data", "Train on each station's medians.", "--medians")] = False,
    prepare: Annotated[
        Literal["auto", "standardise", "log", "max", "none"],
        _create_option("Data", "Feature scaling. auto: log for long-tailed data, otherwise standardise."),
    ] = "auto",
    weight: Annotated[
        list[str] | None, _create_option("Data", "A variable's weight. Default: 1.", metavar="NAME=X")
    ] = None,
    sample_weight: Annotated[
        str | None, _create_option("Data", "The column of sample weights.", metavar="COLUMN")
    ] = None,
    group: Annotated[
        str | None,
        _create_option("Data", "kMER only: compare activations between this column's groups.", metavar="COLUMN"),
    ] = None,
    cells: Annotated[
        int | None,
        _create_option("Data", "Rasters only: the number of cells to sample. Default: 100,000.", min=2, max=10**7),
    ] = None,
    model: Annotated[Literal["som", "kmer", "ghsom"], _create_option("Map", "The model type.")] = "som",
    shape: Annotated[
        str | None,
        _create_option("Map", "Default: from the sample count. auto: from a GH-SOM.", metavar="ROWSxCOLS|auto"),
    ] = None,
    lattice: Annotated[
        Literal["hexagonal", "rectangular", "chain"] | None, _create_option("Map", "Default: hexagonal.")
    ] = None,
    distance: Annotated[
        Literal["euclidean", "manhattan", "chebyshev", "dot"] | None,
        _create_option("Map", "SOM only. Default: euclidean."),
    ] = None,
    neighbourhood: Annotated[
        Literal["gaussian", "bubble"] | None, _create_option("Map", "SOM only. Default: gaussian.")
    ] = None,
    rho: Annotated[
        float | None, _create_option("Map", "kMER only: the mean number of active neurons per sample. Default: 2.")
    ] = None,
    seed: Annotated[int, _create_option("Map", "The random seed.", min=0, max=2**32 - 1)] = 0,
    classes: Annotated[
        str | None,
        _create_option("Classes", "The class count, or names from low to high. Default: estimated.", metavar="N|A,B"),
    ] = None,
    clustering: Annotated[Literal["kmeans", "ward"] | None, _create_option("Classes", "Default: kmeans.")] = None,
    references: Annotated[Path | None, _create_option("Classes", "A table of named reference vectors.")] = None,
    votes: Annotated[str | None, _create_option("Classes", "The column of known classes.", metavar="COLUMN")] = None,
    label: Annotated[
        list[str] | None, _create_option("Classes", "Assign a class to these neurons.", metavar="CLASS=0,1,2")
    ] = None,
) -> None:
    """Train a map on a table or on rasters. Writes the model and an HTML report."""
    require_analysis_extra("train")
    from somstream.files.models import save_model
    from somstream.offline.raster_inputs import parse_raster_argument, select_training_layers
    from somstream.offline.raster_sampling import sample_cells
    from somstream.offline.reports.train_report import compute_training_metrics, write_train_report
    from somstream.offline.samples import extract_samples, find_label_column, read_wide_table
    from somstream.offline.train import train_map
    from somstream.offline.training_options import parse_training_options

    arguments = list(map(parse_raster_argument, inputs))
    is_table = len(arguments) == 1 and not arguments[0].is_raster
    if is_table:
        _reject_options({"--cells": cells}, "rasters")
    else:
        table_options = {"--station": station, "--medians": medians, "--sample-weight": sample_weight}
        _reject_options(table_options | {"--votes": votes, "--group": group}, "a table")
    if model != "kmer":
        _reject_options({"--group": group}, "--model kmer")
    input_paths = [*(argument.path for argument in arguments), *filter(None, [references])]
    default_stem = _get_table_stem(arguments[0].path.resolve() if arguments[0].path.is_dir() else arguments[0].path)
    model_path, report_path = _resolve_output_paths(output_path, default_stem, MODEL_SUFFIX, ".html", input_paths)
    options = parse_training_options(
        model,
        preparation=prepare,
        seed=seed,
        weights=weight or [],
        labels=label or [],
        votes_column=votes,
        shape=shape,
        lattice=lattice,
        distance=distance,
        neighbourhood=neighbourhood,
        rho=rho,
        classes=classes,
        clustering=clustering,
        references=references,
    )
    with show_progress_bar("Training") as progress:
        selected_names = _split_names(columns)
        if is_table:
            table = read_wide_table(arguments[0].path, selected_names, lambda fraction: progress(0.3 * fraction))
            has_labeling_option = votes or classes or clustering or references
            label_column = votes if has_labeling_option else find_label_column(table)
            samples = extract_samples(table, columns or [], ignore or [], station, label_column, sample_weight, group)
        else:
            layers_by_name = select_training_layers(arguments, selected_names, _split_names(ignore))
            sample_count = cells or _DEFAULT_SAMPLED_CELL_COUNT
            samples = sample_cells(layers_by_name, sample_count, seed, lambda fraction: progress(0.4 * fraction))
        if medians:
            samples = samples.compute_station_medians()
        result = train_map(samples, options, lambda fraction: progress(0.4 + 0.4 * fraction))
        metrics = compute_training_metrics(result)
        model_path.parent.mkdir(parents=True, exist_ok=True)
        save_model(model_path, result.model_file)
        write_train_report(result, metrics, model_path, report_path)
    _print_lines(*_format_training_summary(result, metrics))
    if metrics.activations:
        activations_path = model_path.with_name(f"{model_path.stem}-activations.csv")
        metrics.activations.write_csv(activations_path)
        _print_lines(f"Activations, for each neuron in {activations_path}:", *metrics.activations.format_lines())
    _print_lines(f"Wrote {model_path} and {report_path}.")


@app.command("classify", rich_help_panel="Workbench")
def classify_files(
    model_path: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="A model file from train or export, or a water stream's .toml config."),
    ],
    inputs: Annotated[list[str], typer.Argument(metavar="TABLE | RASTER...", help=f"One table, or {_RASTER_HELP}")],
    output_path: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A .csv, .tif, .nc or .asc file, or a directory. A PNG is written beside it."),
    ] = None,
    distance_path: Annotated[
        Path | None, typer.Option("--distances", help="Rasters: also write each cell's distance to its neuron.")
    ] = None,
    label_column: Annotated[
        str | None,
        typer.Option("--labels", metavar="COLUMN", help="A table's column of known classes, for an accuracy table."),
    ] = None,
    stream_name: StreamOption = None,
) -> None:
    """Classify table rows or raster cells with a trained map. Writes the classes and a PNG image."""
    require_analysis_extra("classify")
    import numpy as np

    from somstream.offline.raster_inputs import parse_raster_argument

    model_path = _resolve_model_path(model_path)
    classifier = _load_classifier(model_path, stream_name)
    arguments = list(map(parse_raster_argument, inputs))
    if len(arguments) > 1 or arguments[0].is_raster:
        _reject_options({"--labels": label_column}, "a table")
        _classify_raster_arguments(classifier, arguments, model_path, output_path, distance_path)
        return
    _reject_options({"--distances": distance_path}, "rasters. A classified table has the column distance")
    from somstream.offline.classify import classify_table

    table_path = arguments[0].path
    default_stem = f"{_get_table_stem(table_path)}-classes"
    output_path, image_path = _resolve_output_paths(output_path, default_stem, ".csv", ".png", [model_path, table_path])
    with show_progress_bar("Classifying") as progress:
        row_classes, ranges, notes = classify_table(classifier, table_path, output_path, label_column, progress)
    row_counts = np.bincount(row_classes + 1, minlength=len(classifier.class_names) + 1)
    heading, *class_lines = _format_classification(classifier.class_names, row_counts, "rows")
    class_lines = _append_column(class_lines, ranges.format_ranges(classifier.features))
    _print_lines(heading, *class_lines, *notes, f"Wrote {output_path} and {image_path}.")


def _load_classifier(path: Path, stream_name: str | None) -> "SampleClassifier":
    """Return the classifier of a model file, or of the present map of the stream that a config describes."""
    if path.suffix.lower() != ".toml":
        from somstream.files.models import load_frozen
        from somstream.offline.sample_classifier import create_model_classifier

        _reject_options({"--stream": stream_name}, "a config")
        return create_model_classifier(load_frozen(path))

    from somstream.config import load_config
    from somstream.offline.stream_classifier import create_stream_classifier
    from somstream.runtime.engine import PipelineRunner
    from somstream.runtime.export import open_current_store
    from somstream.water.config.stream import WaterConfig

    config = load_config(path)
    stream_name, stream_config = config.get_stream(stream_name)
    if not isinstance(stream_config, WaterConfig):
        raise ConfigError(
            f'{path}: "{stream_name}" is a {stream_config.kind} stream; classify requires a water stream.'
        )
    pipeline: Any = PipelineRunner(config, stream_name, open_current_store(config, stream_name).database).pipeline
    if not pipeline.classifier.is_trained:
        raise ConfigError(f'{path}: the map of "{stream_name}" has learned nothing yet. Publish readings to it first.')
    return create_stream_classifier(pipeline.classifier, stream_config)


def _classify_raster_arguments(
    classifier: "SampleClassifier",
    arguments: Sequence["RasterArgument"],
    model_path: Path,
    output_path: Path | None,
    distance_path: Path | None,
) -> None:
    from somstream.offline.classify_rasters import classify_rasters
    from somstream.offline.raster_inputs import match_feature_layers
    from somstream.offline.raster_stack import RasterStack

    layers_by_name = match_feature_layers(arguments, classifier.features)
    stack = RasterStack(layers_by_name, classifier.features)
    raster_paths = {layer.path for layers in layers_by_name.values() for layer in layers}
    is_ascii = len(stack.dates) == 1 and all(path.suffix.lower() == ".asc" for path in raster_paths)
    input_paths = [model_path, *raster_paths]
    output_path, _ = _resolve_output_paths(output_path, "classes", ".asc" if is_ascii else ".tif", ".png", input_paths)
    if distance_path and distance_path.resolve() in {path.resolve() for path in (*input_paths, output_path)}:
        raise ConfigError(f"--distances: {distance_path} is an input or the class raster. Choose another path.")
    with show_progress_bar("Classifying") as progress:
        summary = classify_rasters(classifier, stack, output_path, distance_path, progress)

    for name, layers in layers_by_name.items():
        series_text = f" and {len(layers) - 1:,} more dates, to {layers[-1].date}" if len(layers) > 1 else ""
        _print_lines(f"{name}: {layers[0]}{series_text}")
    unused_paths = [path for argument in arguments for path in argument.list_files() if path not in raster_paths]
    if unused_paths := [path for path in unused_paths if path not in summary.written_paths]:
        _print_lines(f"Files that match no variable: {len(unused_paths):,}. The first is {unused_paths[0]}.")
    cell_counts = summary.cell_counts.sum(axis=0)
    class_names = [f"{cell_value} = {name}" for cell_value, name in enumerate(classifier.class_names)]
    heading, *class_lines = _format_classification(class_names, cell_counts, "cells")
    if not stack.grid.crs:
        _print_lines("The rasters have no coordinate system, so area_km2 is empty. Set one with gdal_translate -a_srs.")
    elif len(stack.dates) == 1:
        class_lines = _append_column(class_lines, [f"{area:>13,.2f} km²" for area in summary.areas_km2[0, 1:]])
    _print_lines(
        heading,
        *_append_column(class_lines, summary.ranges.format_ranges(classifier.features)),
        *classifier.describe_outliers(summary.outlier_count, cell_counts[1:].sum(), "cells"),
        f"Wrote {', '.join(map(str, summary.written_paths))}.",
    )


@app.command("interpolate", rich_help_panel="Workbench")
def interpolate_table(
    table: Annotated[Path, typer.Argument(help="A table with a position and a value in each row.")],
    output_paths: Annotated[
        list[Path], typer.Option("--out", "-o", help="A .tif, .asc or .png file. May be repeated.")
    ],
    value_column: Annotated[
        str | None, typer.Option("--value", "--variable", help="The column to interpolate, if there are several.")
    ] = None,
    x_column: Annotated[str | None, typer.Option("--x", "--lon", help="The column of longitude or easting.")] = None,
    y_column: Annotated[str | None, typer.Option("--y", "--lat", help="The column of latitude or northing.")] = None,
    conditions: Annotated[
        list[str] | None,
        typer.Option("--where", help="Select rows where COLUMN=TEXT; * is a wildcard. May be repeated."),
    ] = None,
    crs: Annotated[
        str | None,
        typer.Option(help="The coordinate system of x and y, such as EPSG:32617, or local for plain meters."),
    ] = None,
    mask_path: Annotated[
        Path | None, typer.Option("--mask", help="The water mask: polygons, or a raster that is 0 or NODATA on land.")
    ] = None,
    cell_size_m: Annotated[float | None, typer.Option("--cell-m", help="The cell size in meters.")] = None,
    max_distance_m: Annotated[
        float | None, typer.Option("--reach-m", help="Cells farther than this from every station are NODATA.")
    ] = None,
    use_log: Annotated[
        bool | None, typer.Option("--log/--no-log", help="Interpolate logarithms. The default for concentrations.")
    ] = None,
    method: Annotated[MethodName, typer.Option(help="The interpolation kernel.")] = "auto",
    width_m: Annotated[float | None, typer.Option(help="The kernel width in meters.")] = None,
    smoothing: Annotated[
        float | None, typer.Option(help="0 interpolates exactly. Above 0, the field may deviate from station values.")
    ] = None,
    uncertainty_path: Annotated[
        Path | None, typer.Option("--uncertainty", help="Also write the standard error to this file.")
    ] = None,
) -> None:
    """Interpolate one column of a table onto a grid. Omitted options are derived from the data."""
    from somstream.fields.method_selection import MethodConstraints
    from somstream.files.rasters.io import validate_raster_path
    from somstream.offline.interpolate import InterpolationOptions, interpolate_points, read_points

    all_output_paths = [*output_paths, uncertainty_path] if uncertainty_path else output_paths
    for path in all_output_paths:
        validate_raster_path(path)
        if mask_path and _is_same_file(path, mask_path):
            raise ConfigError(f"{mask_path} is the mask, and would be overwritten. Choose another output path.")
    constraints = MethodConstraints(method, width_m, smoothing)
    options = InterpolationOptions(mask_path, cell_size_m, max_distance_m, use_log, constraints).validate_values()
    with show_progress_bar("Reading") as progress:
        points = read_points(table, value_column, x_column, y_column, conditions or [], crs, progress)
    with show_progress_bar("Interpolating") as progress:
        summary = interpolate_points(points, options, output_paths, uncertainty_path, progress)
    for note in points.notes:
        print(note, file=sys.stderr)
    print(summary)
    print(f"Wrote {', '.join(map(str, all_output_paths))}.", file=sys.stderr)


def _get_table_stem(table_path: Path) -> str:
    """Return the file name without its suffix and without `.gz`."""
    return Path(re.sub(r"(?i)\.gz$", "", table_path.name)).stem


def _resolve_model_path(path: Path) -> Path:
    """Return the model file in `path` if it is a directory with exactly one, and otherwise `path`."""
    model_paths = list(path.glob(f"*{MODEL_SUFFIX}")) if path.is_dir() else []
    return model_paths[0] if len(model_paths) == 1 else path


def _split_names(arguments: Sequence[str] | None) -> list[str]:
    return [name.strip() for argument in arguments or [] for name in argument.split(",") if name.strip()]


def _reject_options(values_by_option: dict[str, object], applicable_case: str) -> None:
    """Raise `ConfigError` if any of the options was given."""
    for option_name, value in values_by_option.items():
        if value:
            raise ConfigError(f"{option_name} applies only to {applicable_case}.")


def _resolve_output_paths(
    requested_path: Path | None, default_stem: str, main_suffix: str, sidecar_suffix: str, input_paths: Iterable[Path]
) -> tuple[Path, Path]:
    """Return the paths of the main output and of its sidecar file. `requested_path` may be either, or a directory."""
    if requested_path is None or requested_path.is_dir() or not requested_path.suffix:
        requested_path = (requested_path or Path()) / f"{default_stem}{main_suffix}"
    is_sidecar = requested_path.suffix == sidecar_suffix
    main_path = requested_path.with_suffix(main_suffix) if is_sidecar else requested_path
    sidecar_path = requested_path.with_suffix(sidecar_suffix)
    for input_path in input_paths:
        if _is_same_file(main_path, input_path) or _is_same_file(sidecar_path, input_path):
            raise ConfigError(f"{input_path} is an input, and would be overwritten. Choose another path with --out.")
    return main_path, sidecar_path


def _is_same_file(first_path: Path, second_path: Path) -> bool:
    return first_path.exists() and second_path.exists() and first_path.samefile(second_path)


def _format_training_summary(result: "TrainingResult", metrics: "TrainingMetrics") -> list[str]:
    samples = result.samples
    accuracy_lines = []
    if accuracy_table := metrics.held_out_accuracy:
        accuracy_lines = [
            f"Accuracy on held-out labels: {accuracy_table.accuracy:.1%}.",
            *accuracy_table.format_lines(),
        ]
    return [
        f"Trained a {metrics.model_description} on {len(samples.values):,} samples.",
        f"Variables, {metrics.preparation_description}: {', '.join(samples.features)}.",
        *samples.notes,
        f"Classes, by {result.labeling_description}:",
        *_format_class_sizes(result.model_file.classes, metrics.class_sizes, "samples"),
        f"Quantization error {metrics.quantization_error:.3g}, topographic error {metrics.topographic_error:.1%}, "
        f"agreement with Ward {metrics.ward.agreement:.0%}.",
        *accuracy_lines,
    ]


def _format_classification(class_names: Sequence[str], counts: Iterable[int], item_name: str) -> list[str]:
    """`counts` holds the number of items without a class, and then the size of each class."""
    unclassified_count, *class_sizes = counts
    unclassified_text = f"; {unclassified_count:,} more have no class" if unclassified_count else ""
    heading = f"Classified {sum(class_sizes):,} {item_name}{unclassified_text}:"
    return [heading, *_format_class_sizes(class_names, class_sizes, item_name)]


def _format_class_sizes(class_names: Sequence[str], class_sizes: Iterable[int], item_name: str) -> list[str]:
    name_width = max(map(len, class_names), default=0)
    return [
        f"  {name:<{name_width}} {size:>9,} {item_name}" for name, size in zip(class_names, class_sizes, strict=True)
    ]


def _append_column(lines: Sequence[str], cells: Sequence[str]) -> list[str]:
    return [f"{line}  {cell}".rstrip() for line, cell in zip(lines, cells, strict=True)]


def _print_lines(*lines: str) -> None:
    for line in lines:
        print(escape_unprintable(line))
